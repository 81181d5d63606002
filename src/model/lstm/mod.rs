//! The LSTM: recurrent layers, whose state may be carried from one item to the next.

mod cpu;
mod cpu_stepper;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cuda")]
mod cuda_stepper;
mod reference;

use super::autoregressive::forms::*;
use crate::config::LstmConfig;

impl Backbone for LstmConfig {
    fn stream_bytes(&self) -> usize {
        self.layers * 2 * self.hidden * size_of::<f32>()
    }

    fn cpu_network(&self, spec: &Spec, layout: &Layout, ctx: CpuContext) -> Box<dyn Network> {
        match ctx.precision {
            Precision::F32 => Fused::boxed(cpu::Lstm::<f32>::new(spec, self, layout), spec, layout, ctx),
            Precision::Bf16 => Fused::boxed(cpu::Lstm::<half::bf16>::new(spec, self, layout), spec, layout, ctx),
        }
    }

    fn cpu_stepper(&self, model: &Model, pool: Arc<ThreadPool>, isa: Isa, format: Format) -> Result<Box<dyn Stepper>> {
        stepper(model, pool, isa, format, |tensors, per_frame, per_sample| {
            cpu_stepper::Lstm::new(self, tensors, isa, per_frame, per_sample)
        })
    }

    #[cfg(feature = "cuda")]
    fn cuda_network(&self, spec: &Spec, layout: &Layout, ctx: GemmContext) -> Result<Option<Box<dyn Network>>> {
        cuda::open(spec, *self, layout, ctx)
    }

    #[cfg(feature = "cuda")]
    fn arrange(&self, tensors: &Tensors, gpu: &Gpu) -> Result<(StepWeights, Dense)> {
        cuda_stepper::arrange(tensors, self, gpu)
    }
}
