//! The two models: their parameters, their file, and each one's reference, fused and one-sample forms.

mod file;
mod fused_cpu;
#[cfg(feature = "cuda")]
mod fused_cuda;
mod initial;
mod layout;
mod open;
mod reference;
mod spec;
mod stage;
mod stepper;
#[cfg(test)]
pub mod testing;

pub use file::MODEL_FILE;
pub use layout::{Layout, Parameter};
pub use open::{Kernels, Opened, open_stage, open_stepper};
pub use spec::{Model, Spec};
pub use stage::{Pass, Stage, Training};
pub use stepper::{Chunk, Stepper};
