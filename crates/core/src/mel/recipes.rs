//! The mels of other toolkits, by name.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::{LogBase, MelConfig, MelNorm, MelScale, PadMode, Window};

pub const RECIPES: [&str; 23] = [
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
    "bigvgan-22k",
    "cosyvoice2",
    "cosyvoice3",
    "diffsinger",
    "gpt-sovits-v4",
    "audioldm",
    "parallel-wavegan-24k",
    "f5",
    "sv2tts",
    "styletts2",
];

/// Toolkits that took over another's mel, and that recipe.
const ALIASES: [(&str, &str); 5] = [
    ("matcha", "hifigan"),
    ("cosyvoice", "hifigan"),
    ("indextts2", "bigvgan-22k"),
    ("seed-vc", "bigvgan-22k"),
    ("chatterbox", "cosyvoice2"),
];

/// The other systems that have the mel of one of [`RECIPES`].
pub fn other_names(recipe: &str) -> impl Iterator<Item = &'static str> {
    ALIASES.into_iter().filter(move |(_, own)| *own == recipe).map(|(alias, _)| alias)
}

/// Every name that [`MelConfig::named`] knows.
pub fn recipe_names() -> Vec<&'static str> {
    RECIPES.into_iter().chain(ALIASES.map(|(alias, _)| alias)).collect()
}

/// What is left of a name however its authors write it: `F5-TTS` is `f5`, and `HiFi-GAN` is `hifigan`.
fn bare(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_', ' '], "").trim_end_matches("tts").into()
}

impl Default for MelConfig {
    fn default() -> Self {
        Self {
            recipe: "tacotron2".into(),
            rate: 22050,
            preemphasis: 0.0,
            n_fft: 1024,
            win: 1024,
            window: Window::Periodic,
            hop: 256,
            mels: 80,
            fmin: 0.0,
            fmax: 8000.0,
            bank_rate: 0,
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

    /// One of [`RECIPES`], by that name or another of its own. Case, hyphens and a final `TTS` do not matter.
    pub fn named(name: &str) -> Option<Self> {
        let typed = bare(name);
        let name = recipe_names().into_iter().find(|known| bare(known) == typed)?;
        let recipe = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, recipe)| recipe);
        let base = Self { recipe: recipe.into(), ..Self::default() };
        let hifigan = Self { pad: 384, epsilon: 1e-9, ..base.clone() };
        let framed =
            |rate, n_fft, hop| Self { rate, n_fft, win: n_fft, hop, pad: (n_fft - hop) / 2, ..hifigan.clone() };
        let wide = Self { rate: 24000, mels: 100, fmax: 12000.0, ..base.clone() };
        let vocos = Self { scale: MelScale::Htk, norm: MelNorm::None, floor: 1e-7, ..wide.clone() };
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
        // Decibels less 20, with -100 to 0 mapped to ±4 and clipped there.
        let clipped = Self { log: LogBase::Log10, floor: 1e-4, ceiling: 10.0, shift: 1.5, factor: 1.6, ..base.clone() };
        Some(match recipe {
            "tacotron2" => base,
            "nv-wavenet" => Self { rate: 16000, n_fft: 800, win: 800, hop: 200, pad: 400, ..base },
            "hifigan" => hifigan,
            "bigvgan" => Self { pad: 384, epsilon: 1e-9, ..wide },
            "vocos" => vocos,
            "whisper" => whisper,
            "whisper-v3" => Self { mels: 128, ..whisper },
            "parallel-wavegan" => wavegan,
            "speecht5" => Self { rate: 16000, ..wavegan },
            "coqui" => Self { fmax: 11025.0, ..clipped },
            "coqui-ln" => Self { floor: 1e-8, ..base },
            "nemo" => Self { window: Window::Symmetric, floor: 0.0, offset: 1e-5, ..base },
            "bigvgan-44k" => Self { mels: 128, fmax: 22050.0, ..framed(44100, 2048, 512) },
            "bigvgan-22k" => Self { fmax: 11025.0, ..hifigan },
            "cosyvoice2" => framed(24000, 1920, 480),
            "cosyvoice3" => Self { fmax: 12000.0, ..framed(24000, 1920, 480) },
            "diffsinger" => Self { mels: 128, fmin: 40.0, fmax: 16000.0, epsilon: 0.0, ..framed(44100, 2048, 512) },
            "gpt-sovits-v4" => Self { mels: 100, fmax: 16000.0, epsilon: 1e-8, ..framed(32000, 1280, 320) },
            "audioldm" => Self { rate: 16000, hop: 160, mels: 64, ..base },
            "parallel-wavegan-24k" => Self { rate: 24000, n_fft: 2048, win: 1200, hop: 300, pad: 1024, ..wavegan },
            "f5" => Self { floor: 1e-5, ..vocos },
            "sv2tts" => Self {
                rate: 16000,
                preemphasis: 0.97,
                n_fft: 800,
                win: 800,
                hop: 200,
                pad: 400,
                fmin: 55.0,
                fmax: 7600.0,
                ..clipped
            },
            // It leaves torchaudio's `sample_rate` at the default.
            "styletts2" => Self {
                n_fft: 2048,
                win: 1200,
                hop: 300,
                pad: 1024,
                mels: 80,
                fmax: 8000.0,
                bank_rate: 16000,
                power: 2,
                floor: 0.0,
                offset: 1e-5,
                shift: 4.0,
                factor: 0.25,
                ..vocos
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_is_found_as_its_authors_write_it() {
        let recipe = |name| MelConfig::named(name).map(|named| named.recipe);
        for name in RECIPES {
            assert!(other_names(name).chain([name]).all(|own| recipe(own).as_deref() == Some(name)), "{name}");
        }
        for (written, name) in [("F5-TTS", "f5"), ("Matcha-TTS", "hifigan"), ("StyleTTS 2", "styletts2")] {
            assert_eq!(recipe(written).as_deref(), Some(name));
        }
        assert_eq!(["", "tts", "./vocos", "f5.toml"].map(recipe), [const { None }; 4]);
    }
}
