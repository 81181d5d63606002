//! Fused arithmetic for the CPU. Each kernel has one body, compiled for every instruction set and chosen at run time.

pub mod generate;
pub mod simd;

use super::Precision;
pub use simd::Isa;

/// The faster type of matrix operand on this processor.
pub fn preferred_precision() -> Precision {
    if Isa::best().has_bf16() { Precision::Bf16 } else { Precision::F32 }
}
