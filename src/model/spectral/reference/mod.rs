//! The model in candle's tensor operations and autograd, in f32: slow, short, and what the kernels are held to.
//!
//! Going forward keeps only what enters each stage. Going back computes one stage again at a time, since a graph of
//! them all would take gigabytes, and candle walks it recursively.

mod fourier;
mod objective;
mod spectra;
mod stage;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::{Context, Result};
use candle_core::{Tensor, Var};

use self::objective::Objective;
use self::spectra::Spectra;
use self::stage::{Stage, State};
use super::network::{MicroBatch, Network, Pieces};
use super::plan::{BANDS, Plan};
use super::transform::Transform;
use crate::device::{Buffer, Device};
use crate::kernels::flat;
use crate::model::{Given, Wanted};

pub struct Reference {
    plan: Plan,
    device: Device,
    /// One for each recipe.
    spectra: Vec<Spectra>,
    /// Made when first needed, as speaking does without its large matrices.
    objective: Option<Objective>,
    weights: Tensor,
    lanes: HashMap<usize, Recording>,
}

struct Recording {
    mel: Tensor,
    envelope: Tensor,
    /// What entered each stage.
    inputs: Vec<State>,
    output: State,
}

impl Reference {
    pub fn new(plan: &Plan, device: &Device) -> Result<Self> {
        let weights = device.zeros::<f32>(plan.weights)?.to_tensor()?;
        let spectra = vec![Spectra::new(&plan.transform, weights.device())?];
        Ok(Self {
            plan: plan.clone(),
            device: device.clone(),
            spectra,
            objective: None,
            weights,
            lanes: HashMap::new(),
        })
    }

    fn stage_weights(&self, index: usize) -> Result<Tensor> {
        let range = &self.plan.stages[index].range;
        Ok(self.weights.narrow(0, range.start, range.len())?)
    }

    fn stage<'a>(&'a self, index: usize, pieces: Pieces, weights: &'a Tensor) -> Stage<'a> {
        Stage { plan: &self.plan, spectra: &self.spectra[pieces.recipe], offsets: &self.plan.stages[index], weights }
    }

    fn record(&self, pieces: Pieces, input: Given, keeps_inputs: bool) -> Result<Recording> {
        let (items, frames, width) = (pieces.keys.len(), pieces.frames, self.plan.width);
        let spectra = &self.spectra[pieces.recipe];
        let mel = spectra.linear(&pieces.mel.to_tensor()?.reshape((items, frames, ()))?)?;
        let envelope = spectra.envelope(&mel)?;
        let mut output = match self.plan.band {
            Some(band) => {
                let tokens = self.weights.narrow(0, band, BANDS * width)?.reshape((BANDS, width))?;
                let signal = spectra.griffin_lim(&mel, &envelope, pieces.keys, self.plan.rounds)?;
                [tokens.broadcast_left((items, frames))?, signal]
            }
            None => self.unpack(pieces, input.context("a later group of stages without its input")?)?,
        };
        let mut inputs = Vec::new();
        for index in 0..self.plan.stages.len() {
            inputs.extend(keeps_inputs.then(|| output.clone()));
            output = self.stage(index, pieces, &self.stage_weights(index)?).forward(&output, &mel, &envelope)?;
        }
        Ok(Recording { mel, envelope, inputs, output })
    }

    fn loss(&mut self, made: &Tensor, real: &Buffer<f32>) -> Result<Tensor> {
        let objective = match &mut self.objective {
            Some(objective) => objective,
            none => none.insert(Objective::new(&self.plan.loss, made.device())?),
        };
        Ok(objective.of(made, &real.to_tensor()?.reshape(made.shape())?)?)
    }

    fn unpack(&self, pieces: Pieces, buffer: &Buffer<f32>) -> Result<State> {
        let (flat, items) = (buffer.to_tensor()?, pieces.keys.len());
        let tokens = items * pieces.frames * BANDS * self.plan.width;
        let hidden = flat.narrow(0, 0, tokens)?.reshape((items, pieces.frames, BANDS, ()))?;
        Ok([hidden, flat.narrow(0, tokens, buffer.len() - tokens)?.reshape((items, ()))?])
    }

