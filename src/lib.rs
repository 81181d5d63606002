//! melwave trains neural vocoders, which turn mel spectrograms into speech.
//!
//! A program speaks through a [`Vocoder`], which never prints, exits or changes the state of the process.
//! One that only speaks can turn off the default feature `cli`, which is the command line with its training, plots
//! and audio decoders.

#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "speaking needs part of each module"))]

// A module uses only those declared above it.

mod observer;

mod wording;

mod protobuf;

mod onnx;

mod output;

mod mel_array;

mod architecture;

mod config;

mod device;

mod kernels;

#[cfg(feature = "cli")]
mod audio;

mod features;

#[cfg(feature = "cli")]
mod data;

mod model;

mod synth;

#[cfg(feature = "cli")]
mod report;

#[cfg(feature = "cli")]
mod train;

#[cfg(feature = "cli")]
mod inspect;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
pub use cli::{ALLOCATOR, run};
#[cfg(feature = "cli")]
pub use device::heap::Tallied;
pub use mel_array::MelLayout;
use melwave_core::error;
pub use melwave_core::error::{Error, ErrorKind, Interface};
pub use synth::{Options, Stream, Vocoder};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;
