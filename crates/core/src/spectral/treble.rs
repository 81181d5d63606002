//! `model.treble_db`. Above the last mel band a model can only guess, and the loss makes its guesses too quiet.

use std::f64::consts::PI;

use melwave_kernels::Isa;
use melwave_kernels::simd::dispatch_f32;

use crate::mel::MelConfig;

const REACH: usize = 31;

/// A linear-phase filter. Its gain steps up at `fmax`, where the last band has faded out, and falls back to 1 at the
/// Nyquist frequency, as recordings do.
#[derive(Clone, Debug)]
pub struct Treble(pub [f32; 2 * REACH + 1]);

impl Treble {
    /// The filter's taps on each side of its centre.
    pub const REACH: usize = REACH;

    /// `None` if it would change nothing.
    pub fn new(decibels: f64, mel: &MelConfig) -> Option<Self> {
        let gain = 10_f64.powf(decibels / 20.0);
        let cutoff = 2.0 * mel.fmax / mel.rate_of_bank();
        let tap = |index: usize| {
            let angle = PI * (index as f64 - REACH as f64);
            let (hann, (sin, cos)) = ((angle / (2 * REACH + 2) as f64).cos().powi(2), (cutoff * angle).sin_cos());
            let ramp = hann * ((cos - angle.cos()) / (angle * angle * (1.0 - cutoff)) - sin / angle);
            (if index == REACH { 1.0 + (gain - 1.0) * (1.0 - cutoff) / 2.0 } else { (gain - 1.0) * ramp }) as f32
        };
        (decibels != 0.0 && cutoff < 1.0).then(|| Self(std::array::from_fn(tap)))
    }

    /// Leaves out `REACH` samples at each end.
    pub fn filter(&self, signal: &[f32]) -> Vec<f32> {
        const BLOCK: usize = 1024;
        let mut filtered = vec![0.0; signal.len() - 2 * REACH];
        dispatch_f32!(Isa::best(), |_simd| {
            for (block, sums) in filtered.chunks_mut(BLOCK).enumerate() {
                for (offset, &tap) in self.0.iter().enumerate() {
                    for (sum, sample) in sums.iter_mut().zip(&signal[block * BLOCK + offset..]) {
                        *sum += tap * sample;
                    }
                }
            }
        });
        filtered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_above_the_mel_is_raised_and_nothing_is_delayed() {
        let treble = Treble::new(6.0, &MelConfig::default()).unwrap();
        for (hertz, gain) in [(100.0, 1.0), (5000.0, 1.0), (7400.0, 1.0), (8600.0, 1.8), (9500.0, 1.5), (10400.0, 1.2)]
        {
            let tone: Vec<f32> =
                (0..1500).map(|time| (2.0 * PI * hertz * f64::from(time) / 22050.0).sin() as f32).collect();
            let filtered = treble.filter(&tone);
            assert!(
                filtered.iter().zip(&tone[REACH..]).all(|(got, plain)| (got - gain * plain).abs() < 0.02),
                "{hertz}"
            );
        }
        assert!(Treble::new(6.0, &MelConfig::named("vocos").unwrap()).is_none());
    }
}
