//! A model's last group of stages, with the loss after it.

use anyhow::{Context, Result};
use melwave_core::spectral::{Plan, SpectralConfig};

use super::loss::{Loss, Signals, Terms, WantedGradient};
use crate::config::MelConfig;
use crate::device::{Buffer, Device};
use crate::error::usage;
use crate::model::{CarriedState, Given, Network, Pass, Wanted};

/// Gives `None` if the device cannot compute those terms.
pub type OpenLoss = Box<dyn Fn(Terms) -> Result<Option<Box<dyn Loss>>> + Send>;

/// Its output is each item's loss times the count of its scored samples.
pub struct Scored {
    network: Box<dyn Network>,
    config: SpectralConfig,
    open: OpenLoss,
    /// Recipes with the same terms share one.
    losses: Vec<(Terms, Box<dyn Loss>)>,
    /// For each recipe, the index of its loss and its hop.
    recipes: Vec<(usize, usize)>,
    device: Device,
    made: Buffer<f32>,
    /// The gradient of `made`, for each lane.
    gradients: Vec<Buffer<f32>>,
}

impl Scored {
    /// Leaves any group but the last as it is.
    pub fn around(
        network: Box<dyn Network>,
        plan: &Plan,
        device: &Device,
        open: OpenLoss,
    ) -> Result<Option<Box<dyn Network>>> {
        if !plan.layout.is_last {
            return Ok(Some(network));
        }
        let mut scored = Self {
            network,
            config: plan.config,
            open,
            losses: Vec::new(),
            recipes: Vec::new(),
            device: device.clone(),
            made: device.zeros(0)?,
            gradients: Vec::new(),
        };
        Ok(scored.add_loss(&plan.recipe)?.then(|| Box::new(scored) as _))
    }

    /// Whether the device can compute it.
    fn add_loss(&mut self, recipe: &MelConfig) -> Result<bool> {
        let terms = Terms::new(&self.config, recipe);
        let index = self.losses.iter().position(|(known, _)| *known == terms).unwrap_or(self.losses.len());
        if index == self.losses.len() {
            let Some(loss) = (self.open)(terms.clone())? else { return Ok(false) };
            self.losses.push((terms, loss));
        }
        self.recipes.push((index, recipe.hop));
        Ok(true)
    }
}

impl Network for Scored {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.network.load_weights(weights)
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        if !self.add_loss(recipe)? {
            let cause = format!("the fused kernels cannot compute the loss of {} on this device", recipe.recipe);
            return Err(usage(cause, "leave it out of train.recipes, or use --kernels reference"));
        }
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
        self.losses[self.recipes[pass.features.recipe].0].1.compare(signals, output, gradient)
    }

    fn backward(&mut self, pass: Pass, _later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let of_made = self.gradients.get(pass.lane).context("a backward pass without its forward")?;
        self.network.backward(pass, Some(of_made), earlier, gradient)
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let scored = frames * self.recipes.iter().map(|&(_, hop)| hop).fold(0, usize::max);
        let margins = 2 * self.losses.iter().map(|(terms, _)| terms.cut).fold(0, usize::max);
        let signals = size_of::<f32>() * (1 + lanes) * items * (scored + margins);
        let each = |items| self.losses.iter().map(move |(_, loss)| loss.bytes(items, scored, lanes > 0));
        // On a GPU they share all that grows with the items.
        let losses: usize = if matches!(self.device, Device::Cpu(_)) {
            each(items).sum()
        } else {
            each(0).chain(each(items).max()).sum()
        };
        self.network.bytes(items, frames, lanes) + losses + signals
    }
}
