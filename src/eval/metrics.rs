//! The figures that say how like a recording its copy is.

use serde::Serialize;

use super::copies::{Origin, Take};
use super::levels::{level_db, loudness};
use super::pitch::{self, Octaves};
use super::stoi::stoi;
use crate::config::MelConfig;
use crate::features::log_mel;

/// A pitch further off than this is nearer to another note.
const MISSED_CENTS: f64 = 50.0;
/// Files that are further than this from their recordings' loudness were normalised, by no fault of their vocoder.
const NORMALISED_DB: f32 = 0.5;

/// A copy that is not in step with its recording has only the levels.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metrics {
    pub mel_l1: Option<f64>,
    /// Too little speech has none.
    pub stoi: Option<f64>,
    /// The median error, in frames that are voiced in both.
    pub pitch_cents: Option<f64>,
    /// Of the frames that are voiced in either, the share with another note or none.
    pub pitch_misses: Option<f64>,
    pub level_db: Vec<f64>,
    pub delay_ms: Option<f64>,
}

impl Metrics {
    pub fn is_in_step(&self) -> bool {
        self.delay_ms.is_some()
    }

    /// Each figure over those that have it.
    pub fn mean<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let all: Vec<&Self> = all.collect();
        let mean = |figure: &dyn Fn(&Self) -> Option<f64>| {
            let values: Vec<f64> = all.iter().filter_map(|own| figure(own)).collect();
            (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
        };
        Self {
            mel_l1: mean(&|own| own.mel_l1),
            stoi: mean(&|own| own.stoi),
            pitch_cents: mean(&|own| own.pitch_cents),
            pitch_misses: mean(&|own| own.pitch_misses),
            level_db: (0..).map_while(|band| mean(&|own| own.level_db.get(band).copied())).collect(),
            delay_ms: mean(&|own| own.delay_ms),
        }
    }
}

/// A recording, ready to have its copies measured.
pub struct Reference<'a> {
    pub samples: Vec<f32>,
    pub recipe: &'a MelConfig,
    pitch: Vec<Octaves>,
}

impl<'a> Reference<'a> {
    pub fn new(samples: Vec<f32>, recipe: &'a MelConfig) -> Self {
        Self { pitch: pitch::track(&samples, recipe.rate), samples, recipe }
    }

    pub fn measure(&self, take: &Take) -> Metrics {
        let rate = self.recipe.rate;
        let Some(covered) = take.covered(self.samples.len()) else {
            return Metrics { level_db: level_db(&self.samples, take.samples, rate), ..Metrics::default() };
        };
        let padded = take.excerpt(&(0..self.samples.len()));
        let pitch = pitch::track(&padded, rate);
        let frames = || self.pitch.iter().zip(&pitch);
        let voiced = frames().filter(|(own, other)| own.is_some() || other.is_some()).count();
        let mut cents: Vec<f64> =
            frames().filter_map(|(&own, &other)| Some(1200.0 * f64::from((own? - other?).abs()))).collect();
        cents.sort_by(f64::total_cmp);
        let hits = cents.partition_point(|&error| error <= MISSED_CENTS);

        let recording = &self.samples[covered.clone()];
        let copy = &padded[covered];
        let gain = (take.origin == Origin::Unknown).then(|| loudness(recording, rate) / loudness(copy, rate));
        let gain = gain.filter(|gain| 20.0 * gain.log10().abs() > NORMALISED_DB).unwrap_or(1.0);
        let levelled: Vec<f32> = copy.iter().map(|sample| gain * sample).collect();
        Metrics {
            mel_l1: Some(mel_l1(recording, &levelled, self.recipe)),
            stoi: stoi(recording, copy, rate),
            pitch_cents: cents.get(cents.len() / 2).copied(),
            pitch_misses: (voiced > 0).then(|| 1.0 - hits as f64 / voiced as f64),
            level_db: level_db(recording, copy, rate),
            delay_ms: take.delay.map(|delay| 1e3 * delay as f64 / f64::from(rate)),
        }
    }
}

/// As many samples of both as the shorter clip has.
pub fn equally_long<'a>(first: &'a [f32], second: &'a [f32]) -> [&'a [f32]; 2] {
    [first, second].map(|clip| &clip[..first.len().min(second.len())])
}

/// The mean absolute difference between the log-mels of two clips.
pub fn mel_l1(original: &[f32], copy: &[f32], config: &MelConfig) -> f64 {
    let [first, second] = equally_long(original, copy).map(|clip| log_mel(clip, config));
    first.iter().zip(&second).map(|(a, b)| f64::from((a - b).abs())).sum::<f64>() / first.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use melwave_kernels::random::Random;

    use super::*;

    #[test]
    fn a_gain_is_a_distance_of_its_logarithm() {
        let mut random = Random::new("mel distance", &[]);
        let noise: Vec<f32> = (0..6_000).map(|_| random.within(0.3)).collect();
        let louder: Vec<f32> = noise[..5_000].iter().map(|sample| 2.0 * sample).collect();
        assert_eq!(mel_l1(&noise, &noise, &MelConfig::default()), 0.0);
        assert!((mel_l1(&noise, &louder, &MelConfig::default()) - 2f64.ln()).abs() < 1e-5);
    }

    #[test]
    fn a_sharp_copy_is_off_by_its_cents_and_a_lost_voice_is_a_miss() {
        let tone = |cents: f32| {
            let turn = std::f32::consts::TAU * 200.0 * (cents / 1200.0).exp2() / 22_050.0;
            Vec::from_iter((0..22_050).map(|n| 0.3 * (turn * n as f32).sin()))
        };
        let recipe = MelConfig::default();
        let reference = Reference::new(tone(0.0), &recipe);
        let half = [&tone(0.0)[..11_025], &[0.0; 11_025]].concat();
        for (copy, cents, misses) in [(tone(20.0), 20.0, 0.0), (tone(-700.0), 700.0, 1.0), (half, 0.0, 0.5)] {
            let found = reference.measure(&Take::leading(&copy));
            assert!((found.pitch_cents.unwrap() - cents).abs() < 0.5, "{found:?}");
            assert!((found.pitch_misses.unwrap() - misses).abs() < 0.03, "{found:?}");
        }
    }
}
