//! The typed, fully resolved configuration.

mod limits;
mod overlay;
mod random_recipes;
mod resolve;
mod suggest;
#[cfg(test)]
mod tests;
mod train;

use serde::{Deserialize, Serialize};

pub use limits::doubts;
pub use melwave_core::mel::{LogBase, MOST_MELS, MelConfig, MelNorm, MelScale, PadMode, RECIPES, Window, recipe_names};
pub use overlay::{BUILT_IN, Overlay, built_in, built_in_names};
pub use resolve::{Difference, differences};
pub use suggest::suggestion;
pub use train::*;

pub use crate::architecture::{Architecture, AudioConfig, LstmConfig, SynthConfig, WavenetConfig};
use crate::architecture::{Dimensions, Geometry};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub mel: MelConfig,
    #[serde(default)]
    pub audio: AudioConfig,
    pub model: Architecture,
    pub train: TrainConfig,
    #[serde(default)]
    pub synth: SynthConfig,
}

impl Config {
    /// The length of the means, and of the deviations, that a model keeps of its training mels.
    pub fn statistics_len(&self) -> usize {
        if self.model.reads_mel_bands() { self.mel.mels } else { 0 }
    }

    /// The run's own recipe, and then each of `train.recipes` once. Without the pitch source they give only their bands.
    pub fn training_recipes(&self) -> Vec<MelConfig> {
        let others = self.train.distinct_recipes().into_iter();
        let with_bands = |MelConfig { rate, mels, fmin, fmax, bank_rate, scale, norm, .. }| {
            // A ceiling and statistics fit only their own bands.
            MelConfig {
                rate,
                mels,
                fmin,
                fmax,
                bank_rate,
                scale,
                norm,
                ceiling: 0.0,
                stats: Vec::new(),
                ..self.mel.clone()
            }
        };
        let others = others.map(|named| if self.model.is_pitched() { named } else { with_bands(named) });
        std::iter::once(self.mel.clone()).chain(others).collect()
    }

    /// The fewest frames that an item may have under every recipe of the run.
    pub fn least_frames(&self) -> usize {
        let least = |recipe| self.model.least_frames(Dimensions::of(&recipe, &self.audio));
        self.training_recipes().into_iter().map(least).fold(1, usize::max)
    }

    pub fn dimensions(&self) -> Dimensions {
        Dimensions::of(&self.mel, &self.audio)
    }

    pub fn geometry(&self, recipe: &MelConfig) -> Geometry {
        self.model.geometry(Dimensions::of(recipe, &self.audio))
    }
}

impl Dimensions {
    pub fn of(mel: &MelConfig, audio: &AudioConfig) -> Self {
        let MelConfig { rate, mels, n_fft, hop, pad, .. } = *mel;
        Self { rate, mels, classes: audio.classes(), n_fft, hop, pad }
    }
}
