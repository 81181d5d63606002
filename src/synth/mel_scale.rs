//! Noticing mels that were made in another way than those a model was trained on.

use crate::config::{LogBase, MelConfig, MelNorm, RECIPES};
use crate::features::MelBasis;
use crate::model::Spec;

/// A recording 20 dB quieter than the training audio lies about 1.1 away, and a log10 mel about 2.2.
const FAR: f64 = 1.5;
/// Between this and [`FAR`], a mel is only suspect if another recipe explains it much better.
const DOUBTFUL: f64 = 0.9;

/// The mean and the standard deviation of all values of a mel.
#[derive(Clone, Copy)]
struct Scale {
    level: f64,
    spread: f64,
}

impl Scale {
    /// From the mean and deviation of each of several equal parts.
    fn pooled(parts: impl Iterator<Item = (f64, f64)>) -> Self {
        let add = |(count, sum, squares), (mean, std): (f64, f64)| {
            (count + 1.0, sum + mean, squares + mean * mean + std * std)
        };
        let (count, sum, squares): (f64, f64, f64) = parts.fold((0.0, 0.0, 0.0), add);
        Self { level: sum / count, spread: (squares / count - (sum / count).powi(2)).max(1e-12).sqrt() }
    }

    fn distance_from(self, expected: Self) -> f64 {
        ((self.level - expected.level) / expected.spread).hypot(2.0 * (self.spread / expected.spread).ln())
    }
}

pub struct ScaleCheck {
    recipe: String,
    own: Scale,
    /// Other ways to make a mel, and what each would give for the training audio.
    others: Vec<(String, Scale)>,
}

impl ScaleCheck {
    pub fn new(spec: &Spec) -> Self {
        let own = &spec.mel;
        let plain =
            MelConfig { log: LogBase::Ln, power: 1, norm: MelNorm::Area, shift: 0.0, factor: 1.0, ..own.clone() };
        let log10 = MelConfig { log: LogBase::Log10, ..plain.clone() };
        let torchaudio = MelConfig { power: 2, norm: MelNorm::None, ..plain.clone() };
        let conventions = [
            ("natural logarithms of magnitudes, as in Tacotron 2 and HiFi-GAN", plain.clone()),
            ("log10 of magnitudes, as in ParallelWaveGAN and ESPnet", log10.clone()),
            ("decibels", MelConfig { factor: 20.0, ..log10.clone() }),
            ("decibels mapped to 0..1, as in WaveRNN", MelConfig { shift: 5.0, factor: 0.2, ..log10.clone() }),
            ("logarithms of a power spectrum, librosa's default", MelConfig { power: 2, ..plain }),
            ("logarithms of torchaudio's default mel, a power spectrum without a norm", torchaudio.clone()),
            ("decibels of torchaudio's default mel", MelConfig { log: LogBase::Log10, factor: 10.0, ..torchaudio }),
        ];
        let named = RECIPES.into_iter().filter_map(MelConfig::named).filter(|recipe| recipe.mels == own.mels);
        let named = named.map(|recipe| (format!("the recipe {}", recipe.recipe), recipe));
        let recipes = named.chain(conventions.map(|(name, recipe)| (name.to_string(), recipe)));
        let mut others: Vec<_> = recipes.map(|(name, recipe)| (name, predicted(spec, &recipe))).collect();
        others.push(("a mel normalized to mean 0 and deviation 1".into(), Scale { level: 0.0, spread: 1.0 }));
        Self { recipe: own.recipe.clone(), own: predicted(spec, own), others }
    }

    /// Why `mel` will not sound right, if it is far from the training audio's.
    pub fn objection(&self, mel: &[f32]) -> Option<String> {
        let seen = Scale::pooled(mel.iter().map(|&value| (f64::from(value), 0.0)));
        let distances = self.others.iter().map(|(name, scale)| (name.as_str(), seen.distance_from(*scale)));
        let (nearest, other) = distances.min_by(|a, b| a.1.total_cmp(&b.1))?;
        let own = seen.distance_from(self.own);
        let is_explained = other < FAR && other < own / 2.0;
        if own < DOUBTFUL || (own < FAR && !is_explained) {
            return None;
        }
        // Without a logarithm, most values lie near 0 and a few far above.
        let is_linear = seen.level > 0.0 && seen.spread > seen.level && mel.iter().all(|&value| value >= 0.0);
        let guess = match (is_linear, is_explained) {
            (true, _) => "it looks like a mel without its logarithm".into(),
            (_, true) => format!("it looks like {nearest}"),
            _ => "it is near silence or has a scale of its own".into(),
        };
        Some(format!(
            "its values are {:.2} ± {:.2}, where the model's {} mels have {:.2} ± {:.2}; {guess}",
            seen.level, seen.spread, self.recipe, self.own.level, self.own.spread
        ))
    }
}

