//! The two models: their parameters, their file, and each one's reference, fused and one-sample forms.

mod fused_cpu;
#[cfg(feature = "cuda")]
mod fused_cuda;
mod initial;
mod layout;
mod reference;
mod spec;
mod stage;
mod stepper;
#[cfg(test)]
pub mod testing;

pub use layout::{Layout, Parameter};
pub use spec::{Model, Spec};
pub use stage::{Pass, Stage, Training};
pub use stepper::{Chunk, Stepper};
