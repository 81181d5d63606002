//! The models, one folder each, and what the rest of melwave sees of any of them.

mod autograd;
mod autoregressive;
mod checkpoint;
mod export;
mod features;
mod file;
mod initial;
mod lstm;
mod network;
mod open;
#[cfg(feature = "cli")]
mod score;
mod settings;
mod spec;
mod spectral;
mod tensor;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod wavenet;

pub use crate::architecture::{Layout, Parameter};
pub use autoregressive::{Chunk, Stepper};
pub use checkpoint::CheckpointFile;
pub use export::onnx_samples;
pub use features::{Extractor, Features};
pub use file::MODEL_FILE;
pub use melwave_core::speaker::{Backlog, Sink, Speaker};
use network::{CarriedState, Given, Wanted};
pub use network::{Network, Pass, Training};
pub use open::{Compute, Kernels, Opened, Sampling, open_network, open_speaker};
#[cfg(feature = "cli")]
pub use score::{Score, Scorer, largest_pass, passages};
pub use spec::{Model, Spec};
