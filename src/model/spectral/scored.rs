//! A model's last group of stages, with the loss after it.

use anyhow::{Context, Result};

use super::loss::{Loss, Signals, Terms, WantedGradient};
use crate::config::MelConfig;
use crate::device::{Buffer, Device};
use crate::model::{CarriedState, Given, Network, Pass, Wanted};

/// Its output is each item's loss times the count of its scored samples.
pub struct Scored {
    network: Box<dyn Network>,
    loss: Box<dyn Loss>,
    device: Device,
    hop: usize,
    /// The samples of an item that are not scored.
    margins: usize,
    made: Buffer<f32>,
    /// The gradient of `made`, for each lane.
    gradients: Vec<Buffer<f32>>,
}

impl Scored {
    pub fn new(
        network: Box<dyn Network>,
        loss: Box<dyn Loss>,
        terms: &Terms,
        hop: usize,
        device: &Device,
    ) -> Result<Self> {
        let made = device.zeros(0)?;
        Ok(Self { network, loss, device: device.clone(), hop, margins: 2 * terms.cut, made, gradients: Vec::new() })
    }
}

impl Network for Scored {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.network.load_weights(weights)
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.network.add_recipe(recipe)
    }

    fn forward(&mut self, pass: Pass, input: Given, state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        self.network.forward(pass, input, state, &mut self.made)?;
        while self.gradients.len() <= pass.lane {
            self.gradients.push(self.device.zeros(0)?);
        }
        let of_made = &mut self.gradients[pass.lane];
        let gradient = pass.training.map(|training| WantedGradient { scale: training.loss_scale, of_made });
        let signals = Signals { made: &self.made, real: &pass.features.wave, items: pass.features.items.len() };
        self.loss.compare(signals, output, gradient)
    }

    fn backward(&mut self, pass: Pass, _later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let of_made = self.gradients.get(pass.lane).context("a backward pass without its forward")?;
        self.network.backward(pass, Some(of_made), earlier, gradient)
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let signals = size_of::<f32>() * (1 + lanes) * items * (frames * self.hop + self.margins);
        self.network.bytes(items, frames, lanes) + self.loss.bytes(items, frames * self.hop, lanes > 0) + signals
    }
}
