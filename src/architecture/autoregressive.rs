//! What WaveNet and the LSTM share: mu-law classes, the conditioner, the head and sampling.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Dimensions, Geometry, Layout};
use crate::error::within;

/// Mel frames that the conditioner sees on each side of a frame edge.
pub const CONTEXT: usize = 2;
/// All the mel frames that it sees for one edge.
pub const WINDOW: usize = 2 * CONTEXT + 1;
/// The first input is the class of the sample before the item, whose pre-emphasis needs one more.
pub(super) const GEOMETRY: Geometry = Geometry { samples: [2, 0], columns: [CONTEXT, CONTEXT + 1], is_padded: false };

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
    pub fn validate(&self) -> Result<()> {
        within("audio.bits", self.bits, 6..=10)?;
        within("audio.preemphasis", self.preemphasis, 0.0..=0.999_999)
    }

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
    /// Rounds of scaling the finished signal's spectrum toward the mel.
    pub projections: usize,
}

impl Default for SynthConfig {
    fn default() -> Self {
        Self { temperature: 1.0, tail_cut: 0.0, projections: 0 }
    }
}

impl SynthConfig {
    pub fn validate(&self) -> Result<()> {
        within("synth.temperature", self.temperature, 0.0..=10.0)?;
        within("synth.projections", self.projections, 0..=16)?;
        within("synth.tail_cut", self.tail_cut, 0.0..=1.0)
    }
}

pub(super) fn push_conditioner(layout: &mut Layout, width: usize, dimensions: Dimensions) {
    if layout.is_first {
        layout.push("cond.conv.weight", &[width, dimensions.mels, WINDOW]);
        layout.push("cond.conv.bias", &[width]);
    }
}

pub(super) fn push_head(layout: &mut Layout, inputs: usize, width: usize, dimensions: Dimensions) {
    if layout.is_last {
        layout.push_linear("head.hidden", width, inputs);
        layout.push_linear("head.out", dimensions.classes, width);
    }
}
