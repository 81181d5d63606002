//! A mel as a file or another program has it, and which way round that is.

use anyhow::{Context, Result};
use melwave_core::error::{failure, usage};

use crate::layout::{self, MelLayout};

/// Of a file, and of its values as f32.
pub const MOST_BYTES: u64 = 4 << 30;

/// An array of two axes.
pub struct Matrix {
    pub shape: [usize; 2],
    /// Such as `float32`.
    pub element: &'static str,
    /// Row after row. Those of a file are finite.
    pub values: Vec<f32>,
}

/// Room for what a file asks for, which may be more than there is.
pub fn reserve<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let mib = count.saturating_mul(size_of::<T>()) >> 20;
    values.try_reserve_exact(count).ok().with_context(|| format!("there is not enough memory for {mib} MiB more"))?;
    Ok(values)
}

pub fn mean_and_deviation<'a>(values: impl Iterator<Item = &'a f32> + Clone) -> (f64, f64) {
    let count = values.clone().count() as f64;
    let mean = values.clone().map(|&value| f64::from(value)).sum::<f64>() / count;
    (mean, (values.map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>() / count).sqrt())
}

impl Matrix {
    /// `None` if the values do not show it.
    pub fn layout_by_content(&self) -> Option<MelLayout> {
        layout::by_content(&self.values, self.shape)
    }

    /// `None` for a square, and for a shape without `mels`.
    pub fn layout_by_shape(&self, mels: usize) -> Option<MelLayout> {
        match self.shape.map(|length| length == mels) {
            [true, false] => Some(MelLayout::BandsFirst),
            [false, true] => Some(MelLayout::FramesFirst),
            _ => None,
        }
    }

    /// As `[frames, mels]`. A square is read as `square` says, or else as its content shows.
    pub fn frames(self, mels: usize, square: Option<MelLayout>) -> Result<Vec<f32>> {
        let shape @ [_, columns] = self.shape;
        if !shape.contains(&mels) {
            return Err(failure(
                format!("the mel has the shape {shape:?}, but the recipe has {mels} mel bands"),
                format!(
                    "give a mel shaped [{mels}, frames], or name the recipe that made this one with --recipe NAME, \
                     which a WaveNet or LSTM must have been trained with"
                ),
            ));
        }
        let transposed = |index: usize| self.values[index % mels * columns + index / mels];
        let either =
            || (0..self.values.len()).all(|at| transposed(at) == self.values[at]).then_some(MelLayout::FramesFirst);
        match self.layout_by_shape(mels).or(square).or_else(either).or_else(|| self.layout_by_content()) {
            Some(MelLayout::FramesFirst) => Ok(self.values),
            Some(MelLayout::BandsFirst) => {
                let mut frames = reserve(self.values.len())?;
                (0..columns).for_each(|frame| frames.extend(self.values[frame..].iter().step_by(columns)));
                Ok(frames)
            }
            None => Err(usage(
                format!("the mel is square, {shape:?}, and nothing shows for certain which axis has the bands"),
                "add --layout bands-first or --layout frames-first",
            )),
        }
    }
}
