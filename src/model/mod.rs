//! The models, one folder each, and what the rest of melwave sees of any of them.

mod autograd;
mod autoregressive;
mod bench;
mod checkpoint;
mod features;
mod file;
mod initial;
mod lstm;
mod network;
mod open;
mod score;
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
pub use bench::time_speech;
pub use checkpoint::CheckpointFile;
pub use features::{Extractor, Features};
pub use file::MODEL_FILE;
pub use melwave_core::speaker::{Backlog, Frames, Sink, Speaker};
use network::{CarriedState, Given, Wanted};
pub use network::{Network, Pass, Training};
pub use open::{Compute, Kernels, Opened, Sampling, open_network, open_speaker};
pub use score::{Score, Scorer, largest_pass, passages};
pub use spec::{Model, Spec};
#[cfg(feature = "cuda")]
pub use spectral::{BatchSpeaker, CudaSpeaker, DeviceBatch};
pub use spectral::{speak_in_onnx, stream_in_onnx};
pub use tensor::StreamGraph;
