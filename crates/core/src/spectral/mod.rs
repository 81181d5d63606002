//! The spectral model, which makes all samples at once: Griffin-Lim rounds, then stages that correct the spectrum.

mod config;
pub mod constants;
pub mod cpu;
pub mod pitched;
mod plan;
mod speaker;
mod transform;
mod treble;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use melwave_kernels::channel_major::Operands;
use melwave_kernels::row_major::integers_are_fastest;
use melwave_kernels::{Isa, Pool, Precision};

pub use self::config::{Source, SpectralConfig};
use self::pitched::cpu::layers::Packing;
use self::pitched::{PitchedSpeaker, PitchedWeights};
pub use self::plan::{BlockWeights, Linear, Octave, Plan, StageWeights};
pub use self::speaker::{Engine, Pieces, SpectralSpeaker};
pub use self::transform::{Bin, MelBand, Transform, first_key, first_phase};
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
    weights: PackedWeights,
    /// The type of the matrix operands: `f32`, `bf16` or `i16`.
    pub precision: &'static str,
}

enum PackedWeights {
    Plain(Arc<cpu::Weights>),
    Pitched(Arc<PitchedWeights>),
}

impl PackedModel {
    /// Without a `precision`, the operands are those that are fastest on this processor.
    pub fn new(
        config: SpectralConfig,
        recipe: &MelConfig,
        weights: &[f32],
        precision: Option<Precision>,
        pool: &Pool,
    ) -> Self {
        let operands = Operands { isa: Isa::best(), precision: precision.unwrap_or_else(Precision::fastest) };
        let takes_integers = precision.is_none() && config.is_pitched() && integers_are_fastest(operands.isa);
        let packing = if takes_integers { Packing::Integers } else { Packing::Forward };
        let plan = Plan::whole(config, recipe);
        let weights = match config.source {
            Source::None => PackedWeights::Plain(cpu::Weights::new(plan, weights, operands, pool).into()),
            Source::Pitch => {
                PackedWeights::Pitched(PitchedWeights::new(&plan, recipe, weights, operands, packing, pool).into())
            }
        };
        let precision = if takes_integers { "i16" } else { operands.precision.name() };
        Self { config, recipe: recipe.clone(), weights, precision }
    }

    pub fn speaker(&self, pool: Pool, seed: u64) -> Box<dyn Speaker> {
        match &self.weights {
            PackedWeights::Plain(weights) => {
                let state = cpu::State::new(weights.clone(), pool);
                Box::new(SpectralSpeaker::new(state, &self.config, &self.recipe, seed))
            }
            PackedWeights::Pitched(weights) => Box::new(PitchedSpeaker::new(weights.clone(), pool, seed)),
        }
    }
}
