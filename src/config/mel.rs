//! The `[mel]` section and its named recipes.

use serde::{Deserialize, Serialize};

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

/// A mel is `(log(max(basis × (|STFT|² + epsilon)^(power / 2), floor)) + shift) × factor`.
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
    /// Logarithms further than this below the clip's largest are raised to that level; 0 turns it off.
    pub dynamic_range: f64,
    pub shift: f64,
    pub factor: f64,
    pub drop_last_frame: bool,
}

pub const RECIPES: [&str; 7] = ["tacotron2", "nv-wavenet", "hifigan", "bigvgan", "vocos", "whisper", "whisper-v3"];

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
            dynamic_range: 0.0,
            shift: 0.0,
            factor: 1.0,
            drop_last_frame: false,
        }
    }
}

impl MelConfig {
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
}
