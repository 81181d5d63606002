//! All that the model knows of a recipe, as tables on the host. Spectra have `n_fft / 2` bins: no Nyquist bin.

use std::f64::consts::TAU;
use std::ops::Range;

use super::constants::{PHASE_MULTIPLIER, PHASE_STEPS, PHASE_STRIDE};
use crate::mel::{MelBasis, MelConfig, window};

/// Bins below this many hertz are too low to hear.
const RUMBLE: usize = 30;
/// No band is taken as louder than a signal of this amplitude can make it, so that a wild frame stays finite.
const LOUDEST: f32 = 16.0;
/// Of the squared windows over a sample. Only recipes that the spectral model refuses, and projections take, have less.
const LEAST_ENERGY: f32 = 0.25;

#[derive(Clone, Debug)]
pub struct MelBand {
    /// May be empty.
    pub bins: Range<usize>,
    /// The basis over those bins.
    pub weights: Vec<f32>,
    /// One over the sum of the weights, or 0 if there are none.
    pub inverse_sum: f32,
    /// For [`Transform::linear`].
    pub scale: f32,
    pub shift: f32,
}

/// A bin lies in at most two mel bands. Where it lies in fewer, the weights left over are 0.
#[derive(Clone, Copy, Debug)]
pub struct Bin {
    pub bands: [usize; 2],
    pub basis: [f32; 2],
    /// The bin as a mean of the bands over it, or else of the nearest band.
    pub spread: [f32; 2],
    /// The cosine and sine of the phase that its own frequency gains in a hop.
    pub advance: [f32; 2],
}

#[derive(Clone, Debug)]
pub struct Transform {
    /// Even, at least 64, and at least twice the hop, which need not divide it.
    pub n_fft: usize,
    pub hop: usize,
    /// Whether the basis is applied to squared magnitudes.
    pub squared: bool,
    /// Added to the mel that a gain divides by.
    pub gain_epsilon: f32,
    /// For [`Transform::linear`].
    pub offset: f32,
    pub least: f32,
    pub most: f32,
    pub mel_bands: Vec<MelBand>,
    pub bins: Vec<Bin>,
    pub window: Vec<f32>,
    /// Multiplies each frame before overlap-add, after an inverse FFT that has divided by `n_fft`.
    pub synthesis: Vec<f32>,
}

impl Transform {
    pub fn new(mel: &MelConfig) -> Self {
        let n_fft = mel.n_fft;
        let hop = mel.hop;
        let count = mel.n_fft / 2;
        let basis = MelBasis::new(mel);
        let dense = basis.dense();
        let mel_band = |(band, (bins, row)): (usize, (&Range<usize>, &[f32]))| {
            let bins = bins.start.min(count)..bins.end.min(count);
            let weights = row[bins.clone()].to_vec();
            let sum: f32 = weights.iter().sum();
            let (scale, shift) = mel.nats_line(band);
            MelBand { bins, weights, inverse_sum: if sum > 0.0 { sum.recip() } else { 0.0 }, scale, shift }
        };
        let mel_bands: Vec<MelBand> =
            basis.bands.iter().zip(dense.chunks(mel.bins())).enumerate().map(mel_band).collect();
        let peaks: Vec<Option<usize>> = mel_bands.iter().map(MelBand::peak).collect();
        let bin = |bin: usize| {
            let weight = |band: usize| dense[band * mel.bins() + bin];
            let mut over = (0..mel.mels).filter(|&band| weight(band) > 0.0);
            let (bands, basis) = match (over.next(), over.next()) {
                (Some(low), Some(high)) => ([low, high], [weight(low), weight(high)]),
                (Some(only), None) => ([only; 2], [weight(only), 0.0]),
                (None, _) => {
                    let distance = |&band: &usize| peaks[band].map_or(usize::MAX, |peak| peak.abs_diff(bin));
                    ([(0..mel.mels).min_by_key(distance).unwrap_or(0); 2], [0.0; 2])
                }
            };
            let sum = basis[0] + basis[1];
            let spread = if sum > 0.0 { basis.map(|weight| weight / sum) } else { [1.0, 0.0] };
            let (sin, cos) = (TAU * (bin * hop % n_fft) as f64 / n_fft as f64).sin_cos();
            Bin { bands, basis, spread, advance: [cos as f32, sin as f32] }
        };
        let window = window(mel);
        let energy = |at: usize| window[at % hop..].iter().step_by(hop).map(|value| value * value).sum::<f32>();
        let widest = mel_bands.iter().map(|band| band.weights.iter().sum()).fold(0.0, f32::max);
        Self {
            n_fft,
            hop,
            squared: mel.power == 2,
            gain_epsilon: 0.01 * mel.least_energy(),
            offset: mel.offset as f32,
            least: 1e-3 * mel.least_energy(),
            most: widest * (LOUDEST * count as f32).powi(mel.power as i32),
            bins: (0..count).map(bin).collect(),
            synthesis: (0..n_fft).map(|at| window[at] / energy(at).max(LEAST_ENERGY)).collect(),
            mel_bands,
            window,
        }
    }

    /// Left alone, Griffin-Lim puts part of the lowest band into rumble, and makes up for it with a sharp low tone.
    pub fn with_rumble_gain(mel: &MelConfig, gain: f64) -> Self {
        let mut transform = Self::new(mel);
        for bin in transform.bins.iter_mut().take((RUMBLE * mel.n_fft).div_ceil(mel.rate as usize)) {
            bin.spread = bin.spread.map(|share| share * gain.powi(mel.power as i32) as f32);
        }
        transform
    }

    /// The length of the signal under the windows of `frames`.
    pub fn samples(&self, frames: usize) -> usize {
        (frames - 1) * self.hop + self.n_fft
    }

    /// Undoes the recipe's logarithm. Any value gives a finite one, NaN too.
    #[inline]
    pub fn linear(&self, band: usize, value: f32) -> f32 {
        let MelBand { scale, shift, .. } = self.mel_bands[band];
        ((value * scale + shift).exp() - self.offset).max(self.least).min(self.most)
    }
}

impl MelBand {
    /// The first bin with the largest weight.
    fn peak(&self) -> Option<usize> {
        let weighted = self.bins.clone().zip(&self.weights).filter(|(_, weight)| **weight > 0.0);
        weighted.min_by(|a, b| b.1.total_cmp(a.1)).map(|(bin, _)| bin)
    }
}

/// The key of the first frame of the margin before a clip.
pub fn first_key(seed: u64) -> u32 {
    (seed as u32).wrapping_mul(1_000_003)
}

/// The phase with which Griffin-Lim starts, in `PHASE_STEPS` parts of a turn. A piece that starts `n` frames into another has
/// that one's key plus `n`, and so the same phases.
#[inline]
pub fn first_phase(key: u32, frame: u32, bin: u32) -> u32 {
    let mut x = key.wrapping_add(frame).wrapping_mul(PHASE_STRIDE).wrapping_add(bin);
    for _ in 0..2 {
        x = (x ^ (x >> 16)).wrapping_mul(PHASE_MULTIPLIER);
    }
    (x ^ (x >> 16)) % PHASE_STEPS
}
