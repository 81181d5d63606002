//! The spectral model on fused CPU kernels, for any shape. Frames lie in the vector lanes from the FFT to the matmuls,
//! so nothing is transposed in between (see [`tiling`]). In bf16 only the matmuls' operands are rounded.

mod block;
mod boundary;
mod features;
mod filter;
mod gradient;
mod griffin_lim;
mod layer;
mod objective;
mod projection;
mod pulses;
mod signal;
mod spectrum;
mod spectrum_error;
mod stage;
mod stages;
#[cfg(test)]
mod tests;
mod tiling;
mod tokens;

use std::sync::Arc;

use anyhow::Result;
use rayon::ThreadPool;

use self::objective::Objective;
use self::stages::{Stages, Tape, Workspace};
use self::tiling::{Scratch, Tables, Tiling};
use super::network::{MicroBatch, Network, Pieces};
use super::plan::{PER_BIN, Plan};
use super::transform::Transform;
use crate::device::Buffer;
use crate::model::{Given, Wanted};
use melwave_kernels::Isa;
use melwave_kernels::Precision;
use melwave_kernels::channel_major::{Matmul, Operands, TOKENS};

struct Fused {
    pool: melwave_kernels::Pool,
    plan: Plan,
    /// One for each recipe.
    tables: Vec<Tables>,
    stages: Stages,
    /// Only in the last group.
    objective: Option<Objective>,
    /// The first is for passes that no backward follows, and then comes one for each lane.
    tapes: Vec<Tape>,
    workspace: Workspace,
    scratch: Vec<Scratch>,
}

pub fn open(plan: &Plan, pool: Arc<ThreadPool>, isa: Isa, precision: Precision) -> Box<dyn Network> {
    let tables = Tables::new(plan, Operands { isa, precision });
    let scratch =
        |_| Scratch { matmul: Matmul::new(tables.operands), fft: Default::default(), buffers: Default::default() };
    Box::new(Fused {
        stages: Stages::new(plan, &tables),
        objective: plan.layout.is_last.then(|| Objective::new(isa, &plan.loss)),
        plan: plan.clone(),
        tapes: vec![Tape::default()],
        workspace: Workspace::default(),
        scratch: (0..pool.current_num_threads()).map(scratch).collect(),
        pool: pool.into(),
        tables: vec![tables],
    })
}

fn tiling<'a>(tables: &'a [Tables], pieces: Pieces) -> Tiling<'a> {
    Tiling { tables: &tables[pieces.recipe], items: pieces.keys.len(), frames: pieces.frames }
}

impl Network for Fused {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        let weights = weights.host();
        self.pool.run(&mut self.scratch, |threads| self.stages.load(threads, &self.tables[0], weights));
        Ok(())
    }

    fn add_recipe(&mut self, transform: Transform) -> Result<()> {
        self.tables.push(Tables::new(&Plan { transform, ..self.plan.clone() }, self.tables[0].operands));
        Ok(())
    }

    fn forward(&mut self, batch: MicroBatch, input: Given, output: &mut Buffer<f32>) -> Result<()> {
        let (tiling, trains) = (tiling(&self.tables, batch.pieces), batch.loss_scale.is_some());
        output.set_len(if self.objective.is_some() { tiling.items } else { boundary::len(tiling) })?;
        let (real, loss_scale, output) = (batch.real.host(), batch.loss_scale, output.host_mut());
        let index = if trains { 1 + batch.lane } else { 0 };
        self.tapes.resize_with(self.tapes.len().max(index + 1), Tape::default);
        let (tape, workspace) = (&mut self.tapes[index], &mut self.workspace);
        self.pool.run(&mut self.scratch, |threads| {
            let hidden = self.stages.forward(threads, tiling, (batch.pieces, input), (tape, trains), workspace);
            let Some(objective) = &mut self.objective else {
                return boundary::export(threads, tiling, hidden, &workspace.signal, output);
            };
            let backward = loss_scale.map(|scale| (scale, &mut tape.signal_grad));
            objective.run(threads, tiling, (&workspace.signal, real), output, backward);
        });
        Ok(())
    }

    fn backward(&mut self, batch: MicroBatch, later: Given, mut earlier: Wanted, flat: &mut Buffer<f32>) -> Result<()> {
        let tiling = tiling(&self.tables, batch.pieces);
        if let Some(earlier) = &mut earlier {
            earlier.set_len(boundary::len(tiling))?;
        }
        let (later, earlier) = (later.map(Buffer::host), earlier.map(Buffer::host_mut));
        let (tape, workspace, gradient) = (&mut self.tapes[1 + batch.lane], &mut self.workspace, flat.host_mut());
        self.pool.run(&mut self.scratch, |threads| {
            if let Some(later) = later {
                boundary::import(threads, tiling, later, &mut workspace.hidden_grads, &mut tape.signal_grad);
            } else {
                threads.each(tiling.cut_units(&mut workspace.hidden_grads), |_, unit| unit.fill(0.0));
            }
            self.stages.backward(threads, tiling, tape, workspace, gradient);
            if let Some(earlier) = earlier {
                boundary::export(threads, tiling, &workspace.hidden_grads, &tape.signal_grad, earlier);
            }
        });
        Ok(())
    }

    fn speak(&mut self, pieces: Pieces, signal: &mut Buffer<f32>) -> Result<()> {
        let tiling = tiling(&self.tables, pieces);
        signal.set_len(tiling.items * tiling.samples())?;
        let signal = signal.host_mut();
        self.pool.run(&mut self.scratch, |threads| {
            self.stages.forward(threads, tiling, (pieces, None), (&mut self.tapes[0], false), &mut self.workspace);
            self.workspace.signal.export(threads, tiling, signal);
        });
        Ok(())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let (tables, tiling) = (&self.tables[0], Tiling { tables: &self.tables[0], items, frames });
        let mels = self.tables.iter().map(|tables| tables.transform.mel_bands.len()).fold(0, usize::max);
        let (tiles, hidden, samples) = (tiling.tile_count(), tiling.hidden_len(), tiling.samples());
        let (per_bin, signal) = (tiles * tables.tile_len(1), tiles * tables.analysis.span());
        let conditioning = tiles * mels * tables.lanes + per_bin;
        let forward = conditioning + 2 * hidden + 4 * per_bin + 2 * signal;
        let tape = conditioning + (self.stages.steps() + 1) * hidden + self.stages.len() * 4 * per_bin + signal;
        let units = tiles * tables.groups.len();
        let parts = units.div_ceil(gradient::units_per_part(units)) * self.stages.part_len();
        let backward = 2 * hidden + 2 * PER_BIN * per_bin + parts;
        // Two signals, and five gradients whose strips overlap by less than half.
        let padded = samples + self.objective.as_ref().map_or(0, Objective::padding);
        let objective = usize::from(self.objective.is_some()) * 10 * items * padded;
        // The pulses of one item, and the matmuls' operands and the spectra of one tile.
        let scratch = 11 * samples + 16 * (tables.width + 128) * TOKENS + 24 * tables.tile_len(1);
        let constant = 4 * self.plan.weights + hidden / tiles + 16 * self.tables.len() * tables.tile_len(1);
        let training = if lanes > 0 { lanes * tape + backward } else { 0 };
        // The caller's buffers between groups: one for each lane, and one for the gradient.
        let neighbours = usize::from(!self.stages.is_first()) + usize::from(self.objective.is_none());
        let between = neighbours * (lanes + 1) * boundary::len(tiling);
        size_of::<f32>() * (constant + self.scratch.len() * scratch + forward + objective + training + between)
    }
}
