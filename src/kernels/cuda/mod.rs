//! CUDA kernels. Each `.cu` file sits beside the Rust file that launches it.

/// The machine code of a `.cu` file in this folder, named by its path without the extension.
macro_rules! module {
    ($name:literal) => {
        crate::device::cuda::Module {
            name: $name,
            fatbin: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fatbin")),
        }
    };
}

mod edges;
mod engine;
pub mod features;
pub mod flat;
pub mod generate;
mod loss;
mod matrix;
mod outer;
mod product;
pub mod recurrence;
mod rows;
mod timetable;
pub mod wavenet;
mod weights;

pub use edges::{Edges, Moments};
pub use engine::Engine;
pub use loss::Loss;
pub use matrix::{Input, Matrix, Storage, padded_rows, padded_width};
pub use product::{Activation, Finish, Signs};
pub use rows::PlainRows;
pub use timetable::Timetable;
pub use weights::{Bias, BiasSlot, GradientSlot, MatrixSlot, Partials, Plan, Source, Weights};
