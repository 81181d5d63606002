//! Speaks a spectral melwave model from bytes, with no tensor library, file system or threads.
//!
//! ```
//! use melwave_core::{MelConfig, Options, Vocoder};
//!
//! # let bytes = std::fs::read("../../models/universal.safetensors")?;
//! let mut options = Options::default();
//! options.recipe = MelConfig::named("hifigan");
//! let vocoder = Vocoder::from_bytes(&bytes, &options)?;
//! let tone: Vec<f32> = (0..8000).map(|n| 0.3 * (n as f32 * 0.06).sin()).collect();
//! let mel = vocoder.mel(&tone)?;
//! assert_eq!(vocoder.speak(&mel)?.len(), mel.len() / vocoder.mels() * vocoder.hop());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The features `universal` and `universal-small` embed those voices, and `threads` lets a vocoder use a rayon pool. The modules are
//! what the trainer, `melwave`, builds on, and change with it.
#![forbid(unsafe_code)]

pub mod error;
pub mod file;
pub mod layout;
pub mod mel;
#[cfg(feature = "room")]
pub mod room;
pub mod speaker;
pub mod spectral;
#[doc(hidden)]
pub mod testing;
pub mod vocoder;

pub use error::{Error, ErrorKind};
pub use mel::MelConfig;
pub use melwave_kernels::{Pool, Precision};
pub use speaker::Frames;
pub use vocoder::{Options, Stream, Vocoder};
