//! Weights on the host, and their packing into the fragments of `skinny_gemm.cuh`.

use half::bf16;

use melwave_kernels::Precision;

/// Rows that a warp multiplies at a time.
pub const TILE: usize = 16;
/// 32-bit words of a row that a warp multiplies at a time.
const CHUNK_WORDS: usize = 16;
/// Words of one chunk of one tile.
pub const PACKED_CHUNK: usize = TILE * CHUNK_WORDS;

/// Row-major.
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn from_fn(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let values = (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
        Self { rows, columns, values: values.map(|(row, column)| value(row, column)).collect() }
    }

    /// Zero outside the matrix, which is how widths are padded.
    pub fn get(&self, row: usize, column: usize) -> f32 {
        if row < self.rows && column < self.columns { self.values[row * self.columns + column] } else { 0.0 }
    }

    /// Appends a tile as `[chunk][half][lane][register]`.
    pub(super) fn pack_tile(&self, tile: usize, precision: Precision, packed: &mut Vec<u32>) {
        let word = |row, word| match precision {
            Precision::F32 => self.get(row, word).to_bits(),
            Precision::Bf16 => bytemuck::cast([0, 1].map(|half| bf16::from_f32(self.get(row, 2 * word + half)))),
        };
        for index in 0..self.columns * precision.bytes() / 4 * TILE {
            let chunk = index / PACKED_CHUNK;
            let half = index / 128 % 2;
            let lane = index / 4 % 32;
            let register = index % 4;
            let row = tile * TILE + lane / 4 * 2 + register % 2;
            packed.push(word(row, chunk * CHUNK_WORDS + lane % 4 * 4 + half * 2 + register / 2));
        }
    }
}
