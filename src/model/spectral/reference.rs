//! The readable forward pass on candle and its autograd, in f32: slow, short, and what the kernels are held to.
//!
//! Going forward keeps only what enters each stage. Going back computes one stage again at a time, since a graph of
//! them all would take gigabytes, and candle walks it recursively.

use std::collections::HashMap;
use std::f64::consts::TAU;

use anyhow::{Context, Result};
use melwave_core::spectral::constants::{MARGIN, PHASE_STEPS, TURN_STEPS};
use melwave_core::spectral::pitched::{first_turn, next_turn, steps_per_hertz};
use melwave_core::spectral::{Plan, first_phase};

use super::forward::{Activations, Conditioning, Forward, Spectra, Track};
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
        let spectra = vec![Spectra::new(&weights, plan, &plan.recipe)];
        Ok(Self { plan: plan.clone(), device: device.clone(), spectra, weights, lanes: HashMap::new() })
    }

    fn first_phases(&self, pass: Pass) -> Complex<Candle> {
        let keys = &pass.features.keys;
        let frames = frames_of(pass);
        let bins = self.spectra[pass.features.recipe].transform.bins.len();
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

    /// The turns are whole numbers, summed on the host.
    fn track(&self, pass: Pass, found: Tensor<Candle>) -> Track<Candle> {
        let given = pass.features.pitch.as_ref();
        // An error lives on in the tensor.
        let Ok(mut hertz) = found.result().and_then(|found| Ok(found.flatten_all()?.to_vec1::<f32>()?)) else {
            return Track { hertz: found.clone(), turn: found, is_given: None };
        };
        for others in given.into_iter().flat_map(|given| [&given.found, &given.hertz]) {
            hertz.iter_mut().zip(others).filter(|(_, other)| **other > 0.0).for_each(|(own, other)| *own = *other);
        }
        let spectra = &self.spectra[pass.features.recipe];
        let per_hertz = steps_per_hertz(spectra.transform.hop, spectra.rate);
        let mut turns = Vec::new();
        for (item, hertz) in hertz.chunks(frames_of(pass)).enumerate() {
            let mut turn = given.map_or(first_turn(pass.features.keys[item]), |given| given.turns[item]);
            for (frame, &now) in hertz.iter().enumerate() {
                turn = next_turn(turn, hertz[frame.saturating_sub(1)], now, per_hertz);
                turns.push(turn as f32 / TURN_STEPS as f32);
            }
        }
        let shape = [pass.features.keys.len(), 1, 1, frames_of(pass)];
        Track {
            hertz: found.constant(&shape, &hertz),
            turn: found.constant(&shape, &turns),
            is_given: given.map(|given| found.constant(&shape, &given.hertz).is_positive()),
        }
    }

    /// From a buffer between two groups.
    fn unpack(&self, pass: Pass, buffer: &Buffer<f32>) -> Result<Activations<Candle>> {
        let spectra = &self.spectra[pass.features.recipe];
        let framing = spectra.analysis.framing;
        let shape = [pass.features.keys.len(), frames_of(pass), spectra.bands(), self.plan.config.width];
        let tokens: usize = shape.iter().product();
        let shape = shape.map(|length| length as i64);
        let flat = Tensor::from(buffer.to_tensor()?);
        let samples = flat.trim(0, [tokens, 0]);
        let signal = match spectra.source {
            Some(_) => {
                samples.reshape(&[shape[0], 1, shape[1], -1]).permute(&[0, 1, 3, 2]).pad(2, [0, framing.beyond()])
            }
            None => {
                framing.to_columns(&samples.reshape(&[shape[0], 1, 1, -1]), spectra.transform.samples(frames_of(pass)))
            }
        };
        Ok(Activations {
            hidden: flat.trim(0, [0, buffer.len() - tokens]).reshape(&shape).permute(&[0, 3, 2, 1]),
            signal,
        })
    }

    fn pack(
        &self,
        spectra: &Spectra<Candle>,
        Activations { hidden, signal }: &Activations<Candle>,
    ) -> Result<Buffer<f32>> {
        let framing = spectra.analysis.framing;
        let samples = match spectra.source {
            Some(_) => signal.trim(2, [0, framing.beyond()]).permute(&[0, 1, 3, 2]),
            None => framing.to_samples(signal),
        };
        self.end_to_end([hidden.permute(&[0, 3, 2, 1]), samples])
    }

    fn end_to_end(&self, parts: impl IntoIterator<Item = Tensor<Candle>>) -> Result<Buffer<f32>> {
        let flat: Vec<_> = parts.into_iter().map(|part| part.reshape(&[-1])).collect();
        Buffer::from_tensor(&self.device, &Tensor::concat(&flat, 0).result()?)
    }
}

