//! The spectral model's forms for training, for the GPU and for ONNX. `peer/spectral.py` defines the model, and
//! `melwave_core::spectral` has its shape and its forward pass on a CPU.
//!
//! As a [`Network`], a group of stages takes equally long items, each computed as if nothing lay beyond its margins.
//! The last group gives the signal, `[items, samples]`. Each group computes the envelope and any pulses itself, and only
//! the first runs Griffin-Lim.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod engine;
mod forward;
mod gradient;
mod loss;
mod onnx;
mod pitched;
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
use melwave_kernels::{Isa, Pool, Precision};

use self::cpu::CpuNetwork;
#[cfg(feature = "cuda")]
pub use self::cuda::{BatchSpeaker, CudaSpeaker, DeviceBatch};
pub(super) use self::engine::NetworkEngine;
use self::loss::{CpuLoss, ReferenceLoss};
pub use self::onnx::{speak_in_onnx, stream_in_onnx};
use self::reference::ReferenceNetwork;
use self::scored::{OpenLoss, Scored};
use super::{Network, Pass};
use crate::device::Device;

/// Of each item, margins included.
fn frames_of(pass: Pass) -> usize {
    pass.features.items[0].frames + 2 * MARGIN
}

fn cpu_network(plan: &Plan, pool: Pool, operands: Operands) -> Box<dyn Network> {
    match plan.config.is_pitched() {
        true => Box::new(pitched::CpuNetwork::new(plan, pool, operands)),
        false => Box::new(CpuNetwork::new(plan, pool, operands)),
    }
}

/// `None` if the device's kernels do not support the shape.
pub(super) fn fused(plan: &Plan, device: &Device, precision: Precision) -> Result<Option<Box<dyn Network>>> {
    Ok(match device {
        Device::Cpu(pool) => {
            let operands = Operands { isa: Isa::best(), precision };
            Some(cpu_network(plan, pool.clone().into(), operands))
        }
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => cuda::CudaNetwork::new(plan, gpu, precision)?.map(|network| Box::new(network) as _),
    })
}

pub(super) fn reference(plan: &Plan, device: &Device) -> Result<Box<dyn Network>> {
    Ok(Box::new(ReferenceNetwork::new(plan, device)?))
}

fn fused_loss(device: &Device) -> Result<OpenLoss> {
    Ok(match device.clone() {
        Device::Cpu(pool) => {
            Box::new(move |terms| Ok(Some(Box::new(CpuLoss::new(terms, pool.clone().into(), Isa::best())))))
        }
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => {
            let scratch = std::sync::Arc::new(melwave_cuda::kernels::spectral::LossScratch::new(&gpu)?.into());
            Box::new(move |terms| {
                Ok(loss::CudaLoss::new(terms, &gpu, std::sync::Arc::clone(&scratch))?.map(|loss| Box::new(loss) as _))
            })
        }
    })
}

/// For training and scoring: the last group has the loss after it.
pub(super) fn fused_with_loss(plan: &Plan, device: &Device, precision: Precision) -> Result<Option<Box<dyn Network>>> {
    let Some(network) = fused(plan, device, precision)? else { return Ok(None) };
    Scored::around(network, plan, device, fused_loss(device)?)
}

pub(super) fn reference_with_loss(plan: &Plan, device: &Device) -> Result<Box<dyn Network>> {
    let own = device.clone();
    let open = Box::new(move |terms| Ok(Some(Box::new(ReferenceLoss::new(terms, &own)?) as _)));
    Ok(Scored::around(reference(plan, device)?, plan, device, open)?.expect("the reference takes any size"))
}
