//! Fused arithmetic for the CPU and for CUDA.

pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod flat;

/// The type of the matrix operands. Master weights, accumulators and the loss are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Bf16,
}

impl Precision {
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        }
    }

    /// Of one value.
    #[cfg(feature = "cuda")]
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }
}
