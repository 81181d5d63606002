//! A WaveNet's layers: the gate for any shape, and whole layers in one kernel for the common ones.

mod gate;
mod layer;
mod through_sums;

pub use layer::{Layer, LayerGradients, LayerKernels, PIECE_ROWS, SplitGradient};
pub use through_sums::{Progress, SumsGradients};

/// Which half of the gate (0 for tanh, 1 for sigmoid) and which channel the kernels keep in `row` of a layer's sums.
pub fn gate_row(row: usize) -> (usize, usize) {
    (row / 8 % 2, row / 16 * 8 + row % 8)
}
