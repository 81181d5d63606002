//! Whether the settings that fit best are the mel's own. The best of many wrong ones fits too, after a fashion.

use std::fmt;

use rayon::prelude::*;

use super::evidence::{Evidence, median};
use super::guess::Guess;
use super::search::BLUR;
use crate::config::{LogBase, MelConfig};

/// An error that lasts from frame to frame, by this correlation, is not noise.
const LASTING: f64 = 0.2;
/// As a share of a band's deviation. Another resampler, or rounding to 16 bits, leaves less in the loud values.
const SLIGHT: f64 = 0.002;
/// Settings whose misfit is within this ratio fit as well, since no model of smoothing is right.
const AS_WELL: f64 = 1.03;
/// How far a rival's window is from the best one's, as a ratio.
const OTHER_WINDOW: f64 = 1.25;

#[derive(Debug)]
pub enum Doubt {
    /// The mel is as sharp as the recording's, and yet differs from it by more than noise.
    MissingStep,
    /// These fit as well.
    Rival(Box<MelConfig>),
}

impl Doubt {
    /// A clause about the settings that fit `best`.
    pub fn describe(&self, best: &MelConfig) -> String {
        match self {
            Self::MissingStep => format!("no setting reproduces it, and the nearest are {}", Outline(best)),
            Self::Rival(rival) => {
                format!("several settings fit as well, such as {}, or {}", Outline(best), Outline(rival))
            }
        }
    }
}

struct Outline<'a>(&'a MelConfig);

impl fmt::Display for Outline<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MelConfig { rate, n_fft, win, hop, fmin, fmax, .. } = self.0;
        write!(f, "{rate} Hz with n_fft {n_fft}, win {win}, hop {hop} and bands from {fmin} to {fmax} Hz")
    }
}

impl Evidence<'_> {
    /// Judged by the louder half of each band's values, which noise in the recording leaves alone.
    pub fn leaves_only_noise(&self, guess: &Guess) -> bool {
        let predicted = self.predict(guess);
        let mut count = 0.0;
        let mut variance = 0.0;
        let mut covariance = 0.0;
        for band in 0..self.passband(guess) {
            let places = (band..predicted.len()).step_by(self.mels);
            let middle = median(places.clone().map(|at| predicted[at].into()));
            let error = |at: usize| f64::from(self.given[at] - predicted[at]);
            let is_loud = |at: usize| f64::from(predicted[at]) > middle;
            for at in places.skip(1).filter(|&at| is_loud(at) && is_loud(at - self.mels)) {
                count += 1.0;
                variance += error(at).powi(2);
                covariance += error(at) * error(at - self.mels);
            }
        }
        covariance <= LASTING * variance || covariance <= count * (SLIGHT * self.spread).powi(2)
    }

    /// Another rate, FFT or window that fits as well as `best`, and needs no more gain or resampling to do so.
    pub fn rival(&self, best: &Guess, expected_rate: u32) -> Option<MelConfig> {
        let mut plain = Guess { contrast: 1.0, ..best.clone() };
        plain.mel =
            MelConfig { log: LogBase::Ln, shift: 0.0, factor: 1.0, dynamic_range: 0.0, stats: Vec::new(), ..plain.mel };
        let rates = self.rates_for(&plain, expected_rate);
        let mut others: Vec<Guess> = rates.iter().flat_map(|&rate| self.at_rate(&plain, rate)).collect();
        others.retain(|other| (other.mel.rate, other.mel.n_fft) != (best.mel.rate, best.mel.n_fft));
        for ratio in [OTHER_WINDOW, OTHER_WINDOW.recip()] {
            let win = (ratio * best.mel.win as f64) as usize;
            if win <= best.mel.n_fft {
                others.push(plain.with(|other| other.set_window(win, best.mel.n_fft)));
            }
        }
        let assumptions = |mel: &MelConfig| {
            usize::from(mel.shift != 0.0 || !mel.stats.is_empty()) + usize::from(mel.rate != self.audio.rate)
        };
        others.retain(|other| assumptions(&other.mel) <= assumptions(&best.mel));
        let limit = AS_WELL * self.misfit(&plain);
        others.into_par_iter().find_map_first(|other| {
            let other = self.descend(other, &BLUR, 0.3, 0.1);
            let rival = (other.misfit < limit).then(|| self.with_levels(&other.guess).recipe())??;
            (assumptions(&rival) <= assumptions(&best.mel)).then_some(rival)
        })
    }
}
