//! melwave's arithmetic for the CPU. It knows no model.
//!
//! Each kernel has one body, compiled for every instruction set and chosen at run time.

pub mod complex;
pub mod elementwise;
mod fft;
mod matmul;
mod matrix;
mod precision;
pub mod prefetch;
pub mod random;
pub mod simd;
mod stft;
mod threads;

pub use matmul::{Multiplier, Packed, Start, WIDEST_PANEL, channel_major, panel_width, row_major};
pub use matrix::{Floats, GRAIN, Matrix, View, ViewMut, padded};
pub use precision::Precision;
pub use simd::{Element, Isa};
pub use stft::Stft;
pub use threads::{Pool, Threads};
