//! A network as the trainer sees it.

use anyhow::Result;

use super::network::{MicroBatch, Network, Pieces};
use super::transform::Transform;
use crate::architecture::spectral::MARGIN;
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Pass, Stage, Wanted};

pub struct SpectralStage(pub Box<dyn Network>);

fn micro_batch(Pass { features, lane, training }: Pass) -> MicroBatch {
    let frames = features.items[0].frames + 2 * MARGIN;
    let pieces = Pieces { mel: &features.mel, keys: &features.keys, frames, recipe: features.recipe };
    MicroBatch { pieces, real: &features.wave, lane, loss_scale: training.map(|training| training.loss_scale) }
}

impl Stage for SpectralStage {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.0.load_weights(weights)
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.0.add_recipe(Transform::new(recipe))
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        self.0.forward(micro_batch(pass), input, output)
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.0.backward(micro_batch(pass), later, earlier, gradient)
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        self.0.bytes(items, frames + 2 * MARGIN, lanes)
    }
}
