//! All that the model with the pitch source knows of a recipe, as tables on the host.

use std::f64::consts::{PI, TAU};

use super::{Combs, candidate_hertz};
use crate::mel::MelConfig;
use crate::spectral::constants::{LOWEST_PITCH, PITCHES, SALIENCE_EPSILON, TRAITS, UNVOICED_SLOPE};
use crate::spectral::{Octave, SpectralConfig, Transform};

/// The harmonics at which the sieve has peaks. With only the first and the primes, a pitch's subharmonics score low.
const SIEVED: [usize; 10] = [1, 2, 3, 5, 7, 11, 13, 17, 19, 23];
/// With `fundamental`, the depth of the sieve under its first peak. That favours subharmonics, so it then has peaks at
/// all harmonics up to the last of `SIEVED`, and the troughs between them.
const UNDER_PITCH: f64 = 0.15;
/// The salience is relative to the level below so many hertz.
const LOW_HERTZ: f64 = 3000.0;
/// Shorter than any period, so that a pulse rings only with the formants.
const LIFTER_SECONDS: f64 = 0.0018;
/// The window for which a stage reads the envelope unscaled.
const USUAL_WINDOW: f32 = 1024.0;
/// A window that resolves the harmonics of every candidate.
const USUAL_SECONDS: f64 = 0.044;

#[derive(Clone, Debug)]
pub struct PitchedTransform {
    pub transform: Transform,
    pub rate: u32,
    /// As many as cover the bins.
    pub octaves: Vec<Octave>,
    /// `[bins, PITCHES]`, up to the last bin that the mel covers.
    pub sieve: Vec<f32>,
    /// For each bin, 1 if the salience is relative to it, and else 0.
    pub low: Vec<f32>,
    /// For each bin, the share of pulses in the start of a voiced frame. The rest is noise.
    pub pulsed: Vec<f32>,
    /// What the first few lags of the envelope's cepstrum are multiplied by, for its minimum phase.
    pub lifter: Vec<f32>,
    /// For each band: its frequency, whether the mel covers it and how finely, and the frames' shape.
    pub traits: Vec<[f32; TRAITS]>,
    /// The window with a norm of 1, for the pulses.
    pub pulse_window: Vec<f32>,
    /// The window for the sum of the windowed frames up to a frame itself, and up to the one after it.
    pub reanalysis: [Vec<f32>; 2],
    /// For each sample of a hop, what the sum of all windowed frames over it is multiplied by.
    pub coverage: Vec<f32>,
    /// Multiplies the envelope before a stage reads its level.
    pub level_scale: f32,
    /// With `refine`.
    pub refinement: Option<Refinement>,
    /// With `unvoiced`.
    pub voicing: Option<Voicing>,
}

#[derive(Clone, Debug)]
pub struct Refinement {
    pub combs: Combs,
    /// Above this, the pitch that fits best is taken.
    pub least_fit: f32,
}

/// A frame's pulses are `sigmoid((salience - middle) × slope)` of themselves, and for the rest its first phases.
#[derive(Clone, Copy, Debug)]
pub struct Voicing {
    pub middle: f32,
    pub slope: f32,
}

impl Voicing {
    fn new(unvoiced: f32, sieve: &[f32], low: &[f32]) -> Self {
        // The salience of a flat envelope is well above 0 where the mel leaves out the lowest bins.
        let mut sums = [0.0; PITCHES];
        sieve.chunks(PITCHES).for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, tooth)| *sum += tooth));
        let most = sums[1..PITCHES - 1].iter().copied().fold(f32::MIN, f32::max);
        let flat = most / low.iter().sum::<f32>().sqrt().max(SALIENCE_EPSILON);
        Self { middle: flat + unvoiced, slope: UNVOICED_SLOPE / unvoiced }
    }
}

impl PitchedTransform {
    pub fn new(config: &SpectralConfig, recipe: &MelConfig) -> Self {
        let transform = Transform::new(recipe);
        let MelConfig { n_fft, hop, rate, .. } = *recipe;
        let hertz: Vec<f64> = (0..n_fft / 2).map(|bin| bin as f64 * f64::from(rate) / n_fft as f64).collect();
        let covered: Vec<bool> = transform.bins.iter().map(|bin| bin.basis[0] > 0.0).collect();
        let octaves = Octave::covering(n_fft / 2);
        let window = &transform.window;
        // The squared windows over a frame's sample `at`, of the frames from `ahead` after it back.
        let energy = |at: usize, ahead: usize| -> f32 {
            window[at - hop * ahead.min(at / hop)..].iter().step_by(hop).map(|weight| weight * weight).sum()
        };
        let norm = window.iter().map(|weight| weight * weight).sum::<f32>().sqrt();
        let lags = (0..n_fft).map(|lag| lag as f64 / (LIFTER_SECONDS * f64::from(rate)));
        let seconds = recipe.win as f64 / f64::from(rate);
        let gain = |pitch| if config.short_windows { boost(pitch, seconds) } else { 1.0 };
        let sieve = sieve(&hertz, &covered, config.fundamental, gain);
        let is_low = |(&hertz, &covered): (&f64, &bool)| f32::from(covered && hertz < LOW_HERTZ);
        let low: Vec<f32> = hertz.iter().zip(&covered).map(is_low).collect();
        let refinement = || Refinement { combs: Combs::new(recipe, &transform), least_fit: 1.0 - config.refine as f32 };
        Self {
            rate,
            refinement: (config.refine > 0.0).then(refinement),
            voicing: (config.unvoiced > 0.0).then(|| Voicing::new(config.unvoiced as f32, &sieve, &low)),
            sieve,
            low,
            pulsed: hertz.iter().map(|hertz| (0.95 / (1.0 + (hertz / 4000.0).powi(4))) as f32).collect(),
            lifter: lags.take_while(|&lag| lag < 1.0).map(|lag| (1.0 + (PI * lag).cos()) as f32).collect(),
            traits: traits(recipe, &transform, &octaves, &hertz),
            pulse_window: window.iter().map(|weight| weight / norm).collect(),
            reanalysis: [0, 1].map(|ahead| (0..n_fft).map(|at| window[at] / (energy(at, ahead) + 1e-4)).collect()),
            coverage: (0..hop).map(|at| energy(at, 0).recip()).collect(),
            level_scale: USUAL_WINDOW / recipe.win as f32,
            octaves,
            transform,
        }
    }

