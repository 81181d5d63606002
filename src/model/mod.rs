//! The models, one folder each, and what the rest of melwave sees of any of them.

mod autograd;
mod autoregressive;
mod checkpoint;
mod export;
mod features;
mod file;
mod initial;
mod lstm;
mod open;
#[cfg(feature = "cli")]
mod score;
mod settings;
mod speaker;
mod spec;
mod spectral;
mod stage;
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
pub use open::{Compute, Kernels, Opened, open_speaker, open_stage};
#[cfg(feature = "cli")]
pub use score::{Score, Scorer, largest_pass, passages};
pub use speaker::{Backlog, Sampling, Sink, Speaker};
pub use spec::{Model, Spec};
use stage::{CarriedState, Given, Wanted};
pub use stage::{Pass, Stage, Training};
