//! A list of items, as the host sends it to a device. Items lie end to end, each cut to the model's `Geometry`.

use super::Analyzer;

/// A run of whole frames from one clip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its place in the global batch, whichever device has it.
    pub slot: usize,
    /// At least 1.
    pub frames: usize,
}

/// Where the mel columns of a batch come from.
#[derive(Clone, Debug)]
pub enum MelSource {
    /// Finished columns, `[columns, mels]`.
    Stored(Vec<f32>),
    /// Column `c` is computed from the `n_fft` samples at `starts[c]`, which are already pre-emphasised and padded.
    /// Its logarithms are raised to at least `floors[c]`, before the recipe's affine map.
    Audio { samples: Vec<f32>, starts: Vec<u32>, floors: Vec<f32> },
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub items: Vec<Item>,
    /// For each item, the key of whatever the model draws at random for it.
    pub keys: Vec<u32>,
    pub wave: Vec<f32>,
    pub mel: MelSource,
    /// Which of `Config::training_recipes` the mel follows. Without the pitch source any but the first is `Stored`.
    pub recipe: usize,
}

impl Batch {
    /// The finished columns, which are computed here if they are not yet, and so not on the device.
    pub fn columns_on_host(&mut self, analyzer: &Analyzer) -> &mut [f32] {
        if let MelSource::Audio { samples, starts, floors } = &self.mel {
            let mut columns = vec![0.0; starts.len() * analyzer.recipe().mels];
            analyzer.columns(samples, starts, floors, &mut columns);
            self.mel = MelSource::Stored(columns);
        }
        let MelSource::Stored(columns) = &mut self.mel else { unreachable!("they were just stored") };
        columns
    }
}
