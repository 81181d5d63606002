//! Fused arithmetic for the CPU. Each kernel has one body, compiled for every instruction set and chosen at run time.
//!
//! The training kernels work on tiles of a few hundred rows, which stay in cache from one kernel to the next.

pub mod elementwise;
pub mod generate;
mod matmul;
mod matrix;
mod prefetch;
pub mod simd;
pub mod softmax;

use super::Precision;
pub use matmul::{Multiplier, Packed, Start};
pub use matrix::{Matrix, View, ViewMut, padded};
pub use simd::{Element, Isa};

/// The faster type of matrix operand on this processor.
pub fn preferred_precision() -> Precision {
    if Isa::best().has_bf16() { Precision::Bf16 } else { Precision::F32 }
}
