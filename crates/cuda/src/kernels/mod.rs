//! CUDA kernels. Each `.cu` file sits beside the Rust file that launches it.

/// The machine code of a `.cu` file in this folder, named by its path without the extension.
macro_rules! module {
    ($name:literal) => {
        crate::device::Module { name: $name, fatbin: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")) }
    };
}

mod context;
mod edges;
pub mod features;
pub mod flat;
mod gemm;
pub mod generate;
mod loss;
mod matrix;
pub mod recurrence;
mod row_index;
mod rows;
pub mod spectral;
pub mod wavenet;
mod weight_grad;
mod weights;

pub use context::GemmContext;
pub use edges::{Edges, Moments};
pub use gemm::{Activation, Epilogue, ReluMask};
pub use loss::Loss;
pub use matrix::{Matrix, MatrixBuffer, padded_rows, padded_width};
pub use row_index::{Input, RowIndex};
pub use rows::RowMajor;
pub use weights::{Bias, BiasSlot, GradientSlot, MatrixSlot, Partials, WeightMap, WeightPlan, Weights};
