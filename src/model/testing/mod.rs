//! Holds any network or stepper to the reference on the CPU.

mod chain;
mod steppers;

use std::sync::Arc;

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub use melwave_core::testing::relative_error;

pub use self::chain::{Check, PASSES};
pub use self::steppers::check_stepper;
use super::autoregressive::encoder::identity;
use super::autoregressive::reference::Reference;
use super::{Layout, Network, Spec};
use crate::config::{Architecture, LstmConfig, WavenetConfig};
use crate::device::{Buffer, Device};
use crate::features::Item;
use crate::model::Features;
use melwave_kernels::Precision;
use melwave_kernels::random::Random;

/// A WaveNet with 256 classes, 10 mel bands and a hop of 50.
pub fn wavenet(layers: usize, dilation_cycle: usize, residual: usize, skip: usize, cond: usize) -> Spec {
    spec(Architecture::Wavenet(WavenetConfig { layers, dilation_cycle, residual, skip, cond }))
}

/// An LSTM with 256 classes, 10 mel bands and a hop of 50.
pub fn lstm(embed: usize, hidden: usize, layers: usize, dropout: f64, head: usize, cond: usize) -> Spec {
    spec(Architecture::Lstm(LstmConfig { embed, hidden, layers, dropout, head, cond }))
}

fn spec(model: Architecture) -> Spec {
    let (mel, audio, synth) = Default::default();
    Spec { model, mel, audio, synth, mel_mean: Vec::new(), mel_std: Vec::new() }.with_hop(50).with_mels(10)
}

impl Spec {
    pub fn with_hop(mut self, hop: usize) -> Self {
        self.mel.hop = hop;
        self
    }

    pub fn with_bits(mut self, bits: u32) -> Self {
        self.audio.bits = bits;
        self
    }

    pub fn with_mels(mut self, mels: usize) -> Self {
        let mut random = Random::new("statistics", &[]);
        self.mel.mels = mels;
        self.mel_mean = (0..mels).map(|_| random.within(2.0) - 5.0).collect();
        self.mel_std = (0..mels).map(|_| random.within(1.0) + 2.0).collect();
        self
    }
}

/// Random items of so many `frames`, in slots that are not their places in the list. Each starts after silence.
///
/// As in speech, most classes lie near silence and the bands move together. On pure noise a gradient would be a sum
/// of terms that cancel, and one ReLU that rounding tips over would outweigh every error of interest.
pub fn features(spec: &Spec, frames: &[usize], seed: u64, device: &Device) -> Result<Features> {
    let mut random = Random::new("features", &[seed]);
    let items: Vec<Item> =
        frames.iter().enumerate().map(|(place, &frames)| Item { slot: 2 * place + 1, frames }).collect();
    let mut previous = Vec::new();
    let mut targets = Vec::new();
    let mut mel = Vec::new();
    for item in &items {
        let mut class = spec.audio.silence();
        for _ in 0..item.frames * spec.mel.hop {
            previous.push(class);
            class = match random.below(16) {
                0 => random.below(spec.audio.classes()) as u32,
                _ => spec.audio.silence() - 1 + random.below(3) as u32,
            };
            targets.push(class);
        }
        for _ in 0..item.columns() {
            let level = 0.5 + random.within(0.5);
            let bands = spec.mel_mean.iter().zip(&spec.mel_std);
            mel.extend(bands.map(|(mean, std)| mean + std * (level + 0.7 * random.normal())));
        }
    }
    let previous = device.upload(&previous)?;
    let targets = device.upload(&targets)?;
    let mel = device.upload(&mel)?;
    Ok(Features { items, previous, targets, mel, ..Features::empty(device)? })
}

/// The reference as a network under test, or as one link of a mixed chain.
pub fn reference(spec: &Spec, layout: &Layout, device: &Device) -> Result<Box<dyn Network>> {
    let identity = device.upload(&identity(spec.audio.classes()))?;
    Ok(Box::new(Reference::new(spec, layout, device, &identity)?))
}

/// A [`Check`] of the fused kernels on the first GPU.
#[cfg(feature = "cuda")]
pub fn check_on_gpu(spec: Spec, precision: Precision, cuts: &[usize], passes: &[&[usize]]) -> Result<()> {
    let gpu = melwave_cuda::device::Gpu::open(0)?;
    let check = Check { spec, device: Device::Gpu(gpu.clone()), precision, cuts, passes };
    check.run(|spec, layout, _| {
        let ctx = melwave_cuda::kernels::GemmContext::new(&gpu, precision);
        Ok(super::autoregressive::backbone(spec).cuda_network(spec, layout, ctx)?.expect("the card is too small"))
    })
}

pub fn pool(threads: usize) -> Result<Arc<ThreadPool>> {
    Ok(Arc::new(ThreadPoolBuilder::new().num_threads(threads).build()?))
}

/// Callers keep their own values after the gradient.
pub const GUARD: [f32; 3] = [7.0; 3];

/// A buffer to be resized and overwritten, holding what would show if it were not.
pub fn stale(device: &Device) -> Result<Buffer<f32>> {
    device.upload(&[f32::NAN; 1001])
}

/// Prints every error, and keeps the names of those that are too large.
#[derive(Default)]
pub struct Table(Vec<String>);

impl Table {
    pub fn compare(&mut self, name: &str, got: &[f32], expected: &[f32], limit: f64) {
        let error = relative_error(got, expected);
        let passed = error < limit;
        println!("  {name:<36} {error:.2e}{}", if passed { String::new() } else { format!("  <-- over {limit:e}") });
        self.0.extend((!passed).then(|| name.into()));
    }

    pub fn finish(&self) {
        assert!(self.0.is_empty(), "errors too large: {:?}", self.0);
    }
}

/// The largest [`relative_error`] allowed against the reference.
pub fn tolerance(precision: Precision) -> f64 {
    match precision {
        Precision::F32 => 1e-4,
        Precision::Bf16 => 3e-2,
    }
}
