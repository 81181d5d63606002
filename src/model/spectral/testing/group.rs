//! Drives one network with values from the host.

use anyhow::Result;
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::{MARGIN, TURN_STEPS};
use melwave_core::spectral::pitched::GivenPitch;
use melwave_core::testing::{unpadded_mel, voiced};
use melwave_kernels::random::Random;

use crate::config::MelConfig;
use crate::device::{Buffer, Device};
use crate::features::Item;
use crate::model::testing::{GUARD, relative_error, stale};
use crate::model::{Features, Network, Pass, Training};

/// One micro-batch.
pub struct Example {
    pub keys: Vec<u32>,
    /// In each item, margins included.
    pub frames: usize,
    pub mel: Vec<f32>,
    pub recipe: usize,
    pub real: Vec<f32>,
    pub pitch: Option<GivenPitch>,
    /// What the previous group gave.
    pub input: Option<Vec<f32>>,
}

impl Example {
    /// With so many `frames` between the margins.
    pub fn new(recipe: &MelConfig, items: usize, frames: usize, seed: u64) -> Self {
        let mut random = Random::new("example", &[seed]);
        let frames = frames + 2 * MARGIN;
        let samples = (frames - 1) * recipe.hop + recipe.n_fft;
        let real: Vec<f32> = (0..items).flat_map(|_| voiced(samples, &mut random)).collect();
        // The first key wraps around within its item.
        let keys = (0..items).map(|item| if item == 0 { u32::MAX - 2 } else { random.bits() as u32 }).collect();
        let mel = real.chunks(samples).flat_map(|item| unpadded_mel(recipe, item)).collect();
        Self { keys, frames, mel, recipe: 0, real, pitch: None, input: None }
    }

    /// It glides, and jumps once in each item.
    pub fn with_pitch(self) -> Self {
        let hertz = |at: usize| (180.0 + 40.0 * (at as f32 / 5.0).sin()) * if at % self.frames < 6 { 1.0 } else { 0.6 };
        let hertz = (0..self.keys.len() * self.frames).map(hertz).collect();
        let turns = self.keys.iter().map(|key| key % TURN_STEPS).collect();
        Self { pitch: Some(GivenPitch { hertz, found: Vec::new(), turns }), ..self }
    }

    pub fn loss_scale(&self) -> f32 {
        0.7 / self.real.len() as f32
    }

    /// The floats before the signal, in a buffer between two groups.
    pub fn tokens(&self, plan: &Plan) -> usize {
        let bands: usize = plan.octaves_of(plan.recipe.n_fft).iter().map(|octave| octave.bands).sum();
        self.keys.len() * self.frames * bands * plan.config.width
    }
}

pub struct Group {
    network: Box<dyn Network>,
    plan: Plan,
    device: Device,
}

#[derive(PartialEq)]
pub struct Outcome {
    /// One for each micro-batch; the first group has no input gradients.
    pub outputs: Vec<Vec<f32>>,
    pub input_gradients: Vec<Vec<f32>>,
    pub gradient: Vec<f32>,
}

struct Uploaded<'a> {
    example: &'a Example,
    features: Features,
    input: Option<Buffer<f32>>,
}

impl Uploaded<'_> {
    fn pass(&self, lane: usize, trains: bool) -> Pass<'_> {
        let training = trains.then(|| Training { loss_scale: self.example.loss_scale(), seed: 0, step: 0 });
        Pass { features: &self.features, lane, training }
    }
}

impl Group {
    pub fn new(network: Box<dyn Network>, plan: &Plan, device: &Device) -> Self {
        Self { network, plan: plan.clone(), device: device.clone() }
    }

    pub fn load_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.network.load_weights(&self.device.upload(weights)?)
    }

    /// A forward pass that no backward follows.
    pub fn speak(&mut self, example: &Example) -> Result<Vec<f32>> {
        self.forward(&self.upload(example)?, 0, false)
    }

    /// All forward passes, each in its own lane, and then all backward passes, from random gradients.
    pub fn train(&mut self, examples: &[&Example]) -> Result<Outcome> {
        let uploads = examples.iter().map(|example| self.upload(example)).collect::<Result<Vec<_>>>()?;
        let outputs = uploads.iter().enumerate().map(|(lane, own)| self.forward(own, lane, true));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let weights = self.plan.layout.len();
        let mut gradient = self.device.upload(&[&vec![0.0; weights][..], &GUARD].concat())?;
        let mut input_gradients = Vec::new();
        for (lane, own) in uploads.iter().enumerate() {
            // The signal is smaller than the tokens, and would otherwise hardly count.
            let tokens = if self.plan.layout.is_last { 0 } else { own.example.tokens(&self.plan) };
            let mut random = Random::new("output gradient", &[]);
            let noise = (0..outputs[lane].len()).map(|at| random.within(if at < tokens { 0.001 } else { 0.1 }));
            let later = self.device.upload(&noise.collect::<Vec<_>>())?;
            let mut earlier = (!self.plan.layout.is_first).then(|| stale(&self.device)).transpose()?;
            self.network.backward(own.pass(lane, true), Some(&later), earlier.as_mut(), &mut gradient)?;
            input_gradients.extend(earlier.map(|buffer| buffer.to_vec()).transpose()?);
        }
        let mut gradient = gradient.to_vec()?;
        assert_eq!(gradient.split_off(weights), GUARD, "the network wrote past its gradient");
        Ok(Outcome { outputs, input_gradients, gradient })
    }

    pub fn check_lanes(&mut self, one: &Example, other: &Example) -> Result<()> {
        let first = self.train(&[one])?;
        let second = self.train(&[other])?;
        assert!(self.train(&[one])? == first, "a second run of the same micro-batch gave other bits");
        let both = self.train(&[one, other])?;
        assert!(both.outputs == [first.outputs, second.outputs].concat(), "the lane changes the output");
        let apart = [first.input_gradients, second.input_gradients].concat();
        assert!(both.input_gradients == apart, "the lane changes the input's gradient");
        let sum: Vec<f32> = first.gradient.iter().zip(&second.gradient).map(|(a, b)| a + b).collect();
        let error = relative_error(&both.gradient, &sum);
        assert!(error < 1e-5, "two micro-batches in flight do not add up; error {error:e}");
        Ok(())
    }

    fn forward(&mut self, uploaded: &Uploaded, lane: usize, trains: bool) -> Result<Vec<f32>> {
        let mut output = stale(&self.device)?;
        self.network.forward(uploaded.pass(lane, trains), uploaded.input.as_ref(), None, &mut output)?;
        output.to_vec()
    }

    fn upload<'a>(&self, example: &'a Example) -> Result<Uploaded<'a>> {
        let features = Features {
            items: (0..example.keys.len()).map(|slot| Item { slot, frames: example.frames - 2 * MARGIN }).collect(),
            mel: self.device.upload(&example.mel)?,
            keys: example.keys.clone(),
            wave: self.device.upload(&example.real)?,
            recipe: example.recipe,
            pitch: example.pitch.clone(),
            ..Features::empty(&self.device)?
        };
        let input = example.input.as_ref().map(|input| self.device.upload(input)).transpose()?;
        Ok(Uploaded { example, features, input })
    }
}
