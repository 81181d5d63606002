//! The spectral model on the fused CUDA kernels.

mod pass;
mod tables;
#[cfg(test)]
mod tests;
mod weights;
mod workspace;

use anyhow::Result;

use self::pass::Pass;
use self::weights::Weights;
use self::workspace::{Buffers, Saved, Scratch, Sizes};
use super::network::{MicroBatch, Network, Pieces};
use super::plan::{BANDS, Plan};
use super::transform::Transform;
use crate::device::Buffer;
use crate::device::cuda::{Gpu, GpuBuffer};
use crate::kernels::cuda::spectral::{Fft, Launcher, Objective, Stft, TokenShape, Tokens, View};
use crate::model::{Given, Wanted};
use melwave_kernels::Precision;

/// `None` if the card's shared memory cannot hold the longest FFT, which takes an `n_fft` of over 6,000.
pub fn open(plan: &Plan, gpu: &Gpu, precision: Precision) -> Result<Option<Box<dyn Network>>> {
    if !plan.loss.resolutions.iter().all(|resolution| Fft::fits(gpu, resolution.size)) {
        return Ok(None);
    }
    let (on, shape) = (Launcher { gpu: gpu.clone(), precision }, tables::token_shape(plan));
    let stages = Stages {
        stfts: vec![tables::stft(plan, &plan.transform, &shape, &on)?],
        most_mels: plan.transform.mel_bands.len(),
        weights: Weights::new(plan, &shape, &on)?,
        keys: gpu.zeros(0)?,
        lanes: Vec::new(),
        scratch: Buffers::default(),
        plan: plan.clone(),
        shape,
        on,
    };
    Ok(Some(Box::new(CudaNetwork { stages, objective: tables::objective(plan, gpu)? })))
}

struct CudaNetwork {
    stages: Stages,
    objective: Objective,
}

struct Stages {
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

impl Stages {
    fn sizes(&self, extent: [usize; 2], trains: bool) -> Sizes {
        Sizes::new(&self.plan, (&self.shape, self.most_mels), self.on.precision, extent, trains)
    }

    /// Sizes the buffers. A lane's contents stay as long as its sizes do.
    fn prepare(&mut self, pieces: Pieces, lane: usize, trains: bool) -> Result<()> {
        let sizes = self.sizes(extent(pieces), trains);
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Buffers::default);
        self.lanes[lane].resize(&self.on.gpu, &sizes.saved)?;
        self.scratch.resize(&self.on.gpu, &sizes.scratch)
    }

    fn pass(&self, pieces: Pieces, lane: usize, trains: bool) -> Pass<'_> {
        let Self { plan, shape, on, weights, scratch, .. } = self;
        let (stft, saved) = (&self.stfts[pieces.recipe], &self.lanes[lane]);
        let frames = saved.frames(extent(pieces));
        let tokens = Tokens { on, shape, frames: frames.count(), per_item: pieces.frames };
        Pass { plan, stft, weights, saved, scratch, frames, tokens, trains }
    }

    /// Of a buffer between two groups.
    fn boundary_floats(&self, [items, frames]: [usize; 2]) -> usize {
        items * (frames * BANDS * self.plan.width + self.plan.transform.samples(frames))
    }
}

/// The items, and the frames of each.
fn extent(pieces: Pieces) -> [usize; 2] {
    [pieces.keys.len(), pieces.frames]
}

fn view(buffer: &Buffer<f32>) -> View<'_> {
    buffer.gpu().into()
}

impl Network for CudaNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.stages.weights.load(&self.stages.plan, view(weights))
    }

    fn add_recipe(&mut self, transform: Transform) -> Result<()> {
        let Stages { plan, shape, on, stfts, most_mels, .. } = &mut self.stages;
        stfts.push(tables::stft(plan, &transform, shape, on)?);
        *most_mels = transform.mel_bands.len().max(*most_mels);
        Ok(())
    }

    fn forward(&mut self, batch: MicroBatch, input: Given, output: &mut Buffer<f32>) -> Result<()> {
        let (stages, pieces, trains) = (&mut self.stages, batch.pieces, batch.loss_scale.is_some());
        stages.prepare(pieces, batch.lane, trains)?;
        stages.keys.assign(pieces.keys)?;
        let is_last = stages.plan.layout.is_last;
        output.set_len(if is_last { pieces.keys.len() } else { stages.boundary_floats(extent(pieces)) })?;
        let pass = stages.pass(pieces, batch.lane, trains);
        let (hidden, signal) = pass.forward(view(pieces.mel), &stages.keys, input.map(view))?;
        if !is_last {
            return pass.export(hidden, signal, view(output));
        }
        let (made, samples) = (pass.scratch.get(Scratch::OtherFrames), pass.samples());
        pass.overlap_add(signal, made)?;
        let gradient = batch.loss_scale.map(|scale| (scale, pass.saved.get(Saved::OfSignal)));
        let scored = stages.plan.loss.scored(samples);
        self.objective.run([made, view(batch.real)], [pieces.keys.len(), samples], scored, view(output), gradient)
    }

    fn backward(&mut self, batch: MicroBatch, later: Given, mut earlier: Wanted, flat: &mut Buffer<f32>) -> Result<()> {
        let stages = &mut self.stages;
        stages.prepare(batch.pieces, batch.lane, true)?;
        stages.weights.partials.allocate()?;
        if let Some(buffer) = &mut earlier {
            buffer.set_len(stages.boundary_floats(extent(batch.pieces)))?;
        }
        let pass = stages.pass(batch.pieces, batch.lane, true);
        pass.backward(later.map(view), earlier.as_deref().map(view), view(flat))
    }

    fn speak(&mut self, pieces: Pieces, signal: &mut Buffer<f32>) -> Result<()> {
        let stages = &mut self.stages;
        stages.prepare(pieces, 0, false)?;
        stages.keys.assign(pieces.keys)?;
        let pass = stages.pass(pieces, 0, false);
        signal.set_len(pieces.keys.len() * pass.samples())?;
        pass.overlap_add(pass.forward(view(pieces.mel), &stages.keys, None)?.1, view(signal))
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let (Stages { plan, weights, stfts, most_mels, .. }, trains) = (&self.stages, lanes > 0);
        let Sizes { saved, scratch } = self.stages.sizes([items, frames], trains);
        let saved: usize = saved.iter().map(|(_, bytes)| bytes).sum();
        let scratch: usize = scratch.iter().map(|(_, bytes)| bytes).sum();
        let loss = if plan.layout.is_last { self.objective.bytes(items, frames * plan.transform.hop) } else { 0 };
        let tables = stfts.len() * (4 * plan.transform.n_fft * 48 + 128 * most_mels);
        // The caller's buffers between groups count too, and their gradients.
        let boundaries =
            (usize::from(!plan.layout.is_first) + usize::from(!plan.layout.is_last)) * (1 + usize::from(trains));
        let lane = saved + 4 * boundaries * self.stages.boundary_floats([items, frames]);
        lanes.max(1) * lane + scratch + loss + weights.bytes(trains) + tables
    }
}
