//! Which axis of a mel file has the bands, when its recipe is not known.

use crate::config::{MelConfig, RECIPES};
use crate::mel_array::{Matrix, MelLayout, transposed};

/// By the values if they leave no doubt, and else by `likely` or another recipe's count of bands, or the shorter axis.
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
