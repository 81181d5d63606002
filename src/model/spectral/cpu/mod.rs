//! The spectral network on fused CPU kernels: the core's forward pass, and the backward pass that goes with it.

mod backward;
mod bins;
mod boundary;
#[cfg(test)]
mod tests;
mod tokens;

use anyhow::{Context, Result};
use melwave_core::spectral::constants::{MARGIN, PER_BIN};
use melwave_core::spectral::cpu::tiling::{Scratch, Tables, Tiling};
use melwave_core::spectral::cpu::{Stages, Tape, Workspace};
use melwave_core::spectral::{Pieces, Plan};
use melwave_kernels::channel_major::{Operands, TOKENS};
use melwave_kernels::{Floats, Pool};

use self::backward::{Backward, Grads};
use super::frames_of;
use super::gradient::{self, Gradient};
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Network, Pass, Wanted};

pub struct CpuNetwork {
    pool: Pool,
    plan: Plan,
    /// One for each recipe.
    tables: Vec<Tables>,
    stages: Stages,
    /// The first is for passes that no backward follows, and then comes one for each lane.
    tapes: Vec<Tape>,
    workspace: Workspace,
    grads: Grads,
    gradient_parts: Floats,
    scratch: Vec<Scratch>,
}

impl CpuNetwork {
    pub fn new(plan: &Plan, pool: Pool, operands: Operands) -> Self {
        Self {
            plan: plan.clone(),
            tables: vec![Tables::new(plan, plan.transform.clone(), operands)],
            stages: Stages::new(plan),
            tapes: vec![Tape::new(plan, false)],
            workspace: Workspace::default(),
            grads: Grads::default(),
            gradient_parts: Floats::default(),
            scratch: Scratch::for_pool(&pool, operands),
            pool,
        }
    }
}

fn tiling<'a>(tables: &'a [Tables], pass: Pass) -> Tiling<'a> {
    Tiling { tables: &tables[pass.features.recipe], items: pass.features.keys.len(), frames: frames_of(pass) }
}

impl Network for CpuNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        let weights = weights.host();
        self.pool.run(&mut self.scratch, |threads| self.stages.load(threads, &self.tables[0], weights));
        Ok(())
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.tables.push(Tables::new(&self.plan, self.plan.transform_of(recipe), self.tables[0].operands));
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let tiling = tiling(&self.tables, pass);
        let is_last = self.plan.layout.is_last;
        output.set_len(if is_last { tiling.items * tiling.samples() } else { boundary::len(tiling) })?;
        let input = input.map(Buffer::host);
        let output = output.host_mut();
        let pieces =
            Pieces { mel: pass.features.mel.host(), keys: &pass.features.keys, frames: tiling.frames, pitch: None };
        let index = if pass.training.is_some() { 1 + pass.lane } else { 0 };
        self.tapes.resize_with(self.tapes.len().max(index + 1), || Tape::new(&self.plan, true));
        let tape = &mut self.tapes[index];
        let workspace = &mut self.workspace;
        self.pool.run(&mut self.scratch, |threads| {
            if let Some(input) = input {
                boundary::import(threads, tiling, input, &mut tape.hidden[0], &mut workspace.signal);
            }
            let hidden = self.stages.forward(threads, tiling, pieces, tape, workspace);
            if is_last {
                workspace.signal.export(threads, tiling, output);
            } else {
                boundary::export(threads, tiling, hidden, &workspace.signal, output);
            }
        });
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let tiling = tiling(&self.tables, pass);
        if let Some(earlier) = &mut earlier {
            earlier.set_len(boundary::len(tiling))?;
        }
        let later = later.context("a backward pass without its output's gradient")?.host();
        let earlier = earlier.map(Buffer::host_mut);
        let gradient = Gradient { isa: tiling.tables.isa, flat: gradient.host_mut(), parts: &mut self.gradient_parts };
        let grads = &mut self.grads;
        self.pool.run(&mut self.scratch, |threads| {
            if self.plan.layout.is_last {
                grads.signal.import(tiling, later);
                threads.each(tiling.cut_units(&mut grads.hidden), |_, unit| unit.fill(0.0));
            } else {
                boundary::import(threads, tiling, later, &mut grads.hidden, &mut grads.signal);
            }
            let mut backward =
                Backward { threads, tiling, grads, spectrum_grads: &mut self.workspace.spectrum, gradient };
            backward.run(&self.plan, &self.stages, &self.tapes[1 + pass.lane]);
            if let Some(earlier) = earlier {
                boundary::export(threads, tiling, &grads.hidden, &grads.signal, earlier);
            }
        });
        Ok(())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let tables = &self.tables[0];
        let tiling = Tiling { tables, items, frames: frames + 2 * MARGIN };
        let mels = self.tables.iter().map(|tables| tables.transform.mel_bands.len()).fold(0, usize::max);
        let tiles = tiling.tile_count();
        let hidden = tiling.hidden_len();
        let per_bin = tiles * tables.tile_len(1);
        let signal = tiles * tables.analysis.span();
        let conditioning = tiles * mels * tables.lanes + per_bin;
        let forward = conditioning + 2 * hidden + 4 * per_bin + 2 * signal;

        let tape = conditioning + self.tapes[0].hidden.len() * hidden + self.plan.stages.len() * 4 * per_bin;
        let units = tiles * tables.groups.len();
        let part_len = backward::part_len(tables.operands, &self.stages.stages[0]);
        let parts = units.div_ceil(gradient::units_per_part(units)) * part_len;
        let backward = 2 * hidden + 2 * PER_BIN * per_bin + signal + parts;
        let training = if lanes > 0 { lanes * tape + backward } else { 0 };

        // The matmuls' operands and the spectra of one tile.
        let scratch = 16 * (tables.width + 128) * TOKENS + 8 * tables.tile_len(1);
        let constant = 4 * self.plan.layout.len() + hidden / tiles + 16 * self.tables.len() * tables.tile_len(1);
        // The caller's buffers between groups: one for each lane, and one for the gradient.
        let neighbours = usize::from(!self.plan.layout.is_first) + usize::from(!self.plan.layout.is_last);
        let between = neighbours * (lanes + 1) * boundary::len(tiling);
        size_of::<f32>() * (constant + self.scratch.len() * scratch + forward + training + between)
    }
}
