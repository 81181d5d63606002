//! The mels of other toolkits, by name.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{LogBase, MelConfig, MelNorm, MelScale, PadMode, Window};

pub const RECIPES: [&str; 13] = [
    "tacotron2",
    "nv-wavenet",
    "hifigan",
    "bigvgan",
    "vocos",
    "whisper",
    "whisper-v3",
    "parallel-wavegan",
    "speecht5",
    "coqui",
    "coqui-ln",
    "nemo",
    "bigvgan-44k",
];

impl Default for MelConfig {
    fn default() -> Self {
        Self {
            recipe: "tacotron2".into(),
            rate: 22050,
            n_fft: 1024,
            win: 1024,
            window: Window::Periodic,
            hop: 256,
            mels: 80,
            fmin: 0.0,
            fmax: 8000.0,
            pad: 512,
            pad_mode: PadMode::Reflect,
            scale: MelScale::Slaney,
            norm: MelNorm::Area,
            power: 1,
            epsilon: 0.0,
            log: LogBase::Ln,
            floor: 1e-5,
            ceiling: 0.0,
            offset: 0.0,
            dynamic_range: 0.0,
            shift: 0.0,
            factor: 1.0,
            drop_last_frame: false,
            stats: Vec::new(),
        }
    }
}

impl MelConfig {
    /// From a `[mel]` section as JSON. What it leaves out is its named recipe's, but a window that filled the FFT still does.
    pub fn from_keys(keys: &Map<String, Value>) -> Result<Self> {
        let named = match keys.get("recipe") {
            Some(name) => {
                name.as_str().and_then(Self::named).with_context(|| format!("the recipe {name} is unknown"))?
            }
            None => Self::default(),
        };
        let mut all = json!(named);
        if let Some(n_fft) = keys.get("n_fft").filter(|_| named.win == named.n_fft) {
            all["win"] = n_fft.clone();
        }
        keys.iter().for_each(|(key, value)| all[key] = value.clone());
        let recipe: Self = serde_json::from_value(all)?;
        recipe.validate().map(|()| recipe)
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
        let wavegan = Self { fmin: 80.0, fmax: 7600.0, log: LogBase::Log10, floor: 1e-10, ..base.clone() };
        Some(match recipe {
            "tacotron2" => base,
            "nv-wavenet" => Self { rate: 16000, n_fft: 800, win: 800, hop: 200, pad: 400, ..base },
            "hifigan" => Self { pad: 384, epsilon: 1e-9, ..base },
            "bigvgan" => Self { pad: 384, epsilon: 1e-9, ..wide },
            "vocos" => Self { scale: MelScale::Htk, norm: MelNorm::None, floor: 1e-7, ..wide },
            "whisper" => whisper,
            "whisper-v3" => Self { mels: 128, ..whisper },
            "parallel-wavegan" => wavegan,
            "speecht5" => Self { rate: 16000, ..wavegan },
            // Decibels less 20, with -100 to 0 mapped to ±4 and clipped there.
            "coqui" => {
                Self { fmax: 11025.0, log: LogBase::Log10, floor: 1e-4, ceiling: 10.0, shift: 1.5, factor: 1.6, ..base }
            }
            "coqui-ln" => Self { floor: 1e-8, ..base },
            "nemo" => Self { window: Window::Symmetric, floor: 0.0, offset: 1e-5, ..base },
            "bigvgan-44k" => Self {
                rate: 44100,
                n_fft: 2048,
                win: 2048,
                hop: 512,
                pad: 768,
                mels: 128,
                fmax: 22050.0,
                epsilon: 1e-9,
                ..base
            },
            _ => return None,
        })
    }
}
