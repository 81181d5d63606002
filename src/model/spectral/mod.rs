//! The spectral model's forms for training, for the GPU and for ONNX. `peer/spectral.py` defines the model, and
//! `melwave_core::spectral` has its shape and its forward pass on a CPU.
//!
//! As a [`Network`], a group of stages takes equally long items, each computed as if nothing lay beyond its margins.
//! Between two groups pass the tokens, `[items, frames, BANDS, width]`, and then the signal, `[items, samples]`. The
//! last group gives the signal alone. Each group computes the envelope itself, and only the first runs Griffin-Lim.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod engine;
mod forward;
mod loss;
mod onnx;
mod reference;
mod scored;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use anyhow::Result;
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::MARGIN;
use melwave_kernels::channel_major::Operands;
use melwave_kernels::{Isa, Precision};

use self::cpu::CpuNetwork;
pub(super) use self::engine::NetworkEngine;
use self::loss::{CpuLoss, Loss, ReferenceLoss, Terms};
pub use self::onnx::speak_in_onnx;
use self::reference::ReferenceNetwork;
use self::scored::Scored;
use super::{Network, Pass};
use crate::config::MelConfig;
use crate::device::Device;

/// Of each item, margins included.
fn frames_of(pass: Pass) -> usize {
    pass.features.items[0].frames + 2 * MARGIN
}

/// `None` if the device's kernels do not support the shape.
pub(super) fn fused(plan: &Plan, device: &Device, precision: Precision) -> Result<Option<Box<dyn Network>>> {
    Ok(match device {
        Device::Cpu(pool) => {
            let operands = Operands { isa: Isa::best(), precision };
            Some(Box::new(CpuNetwork::new(plan, pool.clone().into(), operands)))
        }
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => cuda::CudaNetwork::new(plan, gpu, precision)?.map(|network| Box::new(network) as _),
    })
}

pub(super) fn reference(plan: &Plan, device: &Device) -> Result<Box<dyn Network>> {
    Ok(Box::new(ReferenceNetwork::new(plan, device)?))
}

fn fused_loss(terms: Terms, device: &Device) -> Result<Option<Box<dyn Loss>>> {
    Ok(match device {
        Device::Cpu(pool) => Some(Box::new(CpuLoss::new(terms, pool.clone().into(), Isa::best()))),
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => loss::CudaLoss::new(terms, gpu)?.map(|loss| Box::new(loss) as _),
    })
}

/// For training and scoring: the last group has the loss after it.
pub(super) fn fused_with_loss(
    plan: &Plan,
    recipe: &MelConfig,
    device: &Device,
    precision: Precision,
) -> Result<Option<Box<dyn Network>>> {
    let network = fused(plan, device, precision)?;
    if !plan.layout.is_last {
        return Ok(network);
    }
    let terms = Terms::new(&plan.config, recipe);
    let Some((network, loss)) = network.zip(fused_loss(terms.clone(), device)?) else { return Ok(None) };
    Ok(Some(Box::new(Scored::new(network, loss, &terms, recipe.hop, device)?)))
}

pub(super) fn reference_with_loss(plan: &Plan, recipe: &MelConfig, device: &Device) -> Result<Box<dyn Network>> {
    let network = reference(plan, device)?;
    if !plan.layout.is_last {
        return Ok(network);
    }
    let terms = Terms::new(&plan.config, recipe);
    let loss = Box::new(ReferenceLoss::new(terms.clone(), device)?);
    Ok(Box::new(Scored::new(network, loss, &terms, recipe.hop, device)?))
}
