//! The spectral network on the fused CUDA kernels.

mod launches;
mod tables;
#[cfg(test)]
mod tests;
mod weights;
mod workspace;

use anyhow::{Context, Result};
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::{BANDS, MARGIN};
use melwave_kernels::Precision;

use self::launches::Launches;
use self::weights::Weights;
use self::workspace::{Buffers, Saved, Scratch, Sizes};
use super::frames_of;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Network, Pass, Wanted};
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::spectral::{Fft, Launcher, Stft, TokenShape, Tokens, View};

pub struct CudaNetwork {
    plan: Plan,
    shape: TokenShape,
    on: Launcher,
    /// One for each recipe.
    stfts: Vec<Stft>,
    most_mels: usize,
    weights: Weights,
    keys: GpuBuffer<u32>,
    lanes: Vec<Buffers<Saved>>,
    scratch: Buffers<Scratch>,
}

impl CudaNetwork {
    /// `None` if the card's shared memory cannot hold a frame, which takes an `n_fft` of over 6,000.
    pub fn new(plan: &Plan, gpu: &Gpu, precision: Precision) -> Result<Option<Self>> {
        // With its magnitudes and bands, a frame takes less than an FFT of twice the length.
        if !Fft::fits(gpu, 2 * plan.transform.n_fft) {
            return Ok(None);
        }
        let on = Launcher { gpu: gpu.clone(), precision };
        let shape = tables::token_shape(plan);
        Ok(Some(Self {
            stfts: vec![tables::stft(plan, &plan.transform, &shape, &on)?],
            most_mels: plan.transform.mel_bands.len(),
            weights: Weights::new(plan, &shape, &on)?,
            keys: gpu.zeros(0)?,
            lanes: Vec::new(),
            scratch: Buffers::default(),
            plan: plan.clone(),
            shape,
            on,
        }))
    }

    /// For so many frames in all.
    fn sizes(&self, frames: usize, trains: bool) -> Sizes {
        Sizes::new(&self.plan, &self.shape, self.most_mels, self.on.precision, frames, trains)
    }

    /// Sizes the buffers. A lane's contents stay as long as its sizes do.
    fn prepare(&mut self, pass: Pass) -> Result<()> {
        let sizes = self.sizes(pass.features.keys.len() * frames_of(pass), pass.training.is_some());
        self.lanes.resize_with(self.lanes.len().max(pass.lane + 1), Buffers::default);
        self.lanes[pass.lane].resize(&self.on.gpu, &sizes.saved)?;
        self.scratch.resize(&self.on.gpu, &sizes.scratch)
    }

    fn launches(&self, pass: Pass) -> Launches<'_> {
        let Self { plan, shape, on, weights, scratch, .. } = self;
        let saved = &self.lanes[pass.lane];
        let frames = saved.frames(pass.features.keys.len(), frames_of(pass));
        let tokens = Tokens { on, shape, frames: frames.count(), per_item: frames.per_item };
        let stft = &self.stfts[pass.features.recipe];
        Launches { plan, stft, weights, saved, scratch, frames, tokens, trains: pass.training.is_some() }
    }

    /// Of a buffer between two groups.
    fn boundary_floats(&self, items: usize, frames: usize) -> usize {
        items * (frames * BANDS * self.plan.config.width + self.plan.transform.samples(frames))
    }
}

fn view(buffer: &Buffer<f32>) -> View<'_> {
    buffer.gpu().into()
}

impl Network for CudaNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.weights.load(&self.plan, view(weights))
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.stfts.push(tables::stft(&self.plan, &self.plan.transform_of(recipe), &self.shape, &self.on)?);
        self.most_mels = self.most_mels.max(recipe.mels);
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        self.prepare(pass)?;
        self.keys.assign(&pass.features.keys)?;
        let items = pass.features.keys.len();
        let launches = self.launches(pass);
        let is_last = self.plan.layout.is_last;
        output.set_len(if is_last {
            items * launches.samples()
        } else {
            self.boundary_floats(items, frames_of(pass))
        })?;
        let (hidden, signal) = launches.forward(view(&pass.features.mel), &self.keys, input.map(view))?;
        if is_last { launches.overlap_add(signal, view(output)) } else { launches.export(hidden, signal, view(output)) }
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.prepare(pass)?;
        self.weights.partials.allocate()?;
        if let Some(buffer) = &mut earlier {
            buffer.set_len(self.boundary_floats(pass.features.keys.len(), frames_of(pass)))?;
        }
        let later = later.context("a backward pass without its output's gradient")?;
        self.launches(pass).backward(view(later), earlier.as_deref().map(view), view(gradient))
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let frames = frames + 2 * MARGIN;
        let trains = lanes > 0;
        let Sizes { saved, scratch } = self.sizes(items * frames, trains);
        let saved: usize = saved.iter().map(|(_, bytes)| bytes).sum();
        let scratch: usize = scratch.iter().map(|(_, bytes)| bytes).sum();
        let tables = self.stfts.len() * (4 * self.plan.transform.n_fft * 48 + 128 * self.most_mels);
        // The caller's buffers between groups count too, and their gradients.
        let neighbours = usize::from(!self.plan.layout.is_first) + usize::from(!self.plan.layout.is_last);
        let lane = saved + 4 * neighbours * (1 + usize::from(trains)) * self.boundary_floats(items, frames);
        lanes.max(1) * lane + scratch + self.weights.bytes(trains) + tables
    }
}
