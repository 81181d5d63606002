//! Choosing the kernels for a model on a device.

use std::sync::OnceLock;

use anyhow::{Context, Result};

use super::autoregressive::backbone;
use super::autoregressive::cpu::CpuContext;
use super::autoregressive::generate::Generator;
use super::autoregressive::projection::Projected;
use super::autoregressive::reference::{Reference, ReferenceStepper};
use super::spectral::{self, NetworkEngine};
use super::{Extractor, Layout, Model, Network, Speaker, Spec, Stepper};
use crate::architecture::{Architecture, SpectralConfig};
use crate::device::Device;
use crate::error::usage;
use crate::kernels::generate::Format;
use melwave_core::spectral::pitched::WindowSpeaker;
use melwave_core::spectral::{PackedModel, Plan, SpectralSpeaker};
use melwave_kernels::Isa;
use melwave_kernels::Pool;
use melwave_kernels::Precision;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernels {
    #[default]
    Auto,
    Fused,
    Reference,
}

/// What the user asks of the arithmetic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compute {
    pub kernels: Kernels,
    /// `None` is the device's faster one.
    pub precision: Option<Precision>,
}

/// How a [`Speaker`] draws its samples, beside the `[synth]` keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    pub seed: u64,
    /// How many pieces an autoregressive model generates at once. `None` leaves it to the device.
    pub streams: Option<usize>,
}

/// A network or a speaker, and how it computes.
pub struct Opened<T: ?Sized> {
    pub value: Box<T>,
    /// `fused` or `reference`.
    pub kernels: &'static str,
    /// `f32`, `bf16` or `i16`.
    pub precision: &'static str,
    /// A warning, if that is not what was asked for.
    pub fallback: Option<String>,
}

impl<T: ?Sized> Opened<T> {
    pub(super) fn map<U: ?Sized>(self, wrap: impl FnOnce(Box<T>) -> Result<Box<U>>) -> Result<Opened<U>> {
        Ok(Opened {
            value: wrap(self.value)?,
            kernels: self.kernels,
            precision: self.precision,
            fallback: self.fallback,
        })
    }
}

/// A group of layers to train or score with, so the last one gives the loss. `extractor` is the one on `device`.
/// Without a `precision`, the device's faster one is used.
pub fn open_network(
    spec: &Spec,
    layout: &Layout,
    device: &Device,
    extractor: &Extractor,
    kernels: Kernels,
    precision: Option<Precision>,
) -> Result<Opened<dyn Network>> {
    let compute = Compute { kernels, precision };
    if let Architecture::Spectral(shape) = spec.model {
        let plan = &Plan::new(shape, &spec.mel, layout.layers.clone());
        let fused = |precision| spectral::fused_with_loss(plan, device, precision);
        return choose(device, compute, fused, || spectral::reference_with_loss(plan, device));
    }
    let fused = |precision| match device {
        Device::Cpu(pool) => {
            let ctx = CpuContext { pool: pool.clone(), isa: Isa::best(), precision };
            Ok(Some(backbone(spec).cpu_network(spec, layout, ctx)))
        }
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => {
            backbone(spec).cuda_network(spec, layout, melwave_cuda::kernels::GemmContext::new(gpu, precision))
        }
    };
    choose(device, compute, fused, || {
        let encoder = extractor.encoder.as_ref().context("the extractor of another kind of model")?;
        Ok(Box::new(Reference::new(spec, layout, device, &encoder.identity)?) as _)
    })
}

/// The fused CPU kernels leave a spectral model's weights in `packed`, for further speakers with the same `compute`.
pub fn open_speaker(
    model: &Model,
    device: &Device,
    compute: Compute,
    sampling: Sampling,
    packed: &OnceLock<PackedModel>,
) -> Result<Opened<dyn Speaker>> {
    let spec = &model.spec;
    match spec.model {
        Architecture::Spectral(config) => open_spectral_speaker(config, model, device, compute, sampling.seed, packed),
        _ => open_generator(model, device, compute, sampling)?
            .map(|generator| Ok(Projected::around(generator, &spec.mel, spec.synth.projections))),
    }
}

