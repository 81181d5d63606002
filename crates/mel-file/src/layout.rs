//! Telling a mel's bands from its frames by its values.
//!
//! Speech is alike at all times, but not at all frequencies: the low bands are loud and ripple with the harmonics. A
//! linear classifier weighs such measures of the array against the same of its transpose.

use std::str::FromStr;

use super::mean_and_deviation;

/// From `scripts/fit_mel_layout.py`, which also gives the error rates. Rows are as in [`measures`].
const WEIGHTS: [[f64; ZONES]; 6] = [
    [4.2, -1.2, -3.7, -0.8],
    [3.3, -1.0, 0.7, -0.4],
    [-1.6, 0.6, 2.8, 5.1],
    [1.5, 0.6, -0.8, -2.6],
    [1.7, 0.0, 1.1, -3.7],
    [1.8, -1.3, 0.4, -1.0],
];
/// Past the lead of every wrong answer seen. A square read the wrong way is noise, and a refusal costs one flag.
const CERTAIN: f64 = 9.0;
/// Enough for other shapes, which are only described by it: a recipe's count of bands decides how they are read.
const LIKELY: f64 = 2.0;
const ZONES: usize = 4;
/// Smaller arrays show too little, and of larger ones this much is enough.
const SIDES: (usize, usize) = (32, 512);
/// Speech changes no less than this from row to row or column to column, in standard deviations. Tones and padding
/// do, and are not judged.
const LEAST_SLOPE: f64 = 0.08;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MelLayout {
    /// `[mels, frames]`.
    BandsFirst,
    /// `[frames, mels]`.
    FramesFirst,
}

impl FromStr for MelLayout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "bands-first" => Ok(Self::BandsFirst),
            "frames-first" => Ok(Self::FramesFirst),
            _ => Err("give bands-first or frames-first"),
        }
    }
}

/// For each quarter of the rows of a standardised array, the mean size of: the slope and the curvature down the rows,
/// the same along them, and the change of that first curvature along them. Last, the mean value.
fn measures(at: impl Fn(usize, usize) -> f64, rows: usize, columns: usize) -> [[f64; ZONES]; 6] {
    let mut sums = [[0.0; ZONES]; 6];
    let mut counts = [0.0; ZONES];
    let ripple = |row: usize, column| at(row - 1, column) - 2.0 * at(row, column) + at(row + 1, column);
    for (row, column) in (1..rows - 1).flat_map(|row| (1..columns - 1).map(move |column| (row, column))) {
        let zone = (row - 1) * ZONES / (rows - 2);
        let before = at(row, column - 1);
        let here = at(row, column);
        let after = at(row, column + 1);
        let changes = [
            at(row + 1, column) - at(row - 1, column),
            ripple(row, column),
            after - before,
            before - 2.0 * here + after,
            ripple(row, column + 1) - ripple(row, column - 1),
        ];
        sums.iter_mut()
            .zip(changes.map(f64::abs).into_iter().chain([here]))
            .for_each(|(sum, value)| sum[zone] += value);
        counts[zone] += 1.0;
    }
    sums.map(|sums| std::array::from_fn(|zone| sums[zone] / counts[zone]))
}

pub fn by_content(values: &[f32], shape: [usize; 2]) -> Option<MelLayout> {
    let [rows, columns] = shape.map(|length| length.min(SIDES.1));
    if rows.min(columns) < SIDES.0 {
        return None;
    }
    let (mean, deviation) = mean_and_deviation(values.chunks(shape[1]).take(rows).flat_map(|row| &row[..columns]));
    let at = |row: usize, column: usize| (f64::from(values[row * shape[1] + column]) - mean) / deviation;
    let score = |measures: [[f64; ZONES]; 6]| {
        let is_lively = measures[0].iter().chain(&measures[2]).all(|&slope| slope >= LEAST_SLOPE);
        let features = measures[..5].as_flattened().iter().map(|size| (size + 1e-3).ln()).chain(measures[5]);
        is_lively.then(|| features.zip(WEIGHTS.as_flattened()).map(|(feature, weight)| feature * weight).sum::<f64>())
    };
    let lead = score(measures(at, rows, columns))? - score(measures(|row, column| at(column, row), columns, rows))?;
    let enough = if shape[0] == shape[1] { CERTAIN } else { LIKELY };
    (lead.abs() >= enough).then_some(if lead > 0.0 { MelLayout::BandsFirst } else { MelLayout::FramesFirst })
}
