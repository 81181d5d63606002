//! The power spectrum of one frame of any length, in double precision.

use std::f64::consts::PI;
use std::sync::Arc;

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use super::MelConfig;
use super::framing::precise_window;

/// A frame's even and odd samples are the real and imaginary parts of one transform of half its length. They are
/// taken apart here, where that can be done in vectors, for the wanted bins alone, and joined with the squaring.
pub struct PreciseSpectrum {
    /// Halved, since taking the parts apart doubles them.
    window: Vec<f64>,
    fft: Arc<dyn Fft<f64>>,
    /// The phase by which the odd samples lag, in each wanted bin.
    cosines: Vec<f64>,
    sines: Vec<f64>,
}

impl PreciseSpectrum {
    /// For the lowest so many `bins`.
    pub fn new(config: &MelConfig, bins: usize) -> Self {
        let length = if config.n_fft.is_multiple_of(2) { config.n_fft / 2 } else { config.n_fft };
        let (sines, cosines) = (0..bins).map(|bin| (-PI * bin as f64 / length as f64).sin_cos()).unzip();
        let window = precise_window(config).iter().map(|weight| weight / 2.0).collect();
        Self { window, fft: FftPlanner::new().plan_fft_forward(length), cosines, sines }
    }

    pub fn bins(&self) -> usize {
        self.sines.len()
    }

    pub fn scratch(&self) -> Vec<Complex64> {
        vec![Complex64::ZERO; self.fft.len() + self.fft.get_inplace_scratch_len() + 3 * PER_CACHE_LINE]
    }

    /// Of the frame that `samples` starts with.
    #[inline(always)]
    pub fn powers(&self, samples: &[f32], scratch: &mut [Complex64], powers: &mut [f32]) {
        let length = self.fft.len();
        let (packed, rest) = aligned(scratch).split_at_mut(length + 1);
        self.pack(samples, &mut packed[..length]);
        self.fft.process_with_scratch(&mut packed[..length], aligned(rest));
        packed[length] = packed[0];
        let pairs = packed.iter().zip(packed.iter().rev());
        let lags = self.cosines.iter().zip(&self.sines);
        for ((power, (&own, mirror)), (&cosine, &sine)) in powers.iter_mut().zip(pairs).zip(lags) {
            let even = own + mirror.conj();
            let odd = own - mirror.conj();
            *power = (even + odd * Complex64::new(sine, -cosine)).norm_sqr() as f32;
        }
    }

    /// A frame of odd length is read as one twice as long, whose odd samples are zero.
    #[inline(always)]
    fn pack(&self, samples: &[f32], packed: &mut [Complex64]) {
        if packed.len() == self.window.len() {
            for ((slot, &sample), weight) in packed.iter_mut().zip(samples).zip(&self.window) {
                *slot = Complex64::new(f64::from(sample) * weight, 0.0);
            }
        } else {
            let pairs = samples.as_chunks().0.iter().zip(self.window.as_chunks().0);
            for (slot, (&[even, odd], [first, second])) in packed.iter_mut().zip(pairs) {
                *slot = Complex64::new(f64::from(even) * first, f64::from(odd) * second);
            }
        }
    }
}

const PER_CACHE_LINE: usize = 4;

/// Vectors that straddle two cache lines take twice as long to store.
#[inline(always)]
fn aligned(values: &mut [Complex64]) -> &mut [Complex64] {
    let skipped = (values.as_ptr().addr() / size_of::<Complex64>()).wrapping_neg() % PER_CACHE_LINE;
    &mut values[skipped..]
}
