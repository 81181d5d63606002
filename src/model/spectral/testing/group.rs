//! Drives one network with values from the host.

use anyhow::Result;

use super::{Example, tokens};
use crate::device::{Buffer, Device};
use crate::model::spectral::network::{MicroBatch, Network, Pieces};
use crate::model::spectral::plan::Plan;
use crate::model::testing::{GUARD, relative_error, stale};
use melwave_kernels::random::Random;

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
    mel: Buffer<f32>,
    real: Buffer<f32>,
    input: Option<Buffer<f32>>,
}

impl Uploaded<'_> {
    fn batch(&self, lane: usize, trains: bool) -> MicroBatch<'_> {
        let Example { keys, frames, recipe, .. } = self.example;
        let pieces = Pieces { mel: &self.mel, keys, frames: *frames, recipe: *recipe };
        MicroBatch { pieces, real: &self.real, lane, loss_scale: trains.then(|| self.example.loss_scale()) }
    }
}

impl Group {
    pub fn new(network: Box<dyn Network>, plan: &Plan, device: &Device) -> Self {
        Self { network, plan: plan.clone(), device: device.clone() }
    }

    pub fn load_weights(&mut self, weights: &[f32]) -> Result<()> {
        self.network.load_weights(&self.device.upload(weights)?)
    }

    pub fn speak(&mut self, example: &Example) -> Result<Vec<f32>> {
        let (uploaded, mut signal) = (self.upload(example)?, stale(&self.device)?);
        self.network.speak(uploaded.batch(0, false).pieces, &mut signal)?;
        signal.to_vec()
    }

    pub fn score(&mut self, example: &Example) -> Result<Vec<f32>> {
        self.forward(&self.upload(example)?, 0, false)
    }

    /// All forward passes, each in its own lane, and then all backward passes.
    pub fn train(&mut self, examples: &[&Example]) -> Result<Outcome> {
        let uploads = examples.iter().map(|example| self.upload(example)).collect::<Result<Vec<_>>>()?;
        let outputs = uploads.iter().enumerate().map(|(lane, own)| self.forward(own, lane, true));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut gradient = self.device.upload(&[&vec![0.0; self.plan.weights][..], &GUARD].concat())?;
        let mut input_gradients = Vec::new();
        for (lane, own) in uploads.iter().enumerate() {
            // The signal is smaller than the tokens, and would otherwise hardly count.
            let (mut random, tokens) = (Random::new("output gradient", &[]), tokens(&self.plan, own.example));
            let noise = (0..outputs[lane].len()).map(|at| random.within(if at < tokens { 0.001 } else { 0.1 }));
            let later =
                (!self.plan.layout.is_last).then(|| self.device.upload(&noise.collect::<Vec<_>>())).transpose()?;
            let mut earlier = (!self.plan.layout.is_first).then(|| stale(&self.device)).transpose()?;
            self.network.backward(own.batch(lane, true), later.as_ref(), earlier.as_mut(), &mut gradient)?;
            input_gradients.extend(earlier.map(|buffer| buffer.to_vec()).transpose()?);
        }
        let mut gradient = gradient.to_vec()?;
        assert_eq!(gradient.split_off(self.plan.weights), GUARD, "the network wrote past its gradient");
        Ok(Outcome { outputs, input_gradients, gradient })
    }

    pub fn check_lanes(&mut self, one: &Example, other: &Example) -> Result<()> {
        let (first, second) = (self.train(&[one])?, self.train(&[other])?);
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
        self.network.forward(uploaded.batch(lane, trains), uploaded.input.as_ref(), &mut output)?;
        output.to_vec()
    }

    fn upload<'a>(&self, example: &'a Example) -> Result<Uploaded<'a>> {
        let input = example.input.as_ref().map(|input| self.device.upload(input)).transpose()?;
        let (mel, real) = (self.device.upload(&example.mel)?, self.device.upload(&example.real)?);
        Ok(Uploaded { example, mel, real, input })
    }
}
