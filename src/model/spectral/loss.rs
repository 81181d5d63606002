//! The constants of the objective, which `peer/spectral_loss.py` defines.

use std::ops::Range;

use super::transform::Transform;
use crate::architecture::spectral::{MARGIN, SpectralConfig};

/// The power to which magnitudes are raised.
pub const COMPRESSION: f32 = 0.3;
/// Added under the square root: of an item's mean square, a bin's power, and a phase step's squared error.
pub const LEVEL_EPSILON: f32 = 1e-6;
pub const BIN_EPSILON: f32 = 1e-7;
pub const STEP_EPSILON: f32 = 1e-6;

/// The pulse term takes a spectrum of the signal every `PULSE_HOPS[0]` samples, and then one of each bin's compressed
/// magnitude every `PULSE_HOPS[1]` frames, both of this size.
pub const PULSE_SIZE: usize = 64;
pub const PULSE_HOPS: [usize; 2] = [16, 32];
/// Added under the square root in the second spectrum.
pub const PULSE_EPSILON: f32 = 1e-8;

/// The share of the spectrum, about 700 Hz, above which a bin's weight falls as on the mel scale.
const KNEE: f64 = 1.0 / 16.0;
/// The window in eighths of `n_fft`, the term's weight, and the share of the phase steps.
const TERMS: [(usize, f32, f32); 4] = [(1, 1.0 / 3.0, 0.0), (4, 1.0 / 3.0, 0.3), (8, 0.5, 0.3), (16, 1.0 / 3.0, 0.3)];

/// One `spectrum_error`. Its spectra have `size / 2` bins, and no padding.
#[derive(Clone, Debug)]
pub struct Resolution {
    pub size: usize,
    pub hop: usize,
    pub weight: f32,
    /// 0 leaves the phase steps out.
    pub phase: f32,
    /// [`unit_window`] of `size`.
    pub window: Vec<f32>,
    /// Their mean is 1.
    pub bin_weights: Vec<f32>,
}

#[derive(Clone, Debug)]
pub struct Loss {
    pub resolutions: [Resolution; 4],
    pub pulse_weight: f32,
    /// The pulse term adds this times the mean loudness of all bins to each one's. Pulses show in that mean only where
    /// they fall together, as a glottis makes them. The map is its own adjoint.
    pub pulse_coupling: f32,
    /// Samples left out at each end of an item.
    cut: usize,
}

impl Loss {
    pub fn new(transform: &Transform, config: &SpectralConfig) -> Self {
        let resolution = |(eighths, weight, phase): (usize, f32, f32)| {
            let size = transform.n_fft * eighths / 8;
            let falling: Vec<f64> = (0..size / 2).map(|bin| (KNEE + bin as f64 / (size / 2) as f64).recip()).collect();
            let mean = falling.iter().sum::<f64>() / falling.len() as f64;
            let bin_weights = falling.iter().map(|weight| (weight / mean) as f32).collect();
            Resolution { size, hop: size / 4, weight, phase, window: unit_window(size), bin_weights }
        };
        let cut = MARGIN * transform.hop + (transform.n_fft - transform.hop) / 2;
        let (pulse_weight, pulse_coupling) = (config.pulse_weight as f32, config.pulse_coupling as f32);
        Self { resolutions: TERMS.map(resolution), pulse_weight, pulse_coupling, cut }
    }

    /// The part of an item's `samples` that is compared. It holds two frames of each resolution, and one of pulses.
    pub fn scored(&self, samples: usize) -> Range<usize> {
        self.cut..samples - self.cut
    }
}

/// The periodic Hann window, divided by the square root of its size.
pub fn unit_window(size: usize) -> Vec<f32> {
    let hann = |index: usize| (std::f64::consts::PI * index as f64 / size as f64).sin().powi(2);
    (0..size).map(|index| (hann(index) / (size as f64).sqrt()) as f32).collect()
}

/// How many whole windows fit.
pub fn frame_count(samples: usize, size: usize, hop: usize) -> usize {
    (samples - size) / hop + 1
}