    /// Tokens in a frame.
    pub fn bands(&self) -> usize {
        self.traits.len()
    }

    /// The frames before one whose windows overlap with its own.
    pub fn overlapping(&self) -> usize {
        self.transform.n_fft.div_ceil(self.transform.hop) - 1
    }
}

/// Raises a pitch's salience under a window of so many `seconds` to what the usual window gives. The comb of a pitch
/// with under two periods in the window is finer than the spectrum, and would match its aliases.
fn boost(pitch: f64, seconds: f64) -> f64 {
    // A Hann window's autocorrelation at the period, which is the depth of the ripple that harmonics make.
    let ripple = |seconds: f64| {
        let lag = (pitch * seconds).recip();
        (1.0 - lag) * (2.0 + (TAU * lag).cos()) / 3.0 + (TAU * lag).sin() / TAU
    };
    if pitch * seconds < 2.0 { 0.0 } else { (ripple(USUAL_SECONDS) / ripple(seconds)).max(1.0) }
}

fn sieve(hertz: &[f64], covered: &[bool], fundamental: bool, gain: impl Fn(f64) -> f64) -> Vec<f32> {
    let rows = covered.iter().rposition(|&covered| covered).map_or(1, |last| last + 1);
    let is_sieved = |harmonic| SIEVED.contains(&harmonic) || fundamental && (1..=23).contains(&harmonic);
    let counts: [f64; 26] = std::array::from_fn(|harmonic| f64::from(is_sieved(harmonic)));
    let tilts: Vec<f64> = hertz.iter().map(|hertz| hertz.max(40.0).sqrt().recip()).collect();
    let mut sieve = vec![0.0; rows * PITCHES];
    for candidate in 0..PITCHES {
        let pitch = candidate_hertz(candidate);
        let tooth = |(hertz, tilt): (&f64, &f64)| {
            let harmonic = hertz / pitch;
            let below = harmonic as usize;
            let around = counts.get(below..below + 2)?;
            let wave = (TAU * harmonic).cos();
            let count = if wave > 0.0 { counts[harmonic.round() as usize] } else { (around[0] + around[1]) / 2.0 };
            let is_under = fundamental && *hertz > f64::from(LOWEST_PITCH) && harmonic < 0.75;
            let tooth = wave * count - UNDER_PITCH * f64::from(is_under);
            Some(tooth * tilt / (1.0 + (hertz / (900.0 + 4.0 * pitch)).powi(4)))
        };
        let comb: Vec<f64> = hertz.iter().zip(&tilts).map_while(tooth).collect();
        let norm = comb.iter().map(|tooth| tooth.max(0.0).powi(2)).sum::<f64>().sqrt().max(1e-12);
        let gain = gain(pitch);
        for (bin, tooth) in comb.iter().enumerate().filter(|&(bin, _)| covered[bin]) {
            sieve[bin * PITCHES + candidate] = (gain * tooth / norm) as f32;
        }
    }
    sieve
}

fn traits(recipe: &MelConfig, transform: &Transform, octaves: &[Octave], hertz: &[f64]) -> Vec<[f32; TRAITS]> {
    // How many bins a mel band spans.
    let breadth = |band: usize| {
        let weights = &transform.mel_bands[band].weights;
        f64::from(weights.iter().sum::<f32>() / weights.iter().copied().fold(1e-30, f32::max)).max(1.0)
    };
    let of_bin = |index: usize| {
        let bin = &transform.bins[index];
        let breadth: f64 =
            bin.bands.into_iter().zip(bin.spread).map(|(band, share)| breadth(band) * f64::from(share)).sum();
        [((hertz[index] + 100.0) / 1000.0).log2() / 2.0, f64::from(bin.basis[0] > 0.0), breadth.log2() / 2.0]
    };
    let [rate, n_fft, win, hop] = [recipe.rate as usize, recipe.n_fft, recipe.win, recipe.hop].map(|size| size as f64);
    let shape = [win / rate / USUAL_SECONDS, win / hop / 4.0, n_fft / win, f64::from(recipe.power)].map(f64::log2);
    let of_band = |first: usize, count: usize| {
        let bins: Vec<[f64; 3]> = (first..hertz.len().min(first + count)).map(of_bin).collect();
        let mean = |index: usize| bins.iter().map(|bin| bin[index]).sum::<f64>() / bins.len() as f64;
        std::array::from_fn(|index| if index < 3 { mean(index) } else { shape[index - 3] } as f32)
    };
    let bands = octaves.iter().flat_map(|octave| (0..octave.bands).map(move |band| (octave, band)));
    bands.map(|(octave, band)| of_band(octave.first_bin + band * octave.bins, octave.bins)).collect()
}
