//! The spectral network on the fused CUDA kernels.

mod device_batch;
mod launches;
mod speaker;
mod tables;
#[cfg(test)]
mod tests;
mod weights;
mod workspace;

use anyhow::{Context, Result};
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::MARGIN;
use melwave_kernels::Precision;

pub use self::device_batch::{BatchSpeaker, DeviceBatch};
use self::launches::Launches;
pub use self::speaker::CudaSpeaker;
use self::tables::Tables;
use self::weights::Weights;
use self::workspace::{Buffers, Purpose, Saved, Scratch, Sizes};
use super::frames_of;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Features, Given, Network, Pass, Wanted};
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
    fn sizes(&self, tables: &Tables, frames: usize, purpose: Purpose) -> Sizes {
        let most_mels = self.tables.iter().map(|tables| tables.mels).fold(0, usize::max);
        Sizes::new(&self.plan, tables, most_mels, self.on.precision, frames, purpose)
    }

    /// Sizes the buffers. A lane's contents stay as long as its sizes do.
    fn prepare(&mut self, Extent { recipe, lane, items, per_item, purpose }: Extent) -> Result<()> {
        let sizes = self.sizes(&self.tables[recipe], items * per_item, purpose);
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Buffers::default);
        self.lanes[lane].resize(&self.on.gpu, &sizes.saved)?;
        self.scratch.resize(&self.on.gpu, &sizes.scratch)
    }

    fn launches(&self, Extent { recipe, lane, items, per_item, purpose }: Extent) -> Launches<'_> {
        let Self { plan, on, weights, scratch, .. } = self;
        let tables = &self.tables[recipe];
        let saved = &self.lanes[lane];
        let frames = saved.frames(items, per_item);
        let tokens = Tokens { on, shape: &tables.shape, first: 0, frames: frames.count(), per_item };
        Launches { plan, tables, weights, saved, scratch, frames, tokens, purpose }
    }
}

/// What a pass computes, and where.
#[derive(Clone, Copy)]
struct Extent {
    recipe: usize,
    lane: usize,
    items: usize,
    /// Frames, margins included.
    per_item: usize,
    purpose: Purpose,
}

impl From<Pass<'_>> for Extent {
    fn from(pass: Pass) -> Self {
        let purpose = if pass.training.is_some() { Purpose::Training } else { Purpose::Speaking };
        let Features { recipe, keys, .. } = pass.features;
        Self { recipe: *recipe, lane: pass.lane, items: keys.len(), per_item: frames_of(pass), purpose }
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
        self.prepare(pass.into())?;
        self.keys.assign(&pass.features.keys)?;
        let given = pass.features.pitch.as_ref();
        if let Some(given) = given {
            self.hertz.assign(&given.hertz)?;
            self.turns.assign(&given.turns)?;
        }
        let source =
            SourceInputs { keys: &self.keys, hertz: given.and(Some(&self.hertz)), turns: given.and(Some(&self.turns)) };
        let launches = self.launches(pass.into());
        let Launches { tables, frames, .. } = launches;
        let (hidden, signal) = launches.forward(view(&pass.features.mel), source, input.map(view))?;
        if self.plan.layout.is_last {
            let samples = tables.stft.samples(frames.per_item);
            output.set_len(frames.items * samples)?;
            tables.stft.overlap_add(frames, signal, 0..samples, view(output))
        } else {
            output.set_len(boundary_floats(tables, frames.items, frames.per_item))?;
            launches.export(hidden, signal, view(output))
        }
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.prepare(pass.into())?;
        self.weights.partials.allocate()?;
        if let Some(buffer) = &mut earlier {
            let tables = &self.tables[pass.features.recipe];
            buffer.set_len(boundary_floats(tables, pass.features.keys.len(), frames_of(pass)))?;
        }
        let later = later.context("a backward pass without its output's gradient")?;
        self.launches(pass.into()).backward(view(later), earlier.as_deref().map(view), view(gradient))
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let frames = frames + 2 * MARGIN;
        let trains = lanes > 0;
        // Each buffer grows with the FFT.
        let largest = self.tables.iter().max_by_key(|tables| tables.n_fft).expect("the plan has a recipe");
        let Sizes { saved, scratch } =
            self.sizes(largest, items * frames, if trains { Purpose::Training } else { Purpose::Speaking });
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
