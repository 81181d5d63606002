//! All that a form of the network is built from: its shape, where its weights lie, and the recipe's tables.

use std::ops::Range;

use super::{SpectralConfig, Transform};
use crate::layout::Layout;
use crate::mel::MelConfig;

/// Neighbouring bands of one width, which share their `read` and `write` layers. Band `first_band + i` has the `bins`
/// from `first_bin + i × bins`. Bins past the spectrum's end, as with an `n_fft` of 400, are read as 0 and not written.
#[derive(Clone, Copy, Debug)]
pub struct Octave {
    pub first_band: usize,
    pub bands: usize,
    pub first_bin: usize,
    pub bins: usize,
}

impl Octave {
    /// The bands are finest where harmonics are resolved.
    pub fn all(n_fft: usize) -> [Self; 4] {
        let mut first_band = 0;
        let mut first_bin = 0;
        [(16, 1), (8, 2), (8, 4), (8, 8)].map(|(bands, parts)| {
            let octave = Self { first_band, bands, first_bin, bins: parts * n_fft.div_ceil(256) };
            first_band += bands;
            first_bin += bands * octave.bins;
            octave
        })
    }
}

/// Offsets in the group's flat buffer, which need not be aligned. The weight is `[outputs, inputs]`.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    pub weight: usize,
    pub bias: Option<usize>,
    pub outputs: usize,
    pub inputs: usize,
}

impl Linear {
    fn find(layout: &Layout, name: &str) -> Self {
        let weight = layout.get(&format!("{name}.weight"));
        let bias = layout.find(&format!("{name}.bias")).map(|bias| bias.offset);
        Self { weight: weight.offset, bias, outputs: weight.shape[0], inputs: weight.shape[1] }
    }

    /// The layer that gives only these outputs.
    pub fn rows(self, outputs: Range<usize>) -> Self {
        Self {
            weight: self.weight + outputs.start * self.inputs,
            bias: self.bias.map(|bias| bias + outputs.start),
            outputs: outputs.len(),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BlockWeights {
    /// `[width, FILTER_FRAMES, FILTER_BANDS]`.
    pub conv: usize,
    /// From `width` to `4 × width`: the gates, then the values.
    pub up: Linear,
    /// From `2 × width` to `width`.
    pub down: Linear,
}

/// In the order in which they lie.
#[derive(Clone, Debug)]
pub struct StageWeights {
    /// For each octave, from `[bins, PER_BIN]` to `width`.
    pub read: [Linear; 4],
    pub blocks: Vec<BlockWeights>,
    /// For each octave, from `width` to `[bins, (now, before, after), (real, imaginary)]`.
    pub write: [Linear; 4],
    /// All of them.
    pub range: Range<usize>,
}

impl StageWeights {
    fn find(layout: &Layout, stage: usize, blocks: usize) -> Self {
        let linear = |name: String| Linear::find(layout, &format!("stages.{stage}.{name}"));
        let block = |block: usize| BlockWeights {
            conv: layout.get(&format!("stages.{stage}.blocks.{block}.conv.weight")).offset,
            up: linear(format!("blocks.{block}.up")),
            down: linear(format!("blocks.{block}.down")),
        };
        let read: [Linear; 4] = std::array::from_fn(|octave| linear(format!("read.{octave}")));
        Self {
            range: read[0].weight..layout.get(&format!("stages.{stage}.write.3.bias")).range().end,
            read,
            blocks: (0..blocks).map(block).collect(),
            write: std::array::from_fn(|octave| linear(format!("write.{octave}"))),
        }
    }
}

/// A contiguous group of stages. The whole model is the group that is both first and last.
#[derive(Clone, Debug)]
pub struct Plan {
    pub config: SpectralConfig,
    pub octaves: [Octave; 4],
    /// The first group's `[BANDS, width]`, with which every frame's tokens start.
    pub band: Option<usize>,
    pub stages: Vec<StageWeights>,
    pub layout: Layout,
    pub transform: Transform,
}

impl Plan {
    pub fn new(config: SpectralConfig, recipe: &MelConfig, stages: Range<usize>) -> Self {
        let layout = config.layout(recipe.n_fft, stages.clone());
        Self {
            config,
            octaves: Octave::all(recipe.n_fft),
            band: layout.find("band").map(|band| band.offset),
            stages: stages.map(|stage| StageWeights::find(&layout, stage, config.blocks)).collect(),
            layout,
            transform: Transform::with_rumble_gain(recipe, config.rumble_gain),
        }
    }

    pub fn whole(config: SpectralConfig, recipe: &MelConfig) -> Self {
        Self::new(config, recipe, 0..config.stages)
    }

    /// The tables of a recipe that differs from the plan's only in its bands.
    pub fn transform_of(&self, recipe: &MelConfig) -> Transform {
        Transform::with_rumble_gain(recipe, self.config.rumble_gain)
    }
}
