//! The spectral network on the fused CUDA kernels.

mod launches;
mod tables;
#[cfg(test)]
mod tests;
mod weights;
mod workspace;

use anyhow::{Context, Result};
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::MARGIN;
use melwave_kernels::Precision;

use self::launches::Launches;
use self::tables::Tables;
use self::weights::Weights;
use self::workspace::{Buffers, Saved, Scratch, Sizes};
use super::frames_of;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Network, Pass, Wanted};
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::spectral::{Fft, Launcher, SourceInputs, Tokens, View};

pub struct CudaNetwork {
    plan: Plan,
    on: Launcher,
    /// One for each recipe.
    tables: Vec<Tables>,
    weights: Weights,
    keys: GpuBuffer<u32>,
    /// Of a pitch that is given.
    hertz: GpuBuffer<f32>,
    turns: GpuBuffer<u32>,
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
        let tables = Tables::new(plan, &plan.recipe, &on)?;
        Ok(Some(Self {
            weights: Weights::new(plan, &tables.shape, &on)?,
            tables: vec![tables],
            keys: gpu.zeros(0)?,
            hertz: gpu.zeros(0)?,
            turns: gpu.zeros(0)?,
            lanes: Vec::new(),
            scratch: Buffers::default(),
            plan: plan.clone(),
            on,
        }))
    }

    /// For so many frames in all.
    fn sizes(&self, tables: &Tables, frames: usize, trains: bool) -> Sizes {
        let most_mels = self.tables.iter().map(|tables| tables.mels).fold(0, usize::max);
        Sizes::new(&self.plan, tables, most_mels, self.on.precision, frames, trains)
    }

    /// Sizes the buffers. A lane's contents stay as long as its sizes do.
    fn prepare(&mut self, pass: Pass) -> Result<()> {
        let tables = &self.tables[pass.features.recipe];
        let sizes = self.sizes(tables, pass.features.keys.len() * frames_of(pass), pass.training.is_some());
        self.lanes.resize_with(self.lanes.len().max(pass.lane + 1), Buffers::default);
        self.lanes[pass.lane].resize(&self.on.gpu, &sizes.saved)?;
        self.scratch.resize(&self.on.gpu, &sizes.scratch)
    }

    fn launches(&self, pass: Pass) -> Launches<'_> {
        let Self { plan, on, weights, scratch, .. } = self;
        let tables = &self.tables[pass.features.recipe];
        let saved = &self.lanes[pass.lane];
        let frames = saved.frames(pass.features.keys.len(), frames_of(pass));
        let tokens = Tokens { on, shape: &tables.shape, frames: frames.count(), per_item: frames.per_item };
        Launches { plan, tables, weights, saved, scratch, frames, tokens, trains: pass.training.is_some() }
    }
}

/// Of a buffer between two groups.
fn boundary_floats(tables: &Tables, items: usize, frames: usize) -> usize {
    items * (frames * tables.shape.bands * tables.shape.width + tables.stft.passed_floats(frames))
}

fn view(buffer: &Buffer<f32>) -> View<'_> {
    buffer.gpu().into()
}

impl Network for CudaNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.weights.load(&self.plan, view(weights))
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.tables.push(Tables::new(&self.plan, recipe, &self.on)?);
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        self.prepare(pass)?;
        self.keys.assign(&pass.features.keys)?;
        let given = pass.features.pitch.as_ref();
        if let Some(given) = given {
            self.hertz.assign(&given.hertz)?;
            self.turns.assign(&given.turns)?;
        }
        let source = SourceInputs { keys: &self.keys, given: given.map(|_| (&self.hertz, &self.turns)) };
        let launches = self.launches(pass);
        let Launches { tables, frames, .. } = launches;
        let (hidden, signal) = launches.forward(view(&pass.features.mel), source, input.map(view))?;
        if self.plan.layout.is_last {
            output.set_len(frames.items * tables.stft.samples(frames.per_item))?;
            tables.stft.overlap_add(frames, signal, view(output))
        } else {
            output.set_len(boundary_floats(tables, frames.items, frames.per_item))?;
            launches.export(hidden, signal, view(output))
        }
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.prepare(pass)?;
        self.weights.partials.allocate()?;
        if let Some(buffer) = &mut earlier {
            let tables = &self.tables[pass.features.recipe];
            buffer.set_len(boundary_floats(tables, pass.features.keys.len(), frames_of(pass)))?;
        }
        let later = later.context("a backward pass without its output's gradient")?;
        self.launches(pass).backward(view(later), earlier.as_deref().map(view), view(gradient))
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let frames = frames + 2 * MARGIN;
        let trains = lanes > 0;
        // Each buffer grows with the FFT.
        let largest = self.tables.iter().max_by_key(|tables| tables.n_fft).expect("the plan has a recipe");
        let Sizes { saved, scratch } = self.sizes(largest, items * frames, trains);
        let saved: usize = saved.iter().map(|(_, bytes)| bytes).sum();
        let scratch: usize = scratch.iter().map(|(_, bytes)| bytes).sum();
        let tables: usize = self.tables.iter().map(Tables::bytes).sum();
        let inputs = 4 * items * (2 + frames);
        // The caller's buffers between groups count too, and their gradients.
        let neighbours = usize::from(!self.plan.layout.is_first) + usize::from(!self.plan.layout.is_last);
        let lane = saved + 4 * neighbours * (1 + usize::from(trains)) * boundary_floats(largest, items, frames);
        lanes.max(1) * lane + scratch + self.weights.bytes(trains) + tables + inputs
    }
}
