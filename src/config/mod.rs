//! The typed, fully resolved configuration.

mod built_in;
mod layer;
mod limits;
mod mel;
mod model;
mod resolve;
mod suggest;
#[cfg(test)]
mod tests;
mod train;

use serde::{Deserialize, Serialize};

pub use built_in::{BUILT_IN, built_in, built_in_names};
pub use layer::Layer;
pub use mel::*;
pub use model::*;
pub use resolve::differences;
pub use suggest::suggestion;
pub use train::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub mel: MelConfig,
    pub audio: AudioConfig,
    pub model: ModelConfig,
    pub train: TrainConfig,
    #[serde(default)]
    pub synth: SynthConfig,
}

/// How samples become classes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AudioConfig {
    pub bits: u32,
    pub preemphasis: f64,
}

impl Default for AudioConfig {
    fn default() -> Self {
        Self { bits: 8, preemphasis: 0.85 }
    }
}

impl AudioConfig {
    pub fn classes(&self) -> usize {
        1 << self.bits
    }

    /// The class of a silent sample.
    pub fn silence(&self) -> u32 {
        1 << (self.bits - 1)
    }
}

/// How samples are drawn. A model keeps these as its defaults.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SynthConfig {
    pub temperature: f64,
    /// Classes less likely than this share of the likeliest one are never drawn.
    pub tail_cut: f64,
}

impl Default for SynthConfig {
    fn default() -> Self {
        Self { temperature: 1.0, tail_cut: 0.0 }
    }
}
