//! The readable forward pass on candle and its autograd, in f32: slow, short, and what the kernels are held to.
//!
//! Going forward keeps only what enters each stage. Going back computes one stage again at a time, since a graph of
//! them all would take gigabytes, and candle walks it recursively.

use std::collections::HashMap;
use std::f64::consts::TAU;

use anyhow::{Context, Result};
use melwave_core::spectral::constants::{BANDS, MARGIN, PHASE_STEPS};
use melwave_core::spectral::{Plan, first_phase};

use super::forward::{Activations, Conditioning, Forward, Spectra};
use super::frames_of;
use crate::config::MelConfig;
use crate::device::{Buffer, Device};
use crate::kernels::flat;
use crate::model::autograd::gradients;
use crate::model::tensor::{Candle, Complex, Tensor};
use crate::model::{CarriedState, Given, Network, Pass, Wanted};

pub struct ReferenceNetwork {
    plan: Plan,
    device: Device,
    /// One for each recipe.
    spectra: Vec<Spectra<Candle>>,
    weights: Tensor<Candle>,
    lanes: HashMap<usize, Kept>,
}

/// For a backward pass.
struct Kept {
    given: Conditioning<Candle>,
    /// What entered each stage.
    inputs: Vec<Activations<Candle>>,
}

/// The tensor at an offset in `flat`, which holds the weights `within`.
fn weight_in(flat: &Tensor<Candle>, within: std::ops::Range<usize>) -> impl Fn(usize, &[usize]) -> Tensor<Candle> {
    move |offset, shape| {
        let end = offset + shape.iter().product::<usize>();
        let shape: Vec<i64> = shape.iter().map(|&length| length as i64).collect();
        flat.trim(0, [offset - within.start, within.end - end]).reshape(&shape)
    }
}

impl ReferenceNetwork {
    pub fn new(plan: &Plan, device: &Device) -> Result<Self> {
        let weights = device.zeros::<f32>(plan.layout.len())?.to_tensor()?.into();
        let spectra = vec![Spectra::new(&weights, plan.transform.clone())];
        Ok(Self { plan: plan.clone(), device: device.clone(), spectra, weights, lanes: HashMap::new() })
    }

    fn first_phases(&self, keys: &[u32], frames: usize) -> Complex<Candle> {
        let bins = self.plan.transform.bins.len();
        let part = |wave: fn(f64) -> f64| {
            let value = |at: usize| {
                let phase = first_phase(keys[at / frames / bins], (at % frames) as u32, (at / frames % bins) as u32);
                wave(f64::from(phase) * TAU / f64::from(PHASE_STEPS)) as f32
            };
            let values: Vec<f32> = (0..keys.len() * bins * frames).map(value).collect();
            self.weights.constant(&[keys.len(), 1, bins, frames], &values)
        };
        Complex { re: part(f64::cos), im: part(f64::sin) }
    }

    /// From a buffer between two groups. Without tokens in it, they are zeros.
    fn unpack(&self, pass: Pass, buffer: &Buffer<f32>) -> Result<Activations<Candle>> {
        let items = pass.features.keys.len();
        let samples = self.plan.transform.samples(frames_of(pass));
        let tokens = items * frames_of(pass) * BANDS * self.plan.config.width;
        let flat = Tensor::from(buffer.to_tensor()?).pad(0, [tokens + items * samples - buffer.len(), 0]);
        let shape = [items, frames_of(pass), BANDS, self.plan.config.width].map(|length| length as i64);
        let signal = flat.trim(0, [tokens, 0]).reshape(&[items as i64, 1, 1, -1]);
        Ok(Activations {
            hidden: flat.trim(0, [0, items * samples]).reshape(&shape).permute(&[0, 3, 2, 1]),
            signal: self.spectra[0].analysis.framing.to_columns(&signal, samples),
        })
    }

    fn pack(&self, activations: &Activations<Candle>, with_tokens: bool) -> Result<Buffer<f32>> {
        let tokens = with_tokens.then(|| activations.hidden.permute(&[0, 3, 2, 1]));
        let signal = self.spectra[0].analysis.framing.to_samples(&activations.signal);
        self.end_to_end(tokens.into_iter().chain([signal]))
    }

    fn end_to_end(&self, parts: impl Iterator<Item = Tensor<Candle>>) -> Result<Buffer<f32>> {
        let flat: Vec<_> = parts.map(|part| part.reshape(&[-1])).collect();
        Buffer::from_tensor(&self.device, &Tensor::concat(&flat, 0).result()?)
    }
}

impl Network for ReferenceNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.weights = weights.to_tensor()?.into();
        Ok(())
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.spectra.push(Spectra::new(&self.weights, self.plan.transform_of(recipe)));
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let keys = &pass.features.keys;
        let spectra = &self.spectra[pass.features.recipe];
        let mel = pass.features.mel.to_tensor()?.reshape((keys.len(), 1, frames_of(pass), ()))?;
        let given = spectra.condition(&Tensor::from(mel).permute(&[0, 1, 3, 2]));
        let mut inputs = Vec::new();
        {
            let weight = &weight_in(&self.weights, 0..self.plan.layout.len());
            let forward = Forward { plan: &self.plan, spectra, given: &given, weight };
            let mut activations = match input {
                Some(input) => self.unpack(pass, input)?,
                None => forward.start(&self.first_phases(keys, frames_of(pass))),
            };
            for stage in &self.plan.stages {
                inputs.extend(pass.training.map(|_| activations.clone()));
                activations = forward.stage(stage, &activations);
            }
            *output = self.pack(&activations, !self.plan.layout.is_last)?;
        }
        if pass.training.is_some() {
            self.lanes.insert(pass.lane, Kept { given, inputs });
        }
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let kept = self.lanes.remove(&pass.lane).context("a backward pass without its forward")?;
        let spectra = &self.spectra[pass.features.recipe];
        let mut incoming = self.unpack(pass, later.context("a backward pass without its output's gradient")?)?;
        let mut parts = Vec::new();
        for (stage, input) in self.plan.stages.iter().zip(&kept.inputs).rev() {
            let own = self.weights.trim(0, [stage.range.start, self.plan.layout.len() - stage.range.end]);
            let [hidden, signal, weights] =
                gradients([&input.hidden, &input.signal, &own], |[hidden, signal, own]| {
                    let weight = &weight_in(&own, stage.range.clone());
                    let forward = Forward { plan: &self.plan, spectra, given: &kept.given, weight };
                    let output = forward.stage(stage, &Activations { hidden, signal });
                    vec![output.hidden * &incoming.hidden, output.signal * &incoming.signal]
                })?;
            incoming = Activations { hidden, signal };
            parts.push(weights);
        }
        match earlier {
            Some(buffer) => *buffer = self.pack(&incoming, true)?,
            None => parts.push(incoming.hidden.permute(&[0, 3, 2, 1])),
        }
        flat::add(gradient, &self.end_to_end(parts.into_iter().rev())?)
    }

    /// Counts of the tensors in one stage's graph, and as many again for their gradients.
    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let Plan { config, stages, transform, layout, .. } = &self.plan;
        let tokens = BANDS * config.width;
        let n_fft = transform.n_fft;
        let graph =
            if lanes == 0 { 24 * tokens + 40 * n_fft } else { (55 + 85 * config.blocks) * tokens + 135 * n_fft };
        let kept = lanes * (stages.len() + 2) * (tokens + n_fft);
        let tables = (2 + self.spectra.len()) * n_fft * n_fft;
        size_of::<f32>() * (items * (frames + 2 * MARGIN) * (graph + kept) + tables + 4 * layout.len())
    }
}
