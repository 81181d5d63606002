//! The state that one network's matrix kernels share: precision, tile sizes and the order in which they visit rows.

use std::cell::Cell;

use anyhow::Result;

use super::matrix::{BLOCK_ROWS, MatrixBuffer, padded_rows, padded_width};
use crate::device::{Gpu, Kernel, Launch, Module};
use melwave_kernels::Precision;

/// Two warpgroups.
pub const BLOCK_THREADS: usize = 256;

/// For a kernel that waits for the previous one itself, and so may start early.
pub(super) fn grid(columns: usize, rows: usize, threads: usize) -> Launch {
    Launch { blocks: [columns, rows, 1], early: true, ..Launch::new(0, threads) }
}

pub struct GemmContext {
    pub gpu: Gpu,
    pub precision: Precision,
    reversed: Cell<bool>,
}

impl GemmContext {
    pub fn new(gpu: &Gpu, precision: Precision) -> Self {
        Self { gpu: gpu.clone(), precision, reversed: Cell::new(false) }
    }

    pub fn matrix_buffer(&self) -> Result<MatrixBuffer> {
        MatrixBuffer::new(&self.gpu, self.precision.bytes())
    }

    /// What a [`MatrixBuffer`] of this shape holds.
    pub fn matrix_bytes(&self, rows: usize, channels: usize) -> usize {
        padded_rows(rows) * padded_width(channels) * self.precision.bytes()
    }

    /// The instance of kernel `name` for this precision.
    pub fn kernel(&self, module: &Module, name: &str) -> Result<Kernel> {
        self.gpu.kernel(module, &format!("{name}_{}", self.precision.name()))
    }

    /// Successive kernels visit the rows in opposite orders, so that each starts on the rows still in the L2 cache.
    pub(super) fn next_direction(&self) -> u32 {
        u32::from(self.reversed.replace(!self.reversed.get()))
    }

    /// Row order sets the order of summation, so each pass resets it to stay deterministic.
    pub fn begin_pass(&self) {
        self.reversed.set(false);
    }

    /// The tile width that wastes the least padding on an output of `channels` columns.
    pub(super) fn tiling(&self, channels: usize) -> Tiling {
        Tiling(match (self.precision, channels) {
            (Precision::F32, _) | (_, ..=64) => 64,
            _ if channels.next_multiple_of(128) < channels.next_multiple_of(256) => 128,
            _ => 256,
        })
    }
}

/// The N of a 128 × N output tile. The stage counts below must match `GemmStages` in `gemm.cuh`.
#[derive(Clone, Copy)]
pub(super) struct Tiling(pub usize);

impl Tiling {
    pub const NARROW: Self = Self(64);

    pub fn resident_blocks(self, gpu: &Gpu) -> usize {
        gpu.multiprocessors() * if self.0 == 256 { 1 } else { 2 }
    }

    pub fn launch(self, kernel: &Kernel, blocks: [usize; 3]) -> Launch {
        let (stages, right_stages) = match (self.0, kernel.is_hopper()) {
            (128, true) => (3, 4),
            (128, false) => (3, 3),
            (256, false) => (2, 2),
            _ => (4, 4),
        };
        // The 1024 bytes are the column of ones in `weight_grad.cu`.
        let shared_bytes = 128 * stages * BLOCK_ROWS + (128 * right_stages * self.0).max(128 * stages * self.0 + 1024);
        Launch { blocks, shared_bytes, early: true, ..Launch::new(0, BLOCK_THREADS) }
    }
}
