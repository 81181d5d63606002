//! How a mel is made: the `[mel]` section, the named recipes, and the arithmetic.

mod analyzer;
mod basis;
pub mod f0;
mod framing;
mod levels;
mod precise;
mod recipes;
mod scale;
pub mod silence;

use std::fmt::Display;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::error::refusal;

pub use analyzer::{Analyzer, for_each_chunk, limit_range, log_mel};
pub use basis::{MelBasis, band_centre, to_mel};
pub use framing::{copy_reflected, emphasise, emphasise_and_pad, precise_window, window};
pub use recipes::{RECIPES, other_names, recipe_names};
pub use scale::{ScaleCheck, Tally};
pub use silence::Silence;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MelScale {
    Slaney,
    Htk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MelNorm {
    Area,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogBase {
    Ln,
    Log10,
}

/// Of a Hann window: whether it spans `win` samples, or one less, so that its last weight is zero like its first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Window {
    #[default]
    Periodic,
    Symmetric,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PadMode {
    #[default]
    Reflect,
    Zeros,
}

/// A band's energy is `basis × (|STFT|² + epsilon)^(power / 2)`, and its value
/// `(log(clamp(energy, floor, ceiling) + offset) + shift) × factor`, standardised by `stats`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MelConfig {
    pub recipe: String,
    pub rate: u32,
    /// The STFT is of `x[n] - preemphasis × x[n - 1]`. What is spoken is `x`.
    #[serde(default)]
    pub preemphasis: f64,
    pub n_fft: usize,
    /// Length of the Hann window, centred in `n_fft`.
    pub win: usize,
    #[serde(default)]
    pub window: Window,
    pub hop: usize,
    pub mels: usize,
    pub fmin: f64,
    pub fmax: f64,
    /// The rate that the filter bank was made for, and in whose hertz `fmin` and `fmax` are. 0 stands for `rate`.
    #[serde(default)]
    pub bank_rate: u32,
    /// Samples added at each end of a clip.
    pub pad: usize,
    #[serde(default)]
    pub pad_mode: PadMode,
    pub scale: MelScale,
    pub norm: MelNorm,
    /// 1 for the magnitude spectrum, 2 for the power spectrum.
    pub power: u32,
    pub epsilon: f64,
    pub log: LogBase,
    pub floor: f64,
    /// 0 turns it off.
    pub ceiling: f64,
    #[serde(default)]
    pub offset: f64,
    /// Logarithms further than this below the clip's largest are raised to that level; 0 turns it off.
    pub dynamic_range: f64,
    pub shift: f64,
    pub factor: f64,
    pub drop_last_frame: bool,
    /// Empty, or a row of each band's mean and a row of its scale.
    #[serde(default)]
    pub stats: Vec<Vec<f64>>,
}

const LARGEST_FFT: usize = 8192;
pub const MOST_MELS: usize = 512;

impl MelConfig {
    /// Rounded up.
    pub fn frames_in(&self, seconds: f64) -> usize {
        (seconds * f64::from(self.rate) / self.hop as f64).ceil() as usize
    }

    pub fn bins(&self) -> usize {
        self.n_fft / 2 + 1
    }

    /// The rate at which the filter bank takes the bins to lie.
    pub fn rate_of_bank(&self) -> f64 {
        f64::from(if self.bank_rate == 0 { self.rate } else { self.bank_rate })
    }

    /// Where a frequency of the filter bank lies in the sound.
    pub fn heard_hertz(&self, of_bank: f64) -> f64 {
        of_bank * (f64::from(self.rate) / self.rate_of_bank())
    }

    /// Samples from the window's first zero to its second.
    pub fn window_period(&self) -> usize {
        self.win - usize::from(self.window == Window::Symmetric)
    }

    /// The pad that aligns these frames as the named recipe aligns its own: centred on a hop's start, or on its middle.
    pub fn fitting_pad(&self) -> usize {
        let is_on_start = Self::named(&self.recipe).is_none_or(|named| 2 * named.pad == named.n_fft);
        self.n_fft.saturating_sub(if is_on_start { 0 } else { self.hop }) / 2
    }

    /// How many columns the mel of a clip has.
    pub fn columns(&self, samples: usize) -> usize {
        let Some(slack) = (samples + 2 * self.pad).checked_sub(self.n_fft) else { return 0 };
        slack / self.hop + usize::from(!self.drop_last_frame)
    }

    /// Refuses values from which no mel can be computed.
    pub fn validate(&self) -> Result<()> {
        let require = |holds: bool, key: &str, value: &dyn Display, rule: String| {
            if holds { Ok(()) } else { Err(refusal(&format!("mel.{key}"), value, &rule)) }
        };
        let count = |key: &str, value: usize, least: usize, most: usize, name: &str| {
            require((least..=most).contains(&value), key, &value, format!("from {least} to {most}{name}"))
        };
        count("rate", self.rate as usize, 1000, 384_000, "")?;
        count("n_fft", self.n_fft, 16, LARGEST_FFT, "")?;
        count("win", self.win, 2 + usize::from(self.window == Window::Symmetric), self.n_fft, " (mel.n_fft)")?;
        count("hop", self.hop, 1, self.n_fft, " (mel.n_fft)")?;
        count("pad", self.pad, 0, LARGEST_FFT, "")?;
        count("mels", self.mels, 1, MOST_MELS, "")?;
        count("power", self.power as usize, 1, 2, "")?;
        require((0.0..=1.0).contains(&self.preemphasis), "preemphasis", &self.preemphasis, "from 0 to 1".into())?;
        if self.bank_rate != 0 {
            count("bank_rate", self.bank_rate as usize, 1000, 384_000, ", or 0 for mel.rate")?;
        }
        let nyquist = self.rate_of_bank() / 2.0;
        let rate_key = if self.bank_rate == 0 { "rate" } else { "bank_rate" };
        let rule = format!("above 0 and at most {nyquist}, the Nyquist frequency of mel.{rate_key}");
        require(self.fmax > 0.0 && self.fmax <= nyquist, "fmax", &self.fmax, rule)?;
        let rule = format!("at least 0 and below {} (mel.fmax)", self.fmax);
        require(self.fmin >= 0.0 && self.fmin < self.fmax, "fmin", &self.fmin, rule)?;
        for (key, value, least) in [
            ("epsilon", self.epsilon, 0.0),
            ("offset", self.offset, 0.0),
            ("floor", self.floor, if self.offset >= 1e-30 { 0.0 } else { 1e-30 }),
            ("dynamic_range", self.dynamic_range, 0.0),
            ("shift", self.shift, -1e6),
            ("factor", self.factor, 1e-6),
        ] {
            require((least..=1e6).contains(&value), key, &value, format!("from {least:e} to 1e6"))?;
        }
        let holds = self.ceiling == 0.0 || (self.ceiling > self.floor && self.ceiling.is_finite());
        require(holds, "ceiling", &self.ceiling, "above mel.floor, or 0 for none".into())?;
        if self.stats.is_empty() {
            return Ok(());
        }
        let lengths: Vec<usize> = self.stats.iter().map(Vec::len).collect();
        let rule = format!("a row of {0} means and a row of {0} scales, one for each of mel.mels", self.mels);
        require(lengths == [self.mels; 2], "stats", &format!("{} rows of {}", lengths.len(), lengths[0]), rule)?;
        self.stats[0].iter().zip(&self.stats[1]).enumerate().try_for_each(|(band, (mean, scale))| {
            let holds = mean.abs() <= 1e6 && (1e-6..=1e6).contains(scale);
            let pair = format!("{mean} ± {scale} in band {band}");
            require(holds, "stats", &pair, "a mean within ±1e6 and a scale from 1e-6 to 1e6".into())
        })
    }

    /// Each value that changes the mel, as `key is OWN, not OTHER`. The recipe's name is not one.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let [own, theirs] = [self, other].map(|config| serde_json::json!(config));
        let keys = own.as_object().into_iter().flatten();
        let describe = |(key, value): (&String, _)| match key.as_str() {
            "stats" if self.stats.is_empty() => "mel.stats is not set".into(),
            "stats" if other.stats.is_empty() => "mel.stats is set".into(),
            "stats" => "mel.stats has other numbers".into(),
            _ => format!("mel.{key} is {value}, not {}", theirs[key]),
        };
        keys.filter(|&(key, value)| key != "recipe" && *value != theirs[key]).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_recipe_is_valid_and_has_its_frame_count() {
        let counts = RECIPES.map(|name| {
            let recipe = MelConfig::named(name).unwrap();
            recipe.validate().unwrap();
            recipe.columns(10 * recipe.hop + 7)
        });
        assert_eq!(
            counts,
            [11, 11, 10, 10, 11, 10, 10, 11, 11, 11, 11, 11, 10, 10, 10, 10, 10, 10, 11, 11, 11, 11, 11]
        );
    }

    #[test]
    fn impossible_values_are_refused_by_key() {
        let base = MelConfig::default;
        for (key, config) in [
            ("mel.hop", MelConfig { hop: 1025, ..base() }),
            ("mel.hop", MelConfig { hop: 0, ..base() }),
            ("mel.mels", MelConfig { mels: 0, ..base() }),
            ("mel.fmax", MelConfig { fmax: 11026.0, ..base() }),
            ("mel.fmax", MelConfig { bank_rate: 15000, ..base() }),
            ("mel.bank_rate", MelConfig { bank_rate: 16, ..base() }),
            ("mel.preemphasis", MelConfig { preemphasis: -0.97, ..base() }),
            ("mel.fmin", MelConfig { fmin: f64::NAN, ..base() }),
            ("mel.floor", MelConfig { floor: 0.0, ..base() }),
            ("mel.offset", MelConfig { offset: -1.0, ..base() }),
            ("mel.stats", MelConfig { stats: vec![vec![1.0; 79]; 2], ..base() }),
            ("mel.stats", MelConfig { stats: vec![vec![1.0; 80]], ..base() }),
            ("mel.stats", MelConfig { stats: vec![vec![0.0; 80]; 2], ..base() }),
            ("mel.ceiling", MelConfig { ceiling: 1e-6, ..base() }),
        ] {
            assert!(config.validate().unwrap_err().to_string().starts_with(key), "{key}");
        }
    }

    #[test]
    fn differences_name_values_and_not_recipes() {
        let hifigan = MelConfig::named("hifigan").unwrap();
        let mut differences = hifigan.differences(&MelConfig::default());
        // Their order depends on a feature of serde_json.
        differences.sort();
        assert_eq!(differences, ["mel.epsilon is 1e-9, not 0.0", "mel.pad is 384, not 512"]);
        assert!(MelConfig { pad: 512, epsilon: 0.0, ..hifigan }.differences(&MelConfig::default()).is_empty());
    }
}
