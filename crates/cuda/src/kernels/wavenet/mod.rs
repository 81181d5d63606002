//! A WaveNet's layers: the gate for any shape, and whole layers in one kernel for the common ones.

mod backward_128;
mod gate;
mod layer;

pub use backward_128::{ActivationGradients, ReadyFlags};
pub use layer::{LayerGradients, LayerKernels, LayerOperands, SplitGradient, TILE_ROWS};

/// Which half of the gate (0 for tanh, 1 for sigmoid) and which channel is in `row` of a layer's pre-activations.
pub fn gate_row(row: usize) -> (usize, usize) {
    (row / 8 % 2, row / 16 * 8 + row % 8)
}
