//! The spectral model, which makes all samples at once: Griffin-Lim rounds, then stages that correct the spectrum.

mod config;
pub mod constants;
pub mod cpu;
mod plan;
mod speaker;
mod transform;
mod treble;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use melwave_kernels::Pool;
use melwave_kernels::channel_major::Operands;

pub use self::config::SpectralConfig;
pub use self::plan::{BlockWeights, Linear, Octave, Plan, StageWeights};
pub use self::speaker::{Engine, Pieces, SpectralSpeaker};
pub use self::transform::{Bin, MelBand, Transform, first_phase};
pub use self::treble::Treble;
use crate::file::ModelFile;
use crate::mel::MelConfig;
use crate::speaker::Speaker;

/// A trained spectral model, and the recipe that it is to speak.
#[derive(Clone, Debug, PartialEq)]
pub struct SpectralModel {
    pub config: SpectralConfig,
    pub recipe: MelConfig,
    /// In the order of [`SpectralConfig::layout`].
    pub weights: Vec<f32>,
}

impl SpectralModel {
    pub const KIND: &str = "spectral";

    pub fn from_file(file: &ModelFile) -> Result<Self> {
        let mut keys = file.section("model")?.clone();
        let kind = keys.remove("kind").unwrap_or_default();
        ensure!(kind == Self::KIND, "it is a model of kind {kind}, not a spectral one");
        let config: SpectralConfig = serde_json::from_value(keys.into()).context("its `model` section is wrong")?;
        let recipe = MelConfig::from_keys(file.section("mel")?).context("its `mel` section is wrong")?;
        config.validate(&recipe)?;
        let weights = file.weights(&config.layout(recipe.n_fft, 0..config.stages), &[])?;
        Ok(Self { config, recipe, weights })
    }
}

/// A model under one recipe, as the CPU kernels take it. Any number of speakers share it.
pub struct PackedModel {
    config: SpectralConfig,
    recipe: MelConfig,
    weights: Arc<cpu::Weights>,
}

impl PackedModel {
    pub fn new(config: SpectralConfig, recipe: &MelConfig, weights: &[f32], operands: Operands, pool: &Pool) -> Self {
        let weights = cpu::Weights::new(Plan::whole(config, recipe), weights, operands, pool).into();
        Self { config, recipe: recipe.clone(), weights }
    }

    pub fn speaker(&self, pool: Pool, seed: u64) -> Box<dyn Speaker> {
        Box::new(SpectralSpeaker::new(cpu::State::new(self.weights.clone(), pool), &self.config, &self.recipe, seed))
    }
}