/// Takes each band's statistics back to the magnitude of one bin, and from there through `recipe`.
fn predicted(spec: &Spec, recipe: &MelConfig) -> Scale {
    let slope = |mel: &MelConfig| mel.factor * f64::from(mel.log.per_nat()) * f64::from(mel.power);
    let unit_values = |mel: &MelConfig| -> Vec<f64> {
        let log = |row: &[f32]| f64::from(row.iter().sum::<f32>().max(1e-6).ln() * mel.log.per_nat());
        MelBasis::new(mel).dense().chunks(mel.bins()).map(|row| (log(row) + mel.shift) * mel.factor).collect()
    };
    let (ratio, units) =
        (slope(recipe) / slope(&spec.mel), unit_values(&spec.mel).into_iter().zip(unit_values(recipe)));
    let bands = spec.mel_mean.iter().zip(&spec.mel_std).zip(units);
    Scale::pooled(
        bands.map(|((&mean, &std), (from, to))| ((f64::from(mean) - from) * ratio + to, f64::from(std) * ratio)),
    )
}

#[cfg(test)]
mod tests {
    use anyhow::Result;

    use super::*;
    use crate::data::{Corpus, Loading};
    use crate::features::log_mel;
    use crate::model::testing;

    #[test]
    fn other_recipes_are_named_and_other_levels_of_speech_pass() -> Result<()> {
        let clip = |number| std::path::PathBuf::from(format!("data/demo/synthetic-0{number}.flac"));
        let (base, named) = (MelConfig::default, |name| MelConfig::named(name).unwrap());
        let log10 = || MelConfig { log: LogBase::Log10, ..base() };
        let check_for = |mel: MelConfig| {
            let (mel_mean, mel_std) = Corpus::open(&[clip(1), clip(3)], &mel, &Loading::default())?.statistics()?;
            anyhow::Ok(ScaleCheck::new(&Spec { mel, mel_mean, mel_std, ..testing::wavenet(1, 1, 1, 1, 1) }))
        };
        let mel_by = |recipe: &MelConfig, gain: f32| {
            let speech = crate::audio::read(&clip(2), recipe.rate).unwrap().0;
            log_mel(&speech.iter().map(|sample| sample * gain).collect::<Vec<_>>(), recipe)
        };
        let tacotron2 = check_for(base())?;
        for (recipe, gain) in [(base(), 1.0), (base(), 0.1), (base(), 2.0), (named("hifigan"), 1.0)] {
            assert_eq!(tacotron2.objection(&mel_by(&recipe, gain)), None);
        }
        let linear: Vec<f32> = mel_by(&base(), 1.0).iter().map(|value| value.exp()).collect();
        for (check, mel, guess) in [
            (&tacotron2, mel_by(&log10(), 1.0), "log10"),
            (&tacotron2, mel_by(&MelConfig { factor: 20.0, ..log10() }, 1.0), "decibels"),
            (&tacotron2, mel_by(&named("whisper"), 1.0), "whisper"),
            (&tacotron2, mel_by(&MelConfig { power: 2, norm: MelNorm::None, ..base() }, 1.0), "torchaudio"),
            (&tacotron2, mel_by(&base(), 0.0), "silence"),
            (&tacotron2, linear, "without its logarithm"),
            (&check_for(named("bigvgan"))?, mel_by(&named("vocos"), 1.0), "vocos"),
            (&check_for(log10())?, mel_by(&base(), 1.0), "tacotron2"),
        ] {
            let objection = check.objection(&mel).unwrap_or_default();
            assert!(objection.split("; ").nth(1).is_some_and(|own| own.contains(guess)), "{guess}: {objection}");
        }
        Ok(())
    }
}
