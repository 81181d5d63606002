//! The `[mel]` section and its named recipes.

use std::fmt::Display;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::limits::refusal;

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

/// A mel is `(log(clamp(basis × (|STFT|² + epsilon)^(power / 2), floor, ceiling)) + shift) × factor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MelConfig {
    pub recipe: String,
    pub rate: u32,
    pub n_fft: usize,
    /// Length of the periodic Hann window, centred in `n_fft`.
    pub win: usize,
    pub hop: usize,
    pub mels: usize,
    pub fmin: f64,
    pub fmax: f64,
    /// Samples reflected at each end of a clip.
    pub pad: usize,
    pub scale: MelScale,
    pub norm: MelNorm,
    /// 1 for the magnitude spectrum, 2 for the power spectrum.
    pub power: u32,
    pub epsilon: f64,
    pub log: LogBase,
    pub floor: f64,
    /// 0 turns it off.
    pub ceiling: f64,
    /// Logarithms further than this below the clip's largest are raised to that level; 0 turns it off.
    pub dynamic_range: f64,
    pub shift: f64,
    pub factor: f64,
    pub drop_last_frame: bool,
}

pub const RECIPES: [&str; 7] = ["tacotron2", "nv-wavenet", "hifigan", "bigvgan", "vocos", "whisper", "whisper-v3"];

const LARGEST_FFT: usize = 8192;
const MOST_MELS: usize = 512;

impl LogBase {
    /// What a natural logarithm is multiplied by.
    pub fn per_nat(self) -> f32 {
        match self {
            Self::Ln => 1.0,
            Self::Log10 => std::f32::consts::LOG10_E,
        }
    }
}

impl Default for MelConfig {
    fn default() -> Self {
        Self {
            recipe: "tacotron2".into(),
            rate: 22050,
            n_fft: 1024,
            win: 1024,
            hop: 256,
            mels: 80,
            fmin: 0.0,
            fmax: 8000.0,
            pad: 512,
            scale: MelScale::Slaney,
            norm: MelNorm::Area,
            power: 1,
            epsilon: 0.0,
            log: LogBase::Ln,
            floor: 1e-5,
            ceiling: 0.0,
            dynamic_range: 0.0,
            shift: 0.0,
            factor: 1.0,
            drop_last_frame: false,
        }
    }
}

impl MelConfig {
    /// Rounded up.
    pub fn frames_in(&self, seconds: f64) -> usize {
        (seconds * f64::from(self.rate) / self.hop as f64).ceil() as usize
    }

    /// One of [`RECIPES`].
    pub fn named(recipe: &str) -> Option<Self> {
        let base = Self { recipe: recipe.into(), ..Self::default() };
        let wide = Self { rate: 24000, mels: 100, fmax: 12000.0, ..base.clone() };
        let whisper = Self {
            rate: 16000,
            n_fft: 400,
            win: 400,
            hop: 160,
            pad: 200,
            power: 2,
            log: LogBase::Log10,
            floor: 1e-10,
            dynamic_range: 8.0,
            shift: 4.0,
            factor: 0.25,
            drop_last_frame: true,
            ..base.clone()
        };
        Some(match recipe {
            "tacotron2" => base,
            "nv-wavenet" => Self { rate: 16000, n_fft: 800, win: 800, hop: 200, pad: 400, ..base },
            "hifigan" => Self { pad: 384, epsilon: 1e-9, ..base },
            "bigvgan" => Self { pad: 384, epsilon: 1e-9, ..wide },
            "vocos" => Self { scale: MelScale::Htk, norm: MelNorm::None, floor: 1e-7, ..wide },
            "whisper" => whisper,
            "whisper-v3" => Self { mels: 128, ..whisper },
            _ => return None,
        })
    }

    pub fn bins(&self) -> usize {
        self.n_fft / 2 + 1
    }

    /// `ceiling`, as a bound that is always there.
    pub fn largest_energy(&self) -> f32 {
        if self.ceiling > 0.0 { self.ceiling as f32 } else { f32::MAX }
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
        count("win", self.win, 2, self.n_fft, " (mel.n_fft)")?;
        count("hop", self.hop, 1, self.n_fft, " (mel.n_fft)")?;
        count("pad", self.pad, 0, LARGEST_FFT, "")?;
        count("mels", self.mels, 1, MOST_MELS, "")?;
        count("power", self.power as usize, 1, 2, "")?;
        let nyquist = f64::from(self.rate) / 2.0;
        let rule = format!("above 0 and at most {nyquist}, the Nyquist frequency of mel.rate");
        require(self.fmax > 0.0 && self.fmax <= nyquist, "fmax", &self.fmax, rule)?;
        let rule = format!("at least 0 and below {} (mel.fmax)", self.fmax);
        require(self.fmin >= 0.0 && self.fmin < self.fmax, "fmin", &self.fmin, rule)?;
        for (key, value, least) in [
            ("epsilon", self.epsilon, 0.0),
            ("floor", self.floor, 1e-30),
            ("dynamic_range", self.dynamic_range, 0.0),
            ("shift", self.shift, -1e6),
            ("factor", self.factor, 1e-6),
        ] {
            require((least..=1e6).contains(&value), key, &value, format!("from {least:e} to 1e6"))?;
        }
        let holds = self.ceiling == 0.0 || (self.ceiling > self.floor && self.ceiling.is_finite());
        require(holds, "ceiling", &self.ceiling, "above mel.floor, or 0 for none".into())
    }

    /// Each value that changes the mel, as `key is OWN, not OTHER`. The recipe's name is not one.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let [own, other] = [self, other].map(|config| serde_json::json!(config));
        let keys = own.as_object().into_iter().flatten();
        keys.filter(|&(key, value)| key != "recipe" && *value != other[key])
            .map(|(key, value)| format!("mel.{key} is {value}, not {}", other[key]))
            .collect()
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
        assert_eq!(counts, [11, 11, 10, 10, 11, 10, 10]);
    }

    #[test]
    fn impossible_values_are_refused_by_key() {
        let base = MelConfig::default;
        for (key, config) in [
            ("mel.hop", MelConfig { hop: 1025, ..base() }),
            ("mel.hop", MelConfig { hop: 0, ..base() }),
            ("mel.mels", MelConfig { mels: 0, ..base() }),
            ("mel.fmax", MelConfig { fmax: 11026.0, ..base() }),
            ("mel.fmin", MelConfig { fmin: f64::NAN, ..base() }),
            ("mel.floor", MelConfig { floor: 0.0, ..base() }),
            ("mel.ceiling", MelConfig { ceiling: 1e-6, ..base() }),
        ] {
            assert!(config.validate().unwrap_err().to_string().starts_with(key), "{key}");
        }
    }

    #[test]
    fn differences_name_values_and_not_recipes() {
        let hifigan = MelConfig::named("hifigan").unwrap();
        let differences = hifigan.differences(&MelConfig::default());
        assert_eq!(differences, ["mel.pad is 384, not 512", "mel.epsilon is 1e-9, not 0.0"]);
        assert!(MelConfig { pad: 512, epsilon: 0.0, ..hifigan }.differences(&MelConfig::default()).is_empty());
    }
}
