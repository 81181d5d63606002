//! Seeded weights and voiced sounds, for the tests of this crate and of those built on it.

use std::f64::consts::TAU;

use melwave_kernels::random::Random;

use crate::layout::{Layout, Parameter};
use crate::mel::{Analyzer, MelConfig};

/// A recipe with 20 bands, for quick tests.
pub fn recipe(n_fft: usize, hop: usize) -> MelConfig {
    MelConfig { n_fft, win: n_fft, hop, pad: n_fft / 2, mels: 20, ..MelConfig::default() }
}

/// A spectral model's: larger than initial weights and with no zeros, so that every term shows in the result.
pub fn weights(layout: &Layout, seed: u64) -> Vec<f32> {
    let tensor = |Parameter { name, shape, .. }: &Parameter| {
        let mut random = Random::new(name, &[seed]);
        let fan = if shape.len() == 1 { 16 } else { shape[1..].iter().product() };
        let bound = if name.contains("write") { 0.3 } else { 1.5 } / (fan as f32).sqrt();
        (0..shape.iter().product()).map(move |_: usize| random.within(bound))
    };
    layout.parameters.iter().flat_map(tensor).collect()
}

/// Gliding harmonics that swell and fade, over noise.
pub fn voiced(samples: usize, random: &mut Random) -> Vec<f32> {
    let pitch = 0.008 + 0.004 * f64::from(random.unit());
    let level = 0.02 + 0.1 * random.unit();
    let sample = |at: usize| {
        let turns = pitch * (at as f64 + 60.0 * (at as f64 / 900.0).sin());
        let tone: f64 = (1..12).map(f64::from).map(|harmonic| (TAU * harmonic * turns).sin() / harmonic).sum();
        level * (tone as f32 * (1.2 + (at as f32 / 400.0).sin()) + 0.3 * random.normal())
    };
    (0..samples).map(sample).collect()
}

/// The columns of the whole windows in `signal`, without padding.
pub fn unpadded_mel(recipe: &MelConfig, signal: &[f32]) -> Vec<f32> {
    let starts: Vec<u32> = (0..=(signal.len() - recipe.n_fft) as u32).step_by(recipe.hop).collect();
    let mut mel = vec![0.0; starts.len() * recipe.mels];
    Analyzer::new(recipe).columns(signal, &starts, &vec![f32::NEG_INFINITY; starts.len()], &mut mel);
    mel
}

pub fn voiced_mel(recipe: &MelConfig, frames: usize, seed: u64) -> Vec<f32> {
    unpadded_mel(recipe, &voiced((frames - 1) * recipe.hop + recipe.n_fft, &mut Random::new("example", &[seed])))
}

/// `‖got - expected‖ / ‖expected‖`; not a number if any value is not.
pub fn relative_error(got: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(got.len(), expected.len(), "lengths differ");
    let difference: f64 = got.iter().zip(expected).map(|(got, expected)| f64::from(got - expected).powi(2)).sum();
    (difference / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().max(1e-60)).sqrt()
}
