//! Both models on the fused CUDA kernels.

mod conditioner;
mod head;
mod linear;
mod lstm;
mod wavenet;

use anyhow::Result;

use super::{Layout, Spec, Stage};
use crate::config::ModelConfig;
use crate::device::cuda::Gpu;
use crate::kernels::Precision;
use crate::kernels::cuda::Engine;

/// `None` if the kernels do not support the shape.
pub fn stage(spec: &Spec, layout: &Layout, gpu: &Gpu, precision: Precision) -> Result<Option<Box<dyn Stage>>> {
    let engine = Engine::new(gpu, precision);
    Ok(match spec.model {
        ModelConfig::Wavenet(shape) => Some(Box::new(wavenet::Wavenet::new(spec, shape, layout, engine)?)),
        ModelConfig::Lstm(shape) => lstm::stage(spec, shape, layout, engine)?,
    })
}
