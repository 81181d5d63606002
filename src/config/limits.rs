//! The values that a config may have, and those that earn a warning.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::random_recipes::RANDOM;
use super::{Config, Difference, MelConfig, Overlay, TrainConfig, differences, recipe_names, suggestion};
use crate::error::{refusal, usage, within};
use melwave_core::mel::MelBasis;

const FRACTION: RangeInclusive<f64> = 0.0..=0.999_999;
const COUNT: RangeInclusive<u64> = 1..=1_000_000_000;

fn not_negative(key: &str, value: f64) -> Result<()> {
    if value >= 0.0 && value.is_finite() { Ok(()) } else { Err(refusal(key, value, "a finite number, 0 or more")) }
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        self.mel.validate()?;
        self.audio.validate()?;
        self.synth.validate()?;
        self.model.validate(&self.mel, self.dimensions())?;
        let (audio, train, synth) = Default::default();
        for Difference { key, left: value, .. } in differences(self, &Self { audio, train, synth, ..self.clone() }) {
            if let Some(reason) = self.model.lacks(&key) {
                let cause = format!("{key} is {value}, but {reason}");
                return Err(usage(cause, "leave it out, or choose another --config"));
            }
        }
        if !self.model.is_pitched() && self.train.recipes.iter().any(|name| name == RANDOM) {
            let cause =
                format!("{RANDOM:?} in train.recipes has other FFT sizes and hops, which need the pitch source");
            return Err(usage(cause, "leave it out, or set model.source to \"pitch\""));
        }
        within("train.segment_frames", self.train.segment_frames, self.least_frames()..=65_536)?;
        self.train.validate()
    }
}

impl TrainConfig {
    fn validate(&self) -> Result<()> {
        within("train.steps", self.steps, COUNT)?;
        within("train.batch_size", self.batch_size, 1..=65_536)?;
        within("train.micro_batches", self.micro_batches, 0..=65_536)?;
        not_negative("train.learning_rate", self.learning_rate)?;
        within("train.warmup_steps", self.warmup_steps, 0..=*COUNT.end())?;
        within("train.weight_decay", self.weight_decay, 0.0..=10.0)?;
        not_negative("train.clip_norm", self.clip_norm)?;
        within("train.ema_decay", self.ema_decay, FRACTION)?;
        within("train.mel_blur", self.mel_blur, 0.0..=1.0)?;
        within("train.tones", self.tones, 0.0..=1.0)?;
        within("train.vowels", self.vowels, 0.0..=1.0)?;
        within("train.pauses", self.pauses, 0.0..=1.0)?;
        within("the sum of train.tones, vowels and pauses", self.tones + self.vowels + self.pauses, 0.0..=1.0)?;
        within("the length of train.recipes", self.recipes.len(), 0..=64)?;
        if let Some(name) = self.recipes.iter().find(|&name| name != RANDOM && MelConfig::named(name).is_none()) {
            return Err(usage(
                format!("train.recipes has {name:?}, which is unknown"),
                suggestion(name, &[recipe_names(), vec![RANDOM]].concat()),
            ));
        }
        within("train.speed_percent", self.speed_percent, 0.0..=50.0)?;
        within("train.input_noise", self.input_noise, 0.0..=64.0)?;
        within("train.gain_offset_db", self.gain_offset_db, -60.0..=60.0)?;
        within("train.gain_db", self.gain_db, 0.0..=60.0)
    }
}

/// A recipe's `fmax` is out of place at this many times its rate.
const FAR_HIGHER: f64 = 1.4;

/// Warnings about settings that work, and that few would choose knowingly. `mel` was resolved from `overlays`.
pub fn doubts(mel: &MelConfig, overlays: &[Overlay]) -> Vec<String> {
    let last = |key: &str| overlays.iter().rposition(|overlay| overlay.keys.contains_key(key));
    let is_outgrown =
        |named: MelConfig| mel.fmax == named.fmax && f64::from(mel.rate) >= FAR_HIGHER * f64::from(named.rate);
    let is_left_over = last("mel.fmax") < last("mel.rate") && MelConfig::named(&mel.recipe).is_some_and(is_outgrown);
    let narrow = is_left_over.then(|| {
        let fmax = mel.fmax;
        let nyquist = mel.rate / 2;
        format!("mel.fmax is still {fmax}, so the mels say nothing of the sound from there to {nyquist} Hz; set it too")
    });
    MelBasis::new(mel).warning().into_iter().chain(narrow).collect()
}
