//! The forms that an autoregressive model comes in, and all that an implementation of them names.

pub use std::sync::Arc;

pub use anyhow::Result;
pub use rayon::ThreadPool;

pub use super::cpu::{CpuContext, Fused};
pub use super::cpu_stepper::stepper;
use super::reference::Layers;
pub use super::stepper::Stepper;
#[cfg(feature = "cuda")]
pub use super::stepper::Tensors;
pub use crate::kernels::generate::Format;
pub use crate::model::{Layout, Model, Network, Spec};
#[cfg(feature = "cuda")]
pub use melwave_cuda::device::Gpu;
#[cfg(feature = "cuda")]
pub use melwave_cuda::kernels::{GemmContext, generate::Dense, generate::StepWeights};
pub use melwave_kernels::Isa;
pub use melwave_kernels::Precision;

/// A model's own layers: the reference [`Layers`], and each fused form.
pub trait Backbone: Layers {
    /// What one stream remembers while it generates, in f32.
    fn stream_bytes(&self) -> usize;

    fn cpu_network(&self, spec: &Spec, layout: &Layout, ctx: CpuContext) -> Box<dyn Network>;

    fn cpu_stepper(&self, model: &Model, pool: Arc<ThreadPool>, isa: Isa, format: Format) -> Result<Box<dyn Stepper>>;

    /// `None` if the kernels do not support the shape.
    #[cfg(feature = "cuda")]
    fn cuda_network(&self, spec: &Spec, layout: &Layout, ctx: GemmContext) -> Result<Option<Box<dyn Network>>>;

    /// For the CUDA generation kernels: the layers before the head, and the projection from the conditioner's hidden
    /// layer to their frame edges.
    #[cfg(feature = "cuda")]
    fn arrange(&self, tensors: &Tensors, gpu: &Gpu) -> Result<(StepWeights, Dense)>;
}
