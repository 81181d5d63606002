//! All that a form of the network is built from: its shape, where its weights lie, and the recipe's tables.

use std::ops::Range;

use super::loss::Loss;
use super::transform::Transform;
pub use crate::architecture::spectral::{BANDS, PER_BIN, TAPS};
use crate::architecture::{Layout, SpectralConfig, spectral};
use crate::config::MelConfig;

/// Of the last round's change, added again in a Griffin-Lim round.
pub const MOMENTUM: f32 = 0.8;
/// Added under the square root: of the RMS norm, and of the relative spectrum's power as a stage reads and writes.
pub const NORM_EPSILON: f32 = 1e-6;
pub const READ_EPSILON: f32 = 1e-3;
pub const WRITE_EPSILON: f32 = 0.1;

/// Neighbouring bands of one width, which share their `read` and `write` layers. Band `first_band + i` has the `bins`
/// from `first_bin + i × bins`. Bins past the spectrum's end, as with an `n_fft` of 400, are read as 0 and not written.
#[derive(Clone, Copy, Debug)]
pub struct Octave {
    pub first_band: usize,
    pub bands: usize,
    pub first_bin: usize,
    pub bins: usize,
}

/// Offsets in the group's flat buffer, which need not be aligned. The weight is `[outputs, inputs]`.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    pub weight: usize,
    pub bias: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockWeights {
    /// `[width, 5 frames, 3 bands]`.
    pub conv: usize,
    /// From `width` to `4 × width`: the gates, then the values.
    pub up: Linear,
    /// `[width, 2 × width]`.
    pub down: usize,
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

/// A contiguous group of stages. The whole model is the group that is both first and last.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Of Griffin-Lim; may be 0.
    pub rounds: usize,
    pub width: usize,
    pub octaves: [Octave; 4],
    /// The first group's `[BANDS, width]`, with which every frame's tokens start.
    pub band: Option<usize>,
    pub stages: Vec<StageWeights>,
    /// The count of this group's weights.
    pub weights: usize,
    pub layout: Layout,
    pub transform: Transform,
    pub loss: Loss,
}

impl Plan {
    pub fn new(shape: impl Into<SpectralConfig>, mel: &MelConfig, group: Range<usize>) -> Self {
        let shape: SpectralConfig = shape.into();
        let layout = shape.layout(mel.n_fft, group.clone());
        let transform = Transform::with_rumble_gain(mel, shape.rumble_gain);
        let (mut first_band, mut first_bin) = (0, 0);
        let octaves = spectral::octaves(mel.n_fft).map(|(bands, bins)| {
            let octave = Octave { first_band, bands, first_bin, bins };
            (first_band, first_bin) = (first_band + bands, first_bin + bands * bins);
            octave
        });
        let stage = |stage: usize| {
            let tensor = |name: String| layout.get(&format!("stages.{stage}.{name}")).range();
            let linear = |name: String| Linear {
                weight: tensor(format!("{name}.weight")).start,
                bias: tensor(name + ".bias").start,
            };
            let block = |block: usize| BlockWeights {
                conv: tensor(format!("blocks.{block}.conv.weight")).start,
                up: linear(format!("blocks.{block}.up")),
                down: tensor(format!("blocks.{block}.down.weight")).start,
            };
            let [read, write] =
                ["read", "write"].map(|side| [0, 1, 2, 3].map(|octave| linear(format!("{side}.{octave}"))));
            let range = read[0].weight..tensor("write.3.bias".into()).end;
            StageWeights { read, blocks: (0..shape.blocks).map(block).collect(), write, range }
        };
        Self {
            rounds: shape.rounds,
            width: shape.width,
            octaves,
            band: layout.find("band").map(|band| band.offset),
            stages: group.map(stage).collect(),
            weights: layout.len(),
            layout,
            loss: Loss::new(&transform, &shape),
            transform,
        }
    }
}
