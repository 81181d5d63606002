//! The mel filter bank: overlapping triangles over the bins of a spectrum.

use std::f64::consts::TAU;
use std::ops::Range;

use super::{MelConfig, MelNorm, MelScale};

/// Slaney's scale is linear up to this frequency and logarithmic above it.
const KNEE_HZ: f64 = 1000.0;
const KNEE_MEL: f64 = 15.0;

pub struct MelBasis {
    /// For each band, the bins whose weight is not zero.
    pub bands: Vec<Range<usize>>,
    /// The weights of those bins, band after band.
    pub weights: Vec<f32>,
    pub bins: usize,
}

impl MelBasis {
    /// For the spectrum of the plain sound, with `preemphasis` as a gain on each bin. So whatever turns a mel back into
    /// a spectrum undoes the pre-emphasis too, with no filter afterwards whose state a stream would have to keep.
    pub fn new(config: &MelConfig) -> Self {
        let mut basis = Self::after_emphasis(config);
        let gain = |bin: usize| {
            let cosine = (TAU * bin as f64 / config.n_fft as f64).cos();
            (1.0 + config.preemphasis * (config.preemphasis - 2.0 * cosine)).sqrt().powi(config.power as i32)
        };
        for (weight, bin) in basis.weights.iter_mut().zip(basis.bands.iter().cloned().flatten()) {
            *weight *= gain(bin) as f32;
        }
        basis
    }

    /// The bare triangles, for the spectrum of samples that have had their pre-emphasis.
    pub fn after_emphasis(config: &MelConfig) -> Self {
        let corner = |index: usize| centre_in_bank(config, index as f64 - 1.0);
        let hz = |bin: usize| bin as f64 * config.rate_of_bank() / config.n_fft as f64;
        let frequencies: Vec<f64> = (0..config.bins()).map(hz).collect();
        let first_above = |limit: f64| frequencies.partition_point(|&hz| hz <= limit);
        let mut basis = Self { bands: Vec::new(), weights: Vec::new(), bins: config.bins() };
        for band in 0..config.mels {
            let [left, centre, right] = [band, band + 1, band + 2].map(corner);
            let height = if config.norm == MelNorm::Area { 2.0 / (right - left) } else { 1.0 };
            let triangle = |hz: f64| ((hz - left) / (centre - left)).min((right - hz) / (right - centre)) * height;
            let bins = first_above(left)..first_above(right.next_down());
            basis.weights.extend(bins.clone().map(|bin| triangle(hz(bin)) as f32));
            basis.bands.push(bins);
        }
        basis
    }

    /// The whole matrix, `[mels, bins]`.
    pub fn dense(&self) -> Vec<f32> {
        let mut matrix = vec![0.0; self.bands.len() * self.bins];
        let places = self.bands.iter().enumerate().flat_map(|(band, bins)| bins.clone().map(move |bin| (band, bin)));
        for ((band, bin), &weight) in places.zip(&self.weights) {
            matrix[band * self.bins + bin] = weight;
        }
        matrix
    }

    /// Each band's bins with their weights.
    #[inline]
    pub fn triangles(&self) -> impl Iterator<Item = (Range<usize>, &[f32])> {
        let mut weights = self.weights.as_slice();
        self.bands.iter().map(move |bins| (bins.clone(), weights.split_off(..bins.len()).unwrap_or_default()))
    }

    /// What to tell the user about bands that fall between two bins, and so hold nothing but the floor.
    pub fn warning(&self) -> Option<String> {
        let empty = self.bands.iter().filter(|bins| bins.is_empty()).count();
        let all = self.bands.len();
        (empty > 0).then(|| {
            format!("{empty} of {all} mel bands are empty, as they cover no FFT bin; lower mel.mels or raise mel.n_fft")
        })
    }
}

/// In the sound's hertz. `fmin` is at band -1, and `fmax` one past the last.
pub fn band_centre(config: &MelConfig, band: f64) -> f64 {
    config.heard_hertz(centre_in_bank(config, band))
}

fn centre_in_bank(config: &MelConfig, band: f64) -> f64 {
    let low = to_mel(config.fmin, config.scale);
    let high = to_mel(config.fmax, config.scale);
    to_hz(low + (high - low) * (band + 1.0) / (config.mels + 1) as f64, config.scale)
}

fn slaney_log_step() -> f64 {
    6.4_f64.ln() / 27.0
}

pub fn to_mel(hz: f64, scale: MelScale) -> f64 {
    match scale {
        MelScale::Htk => 2595.0 * (1.0 + hz / 700.0).log10(),
        MelScale::Slaney if hz < KNEE_HZ => hz * KNEE_MEL / KNEE_HZ,
        MelScale::Slaney => KNEE_MEL + (hz / KNEE_HZ).ln() / slaney_log_step(),
    }
}

fn to_hz(mel: f64, scale: MelScale) -> f64 {
    match scale {
        MelScale::Htk => 700.0 * (10_f64.powf(mel / 2595.0) - 1.0),
        MelScale::Slaney if mel < KNEE_MEL => mel * KNEE_HZ / KNEE_MEL,
        MelScale::Slaney => KNEE_HZ * ((mel - KNEE_MEL) * slaney_log_step()).exp(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mel::{RECIPES, log_mel};

    #[test]
    fn a_bank_for_another_rate_has_that_rates_weights_at_other_frequencies() {
        let stretched = MelConfig::named("styletts2").unwrap();
        let plain = MelConfig { rate: 16000, bank_rate: 0, ..stretched.clone() };
        assert_eq!(MelBasis::new(&stretched).dense(), MelBasis::new(&plain).dense());
        assert_eq!(band_centre(&stretched, 30.0), 1.5 * band_centre(&plain, 30.0));
    }

    #[test]
    fn pre_emphasis_as_a_gain_on_the_bins_gives_a_tone_the_energy_that_the_filter_does() {
        for power in [1, 2] {
            let emphasised = MelConfig { preemphasis: 0.97, power, floor: 1e-10, ..MelConfig::default() };
            let plain = MelConfig { preemphasis: 0.0, ..emphasised.clone() };
            for bin in [20, 90, 300] {
                let tone: Vec<f32> = (0..4096).map(|n| (TAU * (bin * n) as f64 / 1024.0).sin() as f32).collect();
                let measured = |recipe: &MelConfig| -> f32 {
                    log_mel(&tone, recipe)[8 * 80..][..80].iter().map(|nats| nats.exp()).sum()
                };
                let weight = |recipe| -> f32 { MelBasis::new(recipe).dense()[bin..].iter().step_by(513).sum() };
                let ratio = measured(&emphasised) / measured(&plain) / (weight(&emphasised) / weight(&plain));
                assert!((ratio - 1.0).abs() < 1e-3, "power {power}, bin {bin}: {ratio}");
            }
        }
    }

    #[test]
    fn only_too_many_bands_leave_some_empty() {
        for name in RECIPES {
            assert_eq!(MelBasis::new(&MelConfig::named(name).unwrap()).warning(), None, "{name}");
        }
        let crowded = MelBasis::new(&MelConfig { n_fft: 256, win: 256, mels: 128, ..MelConfig::default() });
        let zero_rows = crowded.dense().chunks(129).filter(|row| row.iter().all(|&weight| weight == 0.0)).count();
        assert!(zero_rows > 0);
        assert!(crowded.warning().unwrap().starts_with(&format!("{zero_rows} of 128 mel bands are empty")));
    }
}
