//! Matmuls of a few rows (GEMV, for one) with matrices that stream through the cache.

use std::io;
use std::sync::Arc;

use half::bf16;

use super::weights::{Dense, Format, GemvWeights, Packer};
use melwave_kernels::elementwise::convert;
use melwave_kernels::prefetch::Cursor;
use melwave_kernels::simd::{Simd, Vector, dispatch};
use melwave_kernels::{Isa, Matrix, View, ViewMut};

const TALLEST_TILE: usize = 6;

/// One thread's way to shared weights; a clone serves another thread.
pub struct Gemv {
    weights: Arc<GemvWeights>,
    rounded: Matrix<bf16>,
}

/// Inputs and weights are counted in words, so that all formats share their indexing.
#[derive(Clone, Copy)]
struct Operands {
    input: *const f32,
    input_stride: usize,
    weights: *const f32,
    depth: usize,
    out: *mut f32,
    out_stride: usize,
    rows: usize,
    columns: usize,
    adds: bool,
}

impl Clone for Gemv {
    fn clone(&self) -> Self {
        Self { weights: self.weights.clone(), rounded: Matrix::default() }
    }
}

impl Gemv {
    pub fn new(packer: Packer) -> io::Result<Self> {
        Ok(Self { weights: Arc::new(packer.into_weights()?), rounded: Matrix::default() })
    }

    pub fn isa(&self) -> Isa {
        self.weights.isa
    }

    /// Overwrites `out` with the layer's outputs. `input` may have spare columns.
    #[inline]
    pub fn apply(&mut self, dense: Dense, input: View<f32>, out: ViewMut<f32>) {
        self.multiply(dense, input, out, false);
    }

    /// Adds the layer's outputs to `sum`.
    #[inline]
    pub fn add(&mut self, dense: Dense, input: View<f32>, sum: ViewMut<f32>) {
        self.multiply(dense, input, sum, true);
    }

    fn multiply(&mut self, dense: Dense, input: View<f32>, out: ViewMut<f32>, adds: bool) {
        let GemvWeights { isa, format, .. } = &*self.weights;
        let input = input.columns(0..dense.inputs);
        let out = out.view();
        assert!(out.height() == input.height() && out.width() == dense.outputs);
        let (first, input_stride) = if *format == Format::Pairs {
            convert(*isa, input, self.rounded.reshape(input.height(), input.width()));
            (self.rounded.view().at(0, 0).cast(), self.rounded.view().stride() / 2)
        } else {
            (input.at(0, 0), input.stride())
        };
        let operands = Operands {
            input: first,
            input_stride,
            weights: self.weights.words(dense).as_ptr(),
            depth: dense.inputs / format.per_word(),
            out: out.at(0, 0).cast_mut(),
            out_stride: out.stride(),
            rows: out.height(),
            columns: dense.outputs,
            adds,
        };
        let width = self.weights.panel_width;
        // SAFETY: the views and the weights were just cut to the layer's shape, and `out` is borrowed exclusively.
        unsafe {
            match format {
                Format::F32 => dispatch!(*isa, |simd| operands.choose_width::<_, F32>(simd, width)),
                Format::Pairs => dispatch!(*isa, |simd| operands.choose_width::<_, PAIRS>(simd, width)),
                Format::Overlaid => dispatch!(*isa, |simd| operands.choose_width::<_, OVERLAID>(simd, width)),
            }
        }
    }
}

const F32: u8 = Format::F32 as u8;
const PAIRS: u8 = Format::Pairs as u8;
const OVERLAID: u8 = Format::Overlaid as u8;

