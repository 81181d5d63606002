//! A network as the trainer sees it.

use anyhow::Result;

use super::network::{MicroBatch, Network, Pieces};
use super::transform::Transform;
use crate::architecture::spectral::MARGIN;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Pass, Stage, Wanted};

pub struct SpectralStage {
    pub network: Box<dyn Network>,
    pub rumble_gain: f64,
}

fn micro_batch(Pass { features, lane, training }: Pass) -> MicroBatch {
    let frames = features.items[0].frames + 2 * MARGIN;
    let pieces = Pieces { mel: &features.mel, keys: &features.keys, frames, recipe: features.recipe };
    MicroBatch { pieces, real: &features.wave, lane, loss_scale: training.map(|training| training.loss_scale) }
}

impl Stage for SpectralStage {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.network.load_weights(weights)
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.network.add_recipe(Transform::with_rumble_gain(recipe, self.rumble_gain))
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        self.network.forward(micro_batch(pass), input, output)
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.network.backward(micro_batch(pass), later, earlier, gradient)
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        self.network.bytes(items, frames + 2 * MARGIN, lanes)
    }
}
