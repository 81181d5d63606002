//! The `[model]` section.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ModelConfig {
    Wavenet(WavenetConfig),
    Lstm(LstmConfig),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WavenetConfig {
    pub layers: usize,
    pub dilation_cycle: usize,
    pub residual: usize,
    pub skip: usize,
    pub cond: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LstmConfig {
    pub embed: usize,
    pub hidden: usize,
    pub layers: usize,
    pub dropout: f64,
    pub head: usize,
    pub cond: usize,
}

impl ModelConfig {
    pub fn layers(&self) -> usize {
        match self {
            Self::Wavenet(shape) => shape.layers,
            Self::Lstm(shape) => shape.layers,
        }
    }

    /// Width of the conditioner's hidden layer.
    pub fn cond(&self) -> usize {
        match self {
            Self::Wavenet(shape) => shape.cond,
            Self::Lstm(shape) => shape.cond,
        }
    }
}

impl WavenetConfig {
    pub fn dilation(&self, layer: usize) -> usize {
        1 << (layer % self.dilation_cycle)
    }

    /// How many inputs, the current one included, one prediction sees.
    pub fn receptive_field(&self) -> usize {
        1 + (0..self.layers).map(|layer| self.dilation(layer)).sum::<usize>()
    }
}