    fn pack(&self, parts: &[Tensor]) -> Result<Buffer<f32>> {
        let flat = parts.iter().map(Tensor::flatten_all).collect::<candle_core::Result<Vec<_>>>()?;
        Buffer::from_tensor(&self.device, &Tensor::cat(&flat, 0)?)
    }
}

/// The gradient of the scalar that `objective` makes of these tensors, with respect to each.
fn gradients<const N: usize>(
    tensors: [&Tensor; N],
    objective: impl FnOnce(&[Tensor]) -> Result<Tensor>,
) -> Result<[Tensor; N]> {
    let leaves = tensors.iter().map(|tensor| Ok(Var::from_tensor(tensor)?.into_inner())).collect::<Result<Vec<_>>>()?;
    let store = objective(&leaves)?.backward()?;
    let found: Vec<Tensor> = leaves.iter().filter_map(|leaf| store.get(leaf)).map(Tensor::detach).collect();
    found.try_into().ok().context("the objective does not depend on all its inputs")
}

impl Network for Reference {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.weights = weights.to_tensor()?;
        Ok(())
    }

    fn add_recipe(&mut self, transform: Transform) -> Result<()> {
        self.spectra.push(Spectra::new(&transform, self.weights.device())?);
        Ok(())
    }

    fn forward(&mut self, batch: MicroBatch, input: Given, output: &mut Buffer<f32>) -> Result<()> {
        let recording = self.record(batch.pieces, input, batch.loss_scale.is_some())?;
        *output = if self.plan.layout.is_last {
            let loss = self.loss(&recording.output[1], batch.real)?;
            self.pack(&[loss])?
        } else {
            self.pack(&recording.output)?
        };
        if batch.loss_scale.is_some() {
            self.lanes.insert(batch.lane, recording);
        }
        Ok(())
    }

    fn backward(&mut self, batch: MicroBatch, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let recorded = self.lanes.remove(&batch.lane).zip(batch.loss_scale);
        let (Recording { mel, envelope, inputs, output }, scale) =
            recorded.context("a backward pass without its forward")?;
        let mut incoming = match later {
            Some(buffer) => self.unpack(batch.pieces, buffer)?,
            None => {
                let total = |made: &[Tensor]| Ok((self.loss(&made[0], batch.real)?.sum_all()? * f64::from(scale))?);
                let [to_signal] = gradients([&output[1]], total)?;
                [output[0].zeros_like()?, to_signal]
            }
        };
        let mut parts = Vec::new();
        for (index, [hidden, signal]) in inputs.iter().enumerate().rev() {
            let [to_hidden, to_signal, to_weights] =
                gradients([hidden, signal, &self.stage_weights(index)?], |leaves| {
                    let input = [leaves[0].clone(), leaves[1].clone()];
                    let [hidden, signal] =
                        self.stage(index, batch.pieces, &leaves[2]).forward(&input, &mel, &envelope)?;
                    Ok(((hidden * &incoming[0])?.sum_all()? + (signal * &incoming[1])?.sum_all()?)?)
                })?;
            incoming = [to_hidden, to_signal];
            parts.push(to_weights);
        }
        match earlier {
            Some(buffer) => *buffer = self.pack(&incoming)?,
            None => parts.push(incoming[0].sum(1)?.sum(0)?),
        }
        parts.reverse();
        flat::add(gradient, &self.pack(&parts)?)
    }

    fn speak(&mut self, pieces: Pieces, signal: &mut Buffer<f32>) -> Result<()> {
        *signal = Buffer::from_tensor(&self.device, &self.record(pieces, None, false)?.output[1])?;
        Ok(())
    }

    /// Counts of the tensors in one stage's graph and in the loss's, and as many again for their gradients.
    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let Plan { width, stages, transform, weights, .. } = &self.plan;
        let (tokens, n_fft) = (BANDS * width, transform.n_fft);
        let stage = stages[0].blocks.len() * 160 * tokens + 200 * n_fft;
        let graph =
            if lanes == 0 { 24 * tokens + 40 * n_fft + 60 * transform.hop } else { stage.max(900 * transform.hop) };
        let kept = lanes * (stages.len() + 2) * (tokens + n_fft);
        4 * (items * frames * (graph + kept) + (20 + 4 * self.spectra.len()) * n_fft * n_fft + 4 * weights)
    }
}
