//! Arithmetic on a mel as a plain array, and the ways to read one whose recipe is not known.

pub use melwave_mel_file::{Matrix, MelLayout, mean_and_deviation};

use crate::config::{MelConfig, RECIPES};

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