pub(super) fn open_generator(
    model: &Model,
    device: &Device,
    compute: Compute,
    sampling: Sampling,
) -> Result<Opened<Generator>> {
    let stream_bytes = if matches!(device, Device::Cpu(_)) { backbone(&model.spec).stream_bytes() } else { 0 };
    open_stepper(model, device, compute)?
        .map(|stepper| Generator::new(model, stepper, stream_bytes, sampling).map(Box::new))
}

fn open_spectral_speaker(
    config: SpectralConfig,
    model: &Model,
    device: &Device,
    compute: Compute,
    seed: u64,
    packed: &OnceLock<PackedModel>,
) -> Result<Opened<dyn Speaker>> {
    let recipe = &model.spec.mel;
    let plan = || Plan::whole(config, recipe);
    let through = |network: Box<dyn Network>| -> Result<Box<dyn Speaker>> {
        let engine = NetworkEngine::new(network, &model.weights, device)?;
        Ok(match config.is_pitched() {
            true => Box::new(WindowSpeaker::new(engine, &config, recipe, seed)),
            false => Box::new(SpectralSpeaker::new(engine, &config, recipe, seed)),
        })
    };
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables, reason = "the core chooses a CPU's precision"))]
    let fused = |precision| -> Result<Option<Box<dyn Speaker>>> {
        match device {
            Device::Cpu(pool) => {
                let pool = Pool::from(pool.clone());
                let packed =
                    packed.get_or_init(|| PackedModel::new(config, recipe, &model.weights, compute.precision, &pool));
                Ok(Some(packed.speaker(pool, seed)))
            }
            #[cfg(feature = "cuda")]
            Device::Gpu(gpu) if config.is_pitched() => {
                Ok(Some(Box::new(spectral::CudaSpeaker::new(&plan(), &model.weights, gpu, precision, seed)?)))
            }
            #[cfg(feature = "cuda")]
            Device::Gpu(_) => spectral::fused(&plan(), device, precision)?.map(through).transpose(),
        }
    };
    let mut opened = choose(device, compute, fused, || through(spectral::reference(&plan(), device)?))?;
    if let (Device::Cpu(_), Some(packed)) = (device, packed.get()) {
        opened.precision = packed.precision;
    }
    Ok(opened)
}

pub(super) fn open_stepper(model: &Model, device: &Device, compute: Compute) -> Result<Opened<dyn Stepper>> {
    let fused = |precision| match device {
        Device::Cpu(pool) => backbone(&model.spec)
            .cpu_stepper(model, pool.clone(), Isa::best(), Format::fastest(Isa::best(), precision))
            .map(Some),
        #[cfg(feature = "cuda")]
        Device::Gpu(gpu) => super::autoregressive::cuda_stepper::stepper(model, gpu, precision),
    };
    choose(device, compute, fused, || Ok(Box::new(ReferenceStepper::new(Reference::whole(model, device)?)) as _))
}

fn choose<T: ?Sized>(
    device: &Device,
    Compute { kernels, precision: asked }: Compute,
    fused: impl FnOnce(Precision) -> Result<Option<Box<T>>>,
    reference: impl FnOnce() -> Result<Box<T>>,
) -> Result<Opened<T>> {
    Isa::check_limit().map_err(|error| usage(error.cause, error.remedy))?;
    let precision = asked.unwrap_or_else(|| preferred_precision(device));
    let fallback = if kernels == Kernels::Reference {
        (asked == Some(Precision::Bf16)).then(|| "the reference kernels compute in f32, not bf16".to_string())
    } else if let Some(value) = fused(precision)? {
        return Ok(Opened { value, kernels: "fused", precision: precision.name(), fallback: None });
    } else {
        let cause =
            format!("the fused kernels do not support this model's shape in {} on this device", precision.name());
        if kernels == Kernels::Fused {
            return Err(usage(cause, "use widths that are multiples of 32, or --kernels auto"));
        }
        Some(format!("{cause}, so the far slower reference kernels run"))
    };
    Ok(Opened { value: reference()?, kernels: "reference", precision: Precision::F32.name(), fallback })
}

fn preferred_precision(device: &Device) -> Precision {
    match device {
        Device::Cpu(_) => Precision::fastest(),
        #[cfg(feature = "cuda")]
        Device::Gpu(_) => Precision::Bf16,
    }
}
