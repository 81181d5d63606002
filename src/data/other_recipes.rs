//! The same stretches of sound under other recipes: at their rates, and only from recordings that have their bands.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::corpus::{Clip, ingest, open_datasets};
use super::inputs::Inputs;
use super::{Corpus, Reading};
use crate::audio::Fault;
use crate::config::MelConfig;
use crate::error::usage;

/// The share of a recipe's `fmax` that a recording must reach. 22,050 Hz will do for the bands of a 24 kHz recipe.
const REACH: f64 = 0.9;

/// Whether clips that were stored under one recipe serve the other. Of their mels only a clip's floor is read.
fn store_alike(one: &MelConfig, other: &MelConfig) -> bool {
    let has_floor = one.dynamic_range > 0.0 || other.dynamic_range > 0.0;
    if has_floor { one.differences(other).is_empty() } else { one.rate == other.rate }
}

impl Clip {
    /// Half of the lowest rate that it has had.
    fn top_hertz(&self) -> f64 {
        let earlier = self.record().findings.faults.iter().filter_map(|fault| match fault {
            Fault::Upsampled(rate) => Some(*rate),
            _ => None,
        });
        f64::from(earlier.fold(self.dataset.mel.rate, u32::min)) / 2.0
    }
}

/// The whole frames of the recipe `to` that lie within these of `from`.
fn frames_within(frames: &Range<usize>, from: &MelConfig, to: &MelConfig) -> Range<usize> {
    let numerator = from.hop * to.rate as usize;
    let denominator = to.hop * from.rate as usize;
    (frames.start * numerator).div_ceil(denominator)..frames.end * numerator / denominator
}

impl Corpus {
    /// One corpus for each of `recipes`, to cut padded items from. The `inputs` that this one was read from are read
    /// again for each further rate, since its own rate may have cost them their top.
    pub fn under_recipes(&self, recipes: &[MelConfig], inputs: &Inputs, reading: &Reading) -> Result<Vec<Self>> {
        let mut stores = vec![(&self.recipe, self.clips.clone())];
        stores[0].1.sort_by_key(|clip| clip.place);
        let mut corpora = Vec::new();
        for recipe in recipes {
            let index = stores.iter().position(|(known, _)| store_alike(known, recipe)).unwrap_or(stores.len());
            if index == stores.len() {
                stores.push((recipe, self.read_again(recipe, inputs, reading)?));
            }
            corpora.push(self.cut_from(&stores[index].1, recipe)?);
        }
        Ok(corpora)
    }

    /// Whole clips, in the order of their places. Their faults have been told already.
    fn read_again(&self, recipe: &MelConfig, inputs: &Inputs, reading: &Reading) -> Result<Vec<Clip>> {
        let datasets = open_datasets(inputs, &self.recipe)?;
        let (dataset, report) = ingest(&datasets, inputs, recipe, &Reading { strict: false, ..*reading }, false)?;
        let dataset = Arc::new(dataset);
        let clip = |(index, place): (usize, usize)| {
            let record = &dataset.records[index];
            let frames = 0..record.samples / recipe.hop;
            Clip {
                name: record.name.clone(),
                frames,
                file: None,
                dataset: dataset.clone(),
                index,
                number: index,
                place,
            }
        };
        Ok(report.places.into_iter().enumerate().map(clip).collect())
    }

    /// What this corpus uses of each recording, taken from the `stored` ones that have the bands of `recipe`.
    fn cut_from(&self, stored: &[Clip], recipe: &MelConfig) -> Result<Self> {
        let counterpart = |own: &Clip| {
            let clip = &stored[stored.binary_search_by_key(&own.place, |clip| clip.place).ok()?];
            let frames = frames_within(&own.frames, &self.recipe, recipe);
            let frames = frames.start..frames.end.min(clip.record().samples / recipe.hop);
            (!frames.is_empty()).then(|| clip.cut(frames))
        };
        let mut clips: Vec<Clip> = self.clips.iter().filter_map(counterpart).collect();
        let highest = clips.iter().map(Clip::top_hertz).reduce(f64::max);
        let fmax = recipe.heard_hertz(recipe.fmax);
        clips.retain(|clip| clip.top_hertz() >= REACH * fmax);
        if !clips.is_empty() {
            return Ok(Self { recipe: recipe.clone(), ..self.with_clips(clips) });
        }
        let MelConfig { recipe: name, rate, .. } = recipe;
        let reason = match highest {
            Some(highest) => format!("its bands go up to {fmax} Hz, and the audio only to {highest} Hz"),
            None => "each is shorter than one of its frames".into(),
        };
        Err(usage(
            format!("no recording can serve {name} of train.recipes: {reason}"),
            format!("leave it out, or add recordings made at {rate} Hz; a dataset keeps only what its own rate holds"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use crate::audio::write_wav;
    use crate::data::inputs::Accept;
    use melwave_kernels::random::Random;

    #[test]
    fn a_clip_keeps_its_top_and_its_hold_out_and_a_narrow_one_serves_only_narrow_bands() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut random = Random::new("noise", &[]);
        let mut sound = |rate: u32, samples: u32| -> Vec<f32> {
            let high = |time: u32| (TAU * 0.4 * f64::from(time)).sin() as f32;
            (0..samples).map(|time| 0.2 * high(time) + random.within(0.1 * 16000.0 / rate as f32)).collect()
        };
        // The first is a whole frame only under some recipes, which moves the later clips' numbers.
        write_wav(&folder.path().join("a.wav"), 44100, &sound(44100, 600))?;
        write_wav(&folder.path().join("b.wav"), 16000, &sound(16000, 8000))?;
        let wide = sound(44100, 22050);
        write_wav(&folder.path().join("c.wav"), 44100, &wide)?;
        let inputs = Inputs::find(&[folder.path().into()], Accept::Audio, None)?;
        let named = |name| MelConfig::named(name).unwrap();
        let mut corpus = Corpus::read(&inputs, &named("cosyvoice2"), &Reading::default())?;
        // From 0.1 s to 0.4 s.
        corpus.clips[1].frames = 5..20;

        let recipes = ["bigvgan-44k", "nv-wavenet", "vocos"].map(named);
        let corpora = corpus.under_recipes(&recipes, &inputs, &Reading::default())?;
        let used = |corpus: &Corpus| -> Vec<String> {
            corpus.clips.iter().map(|clip| format!("{} {:?}", clip.name.display(), clip.frames)).collect()
        };
        assert_eq!(used(&corpora[0]), ["c 9..34"]);
        assert_eq!(used(&corpora[1]), ["b 0..40", "c 8..32"]);
        assert_eq!(used(&corpora[2]), ["c 10..37"]);
        let samples = corpora[0].samples(0, 0..wide.len())?;
        assert!(samples.len() == wide.len() && samples.iter().zip(&wide).all(|(a, b)| (a - b).abs() < 1e-4));

        corpus.clips.pop();
        let error = corpus.under_recipes(&recipes, &inputs, &Reading::default()).err().unwrap().to_string();
        assert!(error.contains("bigvgan-44k") && error.contains("only to 8000 Hz"), "{error}");
        Ok(())
    }
}
