//! melwave trains neural vocoders, which turn mel spectrograms into speech.
//!
//! A program speaks through a [`Vocoder`], which never prints, exits or changes the state of the process. One that only
//! speaks a spectral model on a CPU can use the far smaller crate `melwave-core`.
#![deny(unsafe_code)]

mod architecture;
mod audio;
#[allow(
    clippy::disallowed_methods,
    clippy::exit,
    clippy::print_stderr,
    clippy::print_stdout,
    reason = "it owns the process"
)]
mod cli;
mod config;
mod data;
#[allow(unsafe_code, reason = "the driver, NCCL, the allocator and the system")]
mod device;
mod eval;
mod export;
mod features;
mod inspect;
#[allow(unsafe_code, reason = "vector loads and stores")]
mod kernels;
mod library;
mod mel_array;
mod model;
mod observer;
mod offsets;
mod onnx;
mod output;
mod paths;
mod protobuf;
mod report;
mod synth;
mod train;
mod voice;
mod wording;
mod workers;

pub use cli::{ALLOCATOR, run};
pub use device::heap::Tallied;
pub use library::{Options, Stream, Vocoder};
pub use mel_array::MelLayout;
pub use melwave_core::Frames;
use melwave_core::error;
pub use melwave_core::error::{Error, ErrorKind, Interface};
#[cfg(feature = "cuda")]
pub use {
    melwave_cuda::device::{LentMemory, LentStream},
    model::DeviceBatch,
};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;
