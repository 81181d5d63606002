//! The recording behind a mel.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use super::guess::Guess;
use crate::audio::resample;
use crate::config::MelConfig;
use melwave_core::mel::band_centre;
use melwave_core::mel::log_mel;

/// A clip at each rate that has been asked for.
pub struct Audio<'a> {
    samples: &'a [f32],
    pub rate: u32,
    resampled: Mutex<HashMap<u32, Arc<Vec<f32>>>>,
    bandwidth: OnceLock<f64>,
}

impl<'a> Audio<'a> {
    pub fn new(samples: &'a [f32], rate: u32) -> Self {
        Self { samples, rate, resampled: Mutex::default(), bandwidth: OnceLock::new() }
    }

    /// Above this frequency the clip is 80 dB below its loudest band, as after resampling from a lower rate.
    pub fn bandwidth(&self) -> f64 {
        *self.bandwidth.get_or_init(|| {
            let config = MelConfig { hop: 1024, fmax: f64::from(self.rate) / 2.0, ..Guess::plain(self.rate, 96).mel };
            let mel = log_mel(self.samples, &config);
            let level = |band: usize| {
                mel.iter().skip(band).step_by(config.mels).sum::<f32>() / (mel.len() / config.mels) as f32
            };
            let least = (0..config.mels).map(level).fold(f32::MIN, f32::max) - 1e4f32.ln();
            band_centre(&config, (0..config.mels).rfind(|&band| level(band) > least).unwrap_or(0) as f64)
        })
    }

    pub fn at(&self, rate: u32) -> Arc<Vec<f32>> {
        let mut known = self.resampled.lock().unwrap();
        known.entry(rate).or_insert_with(|| Arc::new(resample(self.samples, self.rate, rate))).clone()
    }
}
