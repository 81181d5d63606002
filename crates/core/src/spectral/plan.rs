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
    /// The bands are finest where harmonics are resolved. Each octave has twice the bins of the one before in a band.
    fn doubling(first_bins: usize) -> impl Iterator<Item = Self> {
        let first = Self { first_band: 0, bands: 16, first_bin: 0, bins: first_bins };
        std::iter::successors(Some(first), |last| {
            Some(Self { first_band: last.end_band(), bands: 8, first_bin: last.end(), bins: 2 * last.bins })
        })
    }

    /// Without a source, the bands grow with the FFT.
    pub fn all(n_fft: usize) -> Vec<Self> {
        Self::doubling(n_fft.div_ceil(256)).take(4).collect()
    }

    /// With the pitch source they do not, and a recipe has as many as cover its `bins`.
    pub fn covering(bins: usize) -> Vec<Self> {
        let cut =
            |octave: Self| Self { bands: octave.bands.min((bins - octave.first_bin).div_ceil(octave.bins)), ..octave };
        Self::doubling(4).take_while(|octave| octave.first_bin < bins).map(cut).collect()
    }

    pub fn end(&self) -> usize {
        self.first_bin + self.bands * self.bins
    }

    pub fn end_band(&self) -> usize {
        self.first_band + self.bands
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
    /// For each octave, from `[bins, features]` to `width`.
    pub read: Vec<Linear>,
    pub blocks: Vec<BlockWeights>,
    /// For each octave, from `width` to `[bins, taps, (real, imaginary)]`.
    pub write: Vec<Linear>,
    /// All of them.
    pub range: Range<usize>,
}

impl StageWeights {
    fn find(layout: &Layout, stage: usize, blocks: usize, octaves: usize) -> Self {
        let linear = |name: String| Linear::find(layout, &format!("stages.{stage}.{name}"));
        let block = |block: usize| BlockWeights {
            conv: layout.get(&format!("stages.{stage}.blocks.{block}.conv.weight")).offset,
            up: linear(format!("blocks.{block}.up")),
            down: linear(format!("blocks.{block}.down")),
        };
        let layers = |name: &str| Vec::from_iter((0..octaves).map(|octave| linear(format!("{name}.{octave}"))));
        let read = layers("read");
        Self {
            range: read[0].weight..layout.get(&format!("stages.{stage}.write.{}.bias", octaves - 1)).range().end,
            read,
            blocks: (0..blocks).map(block).collect(),
            write: layers("write"),
        }
    }
}

/// A contiguous group of stages. The whole model is the group that is both first and last.
#[derive(Clone, Debug)]
pub struct Plan {
    pub config: SpectralConfig,
    /// Those that have weights.
    pub octaves: Vec<Octave>,
    /// The first group's `[bands, width]`, with which every frame's tokens start.
    pub band: Option<usize>,
    /// With the pitch source, its `[width, TRAITS]`, which adds to those what the recipe shows of each band.
    pub traits: Option<usize>,
    pub stages: Vec<StageWeights>,
    pub layout: Layout,
    /// The one that the group was made for, and its tables.
    pub recipe: MelConfig,
    pub transform: Transform,
}

impl Plan {
    pub fn new(config: SpectralConfig, recipe: &MelConfig, stages: Range<usize>) -> Self {
        let layout = config.layout(recipe.n_fft, stages.clone());
        let octaves = config.octaves(recipe.n_fft);
        Self {
            config,
            traits: layout.find("traits.weight").map(|traits| traits.offset),
            band: layout.find("band").map(|band| band.offset),
            stages: stages.map(|stage| StageWeights::find(&layout, stage, config.blocks, octaves.len())).collect(),
            octaves,
            layout,
            recipe: recipe.clone(),
            transform: Transform::with_rumble_gain(recipe, config.rumble_gain),
        }
    }

    pub fn whole(config: SpectralConfig, recipe: &MelConfig) -> Self {
        Self::new(config, recipe, 0..config.stages)
    }

    /// Those whose bins a spectrum of `n_fft` has.
    pub fn octaves_of(&self, n_fft: usize) -> Vec<Octave> {
        if self.config.is_pitched() { Octave::covering(n_fft / 2) } else { self.octaves.clone() }
    }

    /// The tables of a recipe that the weights fit.
    pub fn transform_of(&self, recipe: &MelConfig) -> Transform {
        Transform::with_rumble_gain(recipe, self.config.rumble_gain)
    }
}
