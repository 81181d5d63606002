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
            let energy = |bin: usize| main_lobe((bin as f64 * spacing - hertz) * units).powi(recipe.power as i32);
            let energies = low.iter().map(|band| mean_over(band, energy));
            energies.map(|energy| if transform.squared { energy.sqrt() } else { energy }).collect()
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
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if away.abs() < 2.0 { sinc(away) + (sinc(away - 1.0) + sinc(away + 1.0)) / 2.0 } else { 0.0 }
}

/// `L⁻¹ × rows`, where `L` is the Cholesky factor of the rows' Gram matrix with its ridge.
fn whitened(rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let ridge = RIDGE * rows.iter().map(|row| dot(row, row)).fold(0.0, f64::max) + 1e-12;
    let mut done: Vec<Vec<f64>> = Vec::new();
    for row in rows {
        // The factor's entries in this row are its products with the rows that are done.
        let entries: Vec<f64> = done.iter().map(|earlier| dot(earlier, row)).collect();
        let diagonal = (dot(row, row) + ridge - dot(&entries, &entries)).sqrt();
        let explained =
            |band: usize| done.iter().zip(&entries).map(|(earlier, entry)| earlier[band] * entry).sum::<f64>();
        done.push(row.iter().enumerate().map(|(band, value)| (value - explained(band)) / diagonal).collect());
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
