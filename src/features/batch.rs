//! A list of items, as the host sends it to a device and as a model reads it there. Items lie end to end, unpadded.

use super::Noise;
use crate::device::Buffer;

/// Mel frames that the conditioner sees on each side of a frame edge.
pub const CONTEXT: usize = 2;
/// All the mel frames that it sees for one edge.
pub const WINDOW: usize = 2 * CONTEXT + 1;

/// A run of whole frames from one clip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its place in the global batch, whichever device has it.
    pub slot: usize,
    /// At least 1.
    pub frames: usize,
}

impl Item {
    /// The conditioner gives one vector for each frame edge.
    pub fn edges(&self) -> usize {
        self.frames + 1
    }

    pub fn columns(&self) -> usize {
        self.edges() + 2 * CONTEXT
    }
}

/// Where the mel columns of a batch come from: [`Item::columns`] of them for each item.
#[derive(Clone, Debug)]
pub enum MelSource {
    /// Finished columns, `[columns, mels]`.
    Stored(Vec<f32>),
    /// Column `c` is computed from the `n_fft` samples at `starts[c]`, which are already padded.
    /// Its logarithms are raised to at least `floors[c]`, before the recipe's affine map.
    Audio { samples: Vec<f32>, starts: Vec<u32>, floors: Vec<f32> },
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub items: Vec<Item>,
    /// For each item, the two samples before it (zeros before a clip's start) and then its `frames × hop` own.
    pub wave: Vec<f32>,
    pub mel: MelSource,
    /// One for each item, or none at all.
    pub noise: Vec<Noise>,
}

/// A batch on its device. A *row* is one sample of one item.
pub struct Features {
    pub items: Vec<Item>,
    /// The class of the sample before each row.
    pub previous: Buffer<u32>,
    /// The class of each row.
    pub targets: Buffer<u32>,
    /// `[columns, mels]`, not yet normalized.
    pub mel: Buffer<f32>,
}

impl Features {
    pub fn rows(&self) -> usize {
        self.targets.len()
    }

    pub fn edges(&self) -> usize {
        self.items.iter().map(Item::edges).sum()
    }
}
