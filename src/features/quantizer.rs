//! The classes of [`MuLaw`], many at a time.

use super::MuLaw;
use crate::config::AudioConfig;
use melwave_kernels::simd::dispatch;
use melwave_kernels::simd::ln;

const BLOCK: usize = 64;
/// In classes: more than twice what single precision can be off by.
const DOUBT: f32 = 3e-4;
/// Adding 1.5 × 2²³ rounds to an integer, and leaves it in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// Estimates in single precision, and leaves to the exact code each block in which a sample lies close to a threshold.
pub struct Quantizer {
    exact: MuLaw,
    preemphasis: f64,
    silence: u32,
    mu: f32,
    classes_per_nat: f32,
}

impl Quantizer {
    pub fn new(config: &AudioConfig) -> Self {
        let mu = (config.classes() - 1) as f64;
        Self {
            exact: MuLaw::new(config),
            preemphasis: config.preemphasis,
            silence: config.silence(),
            mu: mu as f32,
            classes_per_nat: (mu / 2.0 / mu.ln_1p()) as f32,
        }
    }

    /// `wave` starts one sample before the first of `classes`.
    pub fn classify(&self, wave: &[f32], classes: &mut [u32]) {
        assert_eq!(wave.len(), classes.len() + 1);
        dispatch!(Isa::best(), |_simd| for (index, classes) in classes.chunks_mut(BLOCK).enumerate() {
            let wave = &wave[index * BLOCK..];
            if !self.estimate(wave, classes) {
                self.exact.encode(wave[0], &wave[1..], classes);
            }
        });
    }

    /// Returns whether all are certain. It is three loops, as a processor overlaps the rounds of a short one better.
    #[inline(always)]
    fn estimate(&self, wave: &[f32], classes: &mut [u32]) -> bool {
        let mut values = [0.0; BLOCK];
        let mut logarithms = [0.0; BLOCK];
        for ((value, &before), &sample) in values.iter_mut().zip(wave).zip(&wave[1..]) {
            // Adding zero clears the sign of a negative zero.
            *value = (f64::from(sample) - self.preemphasis * f64::from(before) + 0.0) as f32;
        }
        for (logarithm, value) in logarithms.iter_mut().zip(&values) {
            *logarithm = ln(1.0 + self.mu * value.abs().min(1.0));
        }
        let mut doubts = 0;
        for ((class, value), logarithm) in classes.iter_mut().zip(&values).zip(&logarithms) {
            // The sign alone decides between the two innermost classes, so digital silence is in no doubt.
            let position = (logarithm * self.classes_per_nat).max(0.25);
            let rounded = position + ROUNDER;
            let excess = position - (rounded - ROUNDER);
            let outwards = rounded.to_bits() - ROUNDER.to_bits() - u32::from(excess < 0.0);
            *class = if value.is_sign_negative() { self.silence - 1 - outwards } else { self.silence + outwards };
            doubts += u32::from(excess.abs() < DOUBT);
        }
        doubts == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn the_classes_are_exact_even_beside_a_threshold() {
        let mut random = Random::new("quantizer", &[]);
        for (bits, preemphasis) in (6..=10).flat_map(|bits| [(bits, 0.0), (bits, 0.85)]) {
            let config = AudioConfig { bits, preemphasis };
            let quantizer = Quantizer::new(&config);
            let mu = (config.classes() - 1) as f64;
            let mut wave: Vec<f32> = (0..20_001).map(|_| random.within(1.1).powi(5)).collect();
            // Each is alone in its block, so that no other's doubt can save it.
            for (outwards, offset) in (1..config.silence()).flat_map(|class| [(class, -1.0), (class, 1.0)]) {
                let position = f64::from(outwards) + offset * f64::from(random.unit()).powi(2) * 5e-4;
                wave.push((((1.0 + mu).powf(2.0 * position / mu) - 1.0) / mu) as f32);
                wave.extend([0.0; BLOCK]);
            }
            wave.extend([-0.0, 1e-30, -1e-30, 1.0, -1.0, 7.0, -7.0]);
            let mut got = vec![0; wave.len() - 1];
            let mut expected = vec![0; wave.len() - 1];
            quantizer.classify(&wave, &mut got);
            quantizer.exact.encode(wave[0], &wave[1..], &mut expected);
            assert!(got == expected, "{config:?}");
        }
    }
}
