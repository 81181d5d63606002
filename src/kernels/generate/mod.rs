//! Kernels for generation. A row is one stream, so there are few rows, and every weight is read again for each sample.

mod conditioning;
mod gemv;
mod sample;
mod weights;

pub use conditioning::{Between, blend, conditioned_gate};
pub use gemv::Gemv;
pub use sample::Sampling;
pub use weights::{Dense, Format, Packer};