impl Network for ReferenceNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.weights = weights.to_tensor()?.into();
        Ok(())
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.spectra.push(Spectra::new(&self.weights, &self.plan, recipe));
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let keys = &pass.features.keys;
        let spectra = &self.spectra[pass.features.recipe];
        let mel = pass.features.mel.to_tensor()?.reshape((keys.len(), 1, frames_of(pass), ()))?;
        let given = spectra.condition(&Tensor::from(mel).permute(&[0, 1, 3, 2]), self.first_phases(pass), |found| {
            self.track(pass, found)
        });
        let mut inputs = Vec::new();
        {
            let weight = &weight_in(&self.weights, 0..self.plan.layout.len());
            let forward = Forward { plan: &self.plan, spectra, given: &given, weight };
            let mut activations = match input {
                Some(input) => self.unpack(pass, input)?,
                None => forward.start(),
            };
            for stage in &self.plan.stages {
                inputs.extend(pass.training.map(|_| activations.clone()));
                activations = forward.stage(stage, &activations);
            }
            *output = match self.plan.layout.is_last {
                true => self.end_to_end([spectra.finish(&activations.signal)])?,
                false => self.pack(spectra, &activations)?,
            };
        }
        if pass.training.is_some() {
            self.lanes.insert(pass.lane, Kept { given, inputs });
        }
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let kept = self.lanes.remove(&pass.lane).context("a backward pass without its forward")?;
        let spectra = &self.spectra[pass.features.recipe];
        let later = later.context("a backward pass without its output's gradient")?;
        let mut incoming = match self.plan.layout.is_last {
            true => {
                let of_signal = Tensor::from(later.to_tensor()?).reshape(&[pass.features.keys.len() as i64, 1, 1, -1]);
                // Finishing is linear, so any input gives its gradient.
                let [signal] = gradients([&kept.inputs[0].signal], |[any]| vec![spectra.finish(&any) * of_signal])?;
                Activations { hidden: signal.constant(&[1], &[0.0]), signal }
            }
            false => self.unpack(pass, later)?,
        };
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
            Some(buffer) => *buffer = self.pack(spectra, &incoming)?,
            None => {
                let first = 0..self.plan.stages[0].range.start;
                let own = self.weights.trim(0, [0, self.plan.layout.len() - first.end]);
                parts.extend(gradients([&own], |[own]| {
                    let weight = &weight_in(&own, first);
                    let forward = Forward { plan: &self.plan, spectra, given: &kept.given, weight };
                    vec![forward.first_tokens() * &incoming.hidden]
                })?);
            }
        }
        flat::add(gradient, &self.end_to_end(parts.into_iter().rev())?)
    }

    /// Counts of the tensors in one stage's graph, and as many again for their gradients.
    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let Plan { config, stages, layout, .. } = &self.plan;
        let tokens = config.width * self.spectra.iter().map(Spectra::bands).fold(0, usize::max);
        let n_fft = self.spectra.iter().map(|spectra| spectra.transform.n_fft).fold(0, usize::max);
        let graph =
            if lanes == 0 { 24 * tokens + 40 * n_fft } else { (55 + 85 * config.blocks) * tokens + 135 * n_fft };
        let kept = lanes * (stages.len() + 2) * (tokens + n_fft);
        let tables = self.spectra.len() * 1024 * n_fft;
        size_of::<f32>() * (items * (frames + 2 * MARGIN) * (graph + kept) + tables + 4 * layout.len())
    }
}
