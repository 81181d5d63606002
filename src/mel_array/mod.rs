//! A mel as a file or another program has it, and which way round that is.

mod layout;

use anyhow::{Context, Result};

pub use self::layout::MelLayout;
use crate::config::{MelConfig, RECIPES};
use crate::error::{failure, usage};

/// Of a file, and of its values as f32.
pub const MOST_BYTES: u64 = 4 << 30;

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

/// The frames of `[frames, mels]` before the zeros that pad a batch. `None` if all are zeros.
pub fn unpadded_frames(mel: &[f32], mels: usize) -> Option<usize> {
    mel.chunks(mels).rposition(|column| column.iter().any(|&value| value != 0.0)).map(|last| last + 1)
}

/// From `[rows, width]` to `[width, rows]`.
pub fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    (0..width).flat_map(|column| values[column..].iter().step_by(width).copied()).collect()
}

/// Each row becomes a weighted mean of those within `reach` of it. Beyond the first and the last, these repeat.
pub fn blurred_rows(values: &[f32], width: usize, reach: isize, weight: impl Fn(isize) -> f32) -> Vec<f32> {
    let total = (-reach..=reach).map(&weight).sum::<f32>();
    let mut blurred = vec![0.0; values.len()];
    for distance in -reach..=reach {
        let weight = weight(distance) / total;
        let last = values.len() / width - 1;
        for (index, row) in blurred.chunks_mut(width).enumerate() {
            let other = &values[index.saturating_add_signed(distance).min(last) * width..];
            row.iter_mut().zip(other).for_each(|(value, other)| *value += weight * other);
        }
    }
    blurred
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

/// For a mel whose recipe is not known. By the values if they leave no doubt, and else by `likely` or another
/// recipe's count of bands, or the shorter axis.
fn is_bands_first(matrix: &Matrix, likely: &MelConfig) -> bool {
    let [rows, columns] = matrix.shape;
    let known = RECIPES.into_iter().filter_map(MelConfig::named).map(|named| named.mels);
    let fitting = [likely.mels].into_iter().chain(known).find(|mels| matrix.shape.contains(mels));
    match matrix.layout_by_content() {
        Some(layout) => layout == MelLayout::BandsFirst,
        None => fitting.map_or(rows <= columns, |mels| mels == rows),
    }
}

pub fn bands_and_frames(matrix: &Matrix, likely: &MelConfig) -> (usize, usize) {
    let [rows, columns] = matrix.shape;
    if is_bands_first(matrix, likely) { (rows, columns) } else { (columns, rows) }
}

/// Both ways round, the likelier first: the count of bands, and `[frames, mels]`.
pub fn readings(matrix: &Matrix, likely: &MelConfig) -> impl Iterator<Item = (usize, Vec<f32>)> {
    let ([rows, columns], is_bands_first) = (matrix.shape, is_bands_first(matrix, likely));
    [is_bands_first, !is_bands_first].into_iter().map(move |is_bands_first| match is_bands_first {
        true => (rows, transposed(&matrix.values, columns)),
        false => (columns, matrix.values.clone()),
    })
}