/// Each method needs all addresses that the fields describe to be valid.
impl Operands {
    #[inline(always)]
    unsafe fn choose_width<S: Simd, const FORMAT: u8>(self, simd: S, panel_width: usize) {
        assert_eq!(panel_width, S::REGISTERS / 8 * S::LANES);
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if const { S::REGISTERS == 32 } {
                self.sweep::<S, FORMAT, 4>(simd)
            } else if const { S::REGISTERS == 16 } {
                self.sweep::<S, FORMAT, 2>(simd)
            } else {
                self.sweep::<S, FORMAT, 1>(simd)
            }
        }
    }

    /// While the tiles of one panel are computed, they share the work of prefetching the next, of whichever layer.
    #[inline(always)]
    unsafe fn sweep<S: Simd, const FORMAT: u8, const VECTORS: usize>(self, simd: S) {
        let width = VECTORS * S::LANES;
        let tiles = self.rows.div_ceil(TALLEST_TILE).max(1);
        // One tile is the common case, and needs no division.
        let height = if tiles == 1 { self.rows } else { self.rows / tiles };
        let taller = self.rows - height * tiles;
        let share = if tiles == 1 { width } else { width.div_ceil(tiles) };
        let mut panel = self;
        let mut column = 0;
        while column < self.columns {
            let next = panel.weights.wrapping_add((1 + self.depth) * width);
            let mut tile = panel;
            let mut ahead = Cursor::new(next.addr(), share * size_of::<f32>());
            for index in 0..tiles {
                let height = height + usize::from(index < taller);
                // SAFETY: the heights add up to the rows, and the panels to the columns.
                unsafe {
                    match height {
                        0 => {}
                        1 => tile.tile::<S, FORMAT, 1, VECTORS, 4>(simd, &mut ahead),
                        2 => tile.tile::<S, FORMAT, 2, VECTORS, 2>(simd, &mut ahead),
                        3 => tile.tile::<S, FORMAT, 3, VECTORS, 1>(simd, &mut ahead),
                        4 => tile.tile::<S, FORMAT, 4, VECTORS, 1>(simd, &mut ahead),
                        5 => tile.tile::<S, FORMAT, 5, VECTORS, 1>(simd, &mut ahead),
                        _ => tile.tile::<S, FORMAT, TALLEST_TILE, VECTORS, 1>(simd, &mut ahead),
                    }
                }
                tile.input = tile.input.wrapping_add(height * self.input_stride);
                tile.out = tile.out.wrapping_add(height * self.out_stride);
            }
            (panel.weights, panel.out, column) = (next, panel.out.wrapping_add(width), column + width);
        }
    }

    /// A low tile sums in several `CHAINS`, or each multiplication would wait for the one before.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain loops unroll into registers")]
    unsafe fn tile<S: Simd, const FORMAT: u8, const ROWS: usize, const VECTORS: usize, const CHAINS: usize>(
        self,
        simd: S,
        ahead: &mut Cursor,
    ) {
        let width = VECTORS * S::LANES;
        let inputs_per_word = if FORMAT == OVERLAID { 2 } else { 1 };
        // SAFETY: all addresses lie in the first `ROWS` rows and the first panel. The depth is a multiple of 16.
        unsafe {
            let mut sums = [[[simd.splat(0.0); VECTORS]; ROWS]; CHAINS];
            for vector in 0..VECTORS {
                let bias = simd.read_f32(self.weights.add(vector * S::LANES));
                for row in 0..ROWS {
                    let out = self.out.add(row * self.out_stride + vector * S::LANES);
                    sums[0][row][vector] = if self.adds { bias + simd.read_f32(out) } else { bias };
                }
            }
            let mut input = self.input;
            let mut weights = self.weights.add(width);
            for _ in 0..self.depth / CHAINS {
                for chain in 0..CHAINS {
                    ahead.advance();
                    let mut words = [simd.splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        words[vector] = simd.read_f32(weights.add(vector * S::LANES));
                    }
                    for half in (0..inputs_per_word).rev() {
                        for row in 0..ROWS {
                            let value = simd.splat(input.add(row * self.input_stride + half).read());
                            for vector in 0..VECTORS {
                                let word = words[vector];
                                let sum = sums[chain][row][vector];
                                sums[chain][row][vector] = match FORMAT {
                                    PAIRS => simd.dot_pairs(value, word, sum),
                                    _ => value.mul_add(word, sum),
                                };
                            }
                        }
                        for vector in 0..VECTORS {
                            words[vector] = words[vector].unpair().0;
                        }
                    }
                    (input, weights) = (input.add(inputs_per_word), weights.add(width));
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let mut sum = sums[0][row][vector];
                    for chain in 1..CHAINS {
                        sum = sum + sums[chain][row][vector];
                    }
                    simd.write_f32(self.out.add(row * self.out_stride + vector * S::LANES), sum);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn every_format_gives_the_plain_matmul_at_every_tile_height() {
        let mut random = Random::new("operands", &[]);
        for (isa, rows) in Isa::available().into_iter().flat_map(|isa| (1..=14).map(move |rows| (isa, rows))) {
            let outputs = 1 + random.below(150);
            let inputs = 1 + random.below(100);
            let mut noise = |count: usize| (0..count).map(|_| random.within(1.0)).collect::<Vec<_>>();
            let weights = noise(outputs * inputs);
            let biases = noise(outputs);
            let input = noise(rows * 128);
            for (format, tolerance) in [(Format::F32, 1e-5), (Format::Pairs, 0.04), (Format::Overlaid, 0.03)] {
                let mut packer = Packer::new(isa, format);
                let dense = packer.push([outputs, inputs], |o, i| weights[o * inputs + i], |o| biases[o]);
                let mut gemv = Gemv::new(packer).unwrap();
                let mut got = vec![7.0; rows * dense.outputs];
                gemv.apply(dense, View::new(&input, 128), ViewMut::new(&mut got, dense.outputs));
                gemv.add(dense, View::new(&input, 128), ViewMut::new(&mut got, dense.outputs));
                for (input, got) in input.chunks(128).zip(got.chunks(dense.outputs)) {
                    let dot = |weights: &[f32]| weights.iter().zip(input).map(|(w, x)| w * x).sum::<f32>();
                    let expected = weights.chunks(inputs).zip(&biases).map(|(weights, bias)| dot(weights) + bias);
                    for (got, expected) in got.iter().zip(expected.chain(std::iter::repeat(0.0))) {
                        assert!((got / 2.0 - expected).abs() < tolerance, "{isa:?}, {format:?}, {rows} rows");
                    }
                }
            }
        }
    }
}
