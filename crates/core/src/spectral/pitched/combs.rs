//! What the harmonics of each candidate pitch can make of a mel's low bands. The sieve is biased on a lone partial, and
//! where the mel barely resolves harmonics; a fit through the mel basis is not.

use std::f64::consts::PI;

use super::candidate_hertz;
use crate::mel::MelConfig;
use crate::spectral::constants::{FIT_HARMONICS, PITCHES};
use crate::spectral::{MelBand, Transform};

/// The low bands are those centred below so many hertz.
const TOP: f64 = 1400.0;
/// Of the strongest harmonic's squared norm. It keeps harmonics that are nearly alike from explaining everything.
const RIDGE: f64 = 1e-3;

/// Take each low band's energy times its `inverse_sum`, as a magnitude, and scale those to a norm of 1. A candidate's
/// *fit* is then the sum of their squared products with its rows: the share of them that its harmonics explain.
#[derive(Clone, Debug)]
pub struct Combs {
    /// How many bands are low.
    pub bands: usize,
    /// `[rows, bands]`.
    pub rows: Vec<f32>,
    /// Each candidate's first row, and then their count. A candidate has one for each harmonic in those bands.
    pub first_rows: Vec<usize>,
}

impl Combs {
    pub(super) fn new(recipe: &MelConfig, transform: &Transform) -> Self {
        let spacing = f64::from(recipe.rate) / recipe.n_fft as f64;
        let is_low = |band: &&MelBand| mean_over(band, |bin| bin as f64 * spacing) < TOP;
        let low = &transform.mel_bands[..transform.mel_bands.iter().take_while(is_low).count().max(1)];
        // In the units in which the window's main lobe reaches 2 each way.
        let units = recipe.win as f64 / f64::from(recipe.rate);
        let partial = |hertz: f64| -> Vec<f64> {
            let mut energies = vec![0.0; low.len()];
            let [first, last] = [-2.0, 2.0].map(|away| ((hertz + away / units) / spacing) as usize);
            for (index, bin) in transform.bins.iter().enumerate().take(last + 1).skip(first) {
                let energy = main_lobe((index as f64 * spacing - hertz) * units).powi(recipe.power as i32);
                for (band, weight) in bin.bands.into_iter().zip(bin.basis).filter(|&(band, _)| band < low.len()) {
                    energies[band] += energy * f64::from(weight) * f64::from(low[band].inverse_sum);
                }
            }
            if transform.squared { energies.into_iter().map(f64::sqrt).collect() } else { energies }
        };
        let end = low.iter().map(|band| band.bins.end).fold(0, usize::max) as f64 * spacing + 2.0 / units;
        let mut combs = Self { bands: low.len(), rows: Vec::new(), first_rows: vec![0] };
        for pitch in (0..PITCHES).map(candidate_hertz) {
            let harmonics = (1..=FIT_HARMONICS).map(|harmonic| harmonic as f64 * pitch).take_while(|&at| at < end);
            let rows = whitened(&Vec::from_iter(harmonics.map(partial)));
            combs.rows.extend(rows.iter().flatten().map(|&value| value as f32));
            combs.first_rows.push(combs.rows.len() / combs.bands);
        }
        combs
    }

    /// `[its rows, bands]`.
    pub fn of(&self, candidate: usize) -> &[f32] {
        &self.rows[self.first_rows[candidate] * self.bands..self.first_rows[candidate + 1] * self.bands]
    }
}

/// Weighted by the band's basis.
fn mean_over(band: &MelBand, of_bin: impl Fn(usize) -> f64) -> f64 {
    let terms = band.bins.clone().zip(&band.weights).map(|(bin, &weight)| of_bin(bin) * f64::from(weight));
    terms.sum::<f64>() * f64::from(band.inverse_sum)
}

/// Of a Hann window's spectrum.
fn main_lobe(away: f64) -> f64 {
    match away.abs() {
        2.0.. => 0.0,
        ..1e-6 => 1.0,
        away if (away - 1.0).abs() < 1e-6 => 0.5,
        away => (PI * away).sin() / (PI * away * (1.0 - away * away)),
    }
}

/// `L⁻¹ × rows`, where `L` is the Cholesky factor of the rows' Gram matrix with its ridge.
fn whitened(rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let ridge = RIDGE * rows.iter().map(|row| dot(row, row)).fold(0.0, f64::max) + 1e-12;
    let mut done: Vec<Vec<f64>> = Vec::new();
    for row in rows {
        // The factor's entries in this row are its products with the rows that are done. A harmonic lies in few bands,
        // so most are 0.
        let first = row.iter().position(|&value| value != 0.0).unwrap_or(0);
        let own = first..row.iter().rposition(|&value| value != 0.0).map_or(0, |last| last + 1);
        let mut rest = row.clone();
        let mut square = dot(row, row) + ridge;
        for earlier in &done {
            let entry = dot(&earlier[own.clone()], &row[own.clone()]);
            if entry != 0.0 {
                square -= entry * entry;
                rest.iter_mut().zip(earlier).for_each(|(rest, earlier)| *rest -= entry * earlier);
            }
        }
        let scale = square.sqrt().recip();
        done.push(rest.into_iter().map(|value| value * scale).collect());
    }
    done
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::unpadded_mel;

    #[test]
    fn a_tone_fits_its_own_candidate_best() {
        for (name, candidate) in [("tacotron2", 30), ("vocos", 75), ("whisper", 200), ("cosyvoice2", 330)] {
            let recipe = MelConfig::named(name).unwrap();
            let transform = Transform::new(&recipe);
            let combs = Combs::new(&recipe, &transform);
            let radians = 2.0 * PI * candidate_hertz(candidate) / f64::from(recipe.rate);
            let tone: Vec<f32> = (0..recipe.n_fft).map(|at| (radians * at as f64).sin() as f32).collect();
            let mel = unpadded_mel(&recipe, &tone);
            let energy = |band: usize| transform.linear(band, mel[band]) * transform.mel_bands[band].inverse_sum;
            let low: Vec<f32> = (0..combs.bands).map(|band| energy(band).powf(1.0 / recipe.power as f32)).collect();
            let dot = |row: &[f32]| row.iter().zip(&low).map(|(a, b)| a * b).sum::<f32>();
            let fit = |at: usize| combs.of(at).chunks(combs.bands).map(|row| dot(row).powi(2)).sum::<f32>() / dot(&low);
            let best = (candidate - 20..candidate + 20).max_by(|&a, &b| fit(a).total_cmp(&fit(b))).unwrap();
            assert!(best == candidate && (0.995..1.0).contains(&fit(best)), "{name}: {best} fits {}", fit(best));
        }
    }
}
