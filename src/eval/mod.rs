//! `eval`: a model's loss on recordings, and how like them its copies and those of its rivals are.

mod align;
mod copies;
mod folder;
mod levels;
mod metrics;
mod page;
mod pitch;
mod rivals;
mod stoi;

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use melwave_core::speaker::not_finite;
use rayon::prelude::*;

use self::copies::Copies;
pub use self::levels::band_edges;
pub use self::metrics::Metrics;
use self::metrics::Reference;
pub use self::page::Page;
pub use self::rivals::{Rival, read_folders};
#[cfg(test)]
pub use self::{metrics::mel_l1, stoi::stoi};
use crate::config::MelConfig;
use crate::data::{Corpus, SpooledClips};
use crate::device::Selection;
use crate::model::{Compute, Extractor, Model, Sampling, Score, Scorer, open_network, passages};
use crate::observer::{Observer, Task};
use crate::voice::{Speakers, Voice};
use crate::wording::json_path;
use crate::workers::{Usage, Workers};

/// A longer clip is measured and heard in equal parts, so that memory does not grow with it.
const LONGEST_SECONDS: f64 = 60.0;

/// The loss on each clip.
pub fn score(
    model: &Model,
    corpus: &Corpus,
    workers: &Workers,
    observer: &dyn Observer,
) -> Result<(Vec<Score>, Usage)> {
    let spec = &model.spec;
    let progress = observer.begin(Task::new("score", corpus.frames(), "frames"));
    let (shares, usage) = workers.share(&passages(spec, corpus), observer, |worker, own| {
        let Compute { kernels, precision } = worker.compute;
        let device = worker.device;
        let observer = worker.observer;
        let mut extractor = Extractor::new(device, spec)?;
        let mut network = worker.adopt(open_network(spec, &spec.layout(), device, &extractor, kernels, precision)?);
        network.load_weights(&device.upload(&model.weights)?)?;
        Scorer { spec, network: &mut *network, extractor: &mut extractor, device }.score(corpus, own, &|frames| {
            progress.advance(frames);
            observer.go_on()
        })
    })?;
    let scores: Vec<Score> = (0..corpus.clips.len()).map(|clip| shares.iter().map(|own| own[clip]).sum()).collect();
    if scores.iter().any(|score| !score.total.is_finite()) {
        return Err(not_finite());
    }
    Ok((scores, usage))
}

/// Something of each vocoder in a comparison.
pub struct Each<T> {
    pub model: T,
    pub griffin_lim: T,
    pub rivals: Vec<T>,
}

impl<T> Each<T> {
    /// Those that a listener gets to hear.
    fn heard(&self) -> impl Iterator<Item = &T> {
        [&self.model].into_iter().chain(&self.rivals)
    }

    fn map<'a, U>(&'a self, change: impl Fn(&'a T) -> U) -> Each<U> {
        let rivals = self.rivals.iter().map(&change).collect();
        Each { model: change(&self.model), griffin_lim: change(&self.griffin_lim), rivals }
    }
}

impl Each<Metrics> {
    /// `all` is not empty.
    pub fn mean(all: &[Self]) -> Self {
        let rival = |rival| Metrics::mean(all.iter().map(|each| &each.rivals[rival]));
        Self {
            model: Metrics::mean(all.iter().map(|each| &each.model)),
            griffin_lim: Metrics::mean(all.iter().map(|each| &each.griffin_lim)),
            rivals: (0..all[0].rivals.len()).map(rival).collect(),
        }
    }
}

pub struct Comparison<'a> {
    pub corpus: &'a Corpus,
    /// A TTS model's mel of each clip, to speak in place of the recording's.
    pub given_mels: Option<SpooledClips>,
    pub rivals: Vec<Rival>,
    pub page: Option<Page>,
    pub selection: &'a Selection,
    pub compute: Compute,
    pub sampling: Sampling,
    pub observer: &'a dyn Observer,
}

impl Comparison<'_> {
    /// Has every vocoder copy every clip, and returns each clip's figures.
    pub fn run(mut self, model: Model, workers: Workers) -> Result<Vec<Each<Metrics>>> {
        let copies = self.copy_all(model, workers)?;
        let parts = parts(self.corpus);
        let progress = self.observer.begin(Task::new("compare", parts.len(), "clips"));
        let measure = |(number, part): (usize, &Part)| {
            self.observer.go_on()?;
            let reference = Reference::new(self.corpus.samples(part.clip, part.samples.clone())?, &self.corpus.recipe);
            let takes = copies.takes(part, &reference);
            let metrics = takes.map(|take| reference.measure(take));
            let entry = self.page.as_ref().map(|page| page.add(number, &part.name, &reference, &takes, &metrics));
            progress.advance(1);
            Ok((metrics, entry.transpose()?))
        };
        let (metrics, entries): (Vec<_>, Vec<_>) = parts.par_iter().enumerate().map(measure).collect::<Result<_>>()?;

        let mut rest = &metrics[..];
        let of_clip = |parts: &[Part]| rest.split_off(..parts.len()).map(Each::mean);
        let clips: Vec<_> = parts.chunk_by(|a, b| a.clip == b.clip).filter_map(of_clip).collect();
        if let Some(page) = self.page {
            page.finish(&Vec::from_iter(entries.into_iter().flatten()), &Each::mean(&clips))?;
        }
        Ok(clips)
    }

    fn copy_all(&mut self, model: Model, workers: Workers) -> Result<Each<Copies>> {
        let Self { corpus, sampling, observer, .. } = *self;
        let is_given = self.given_mels.is_some();
        let mels = self.given_mels.take().map_or_else(|| corpus.spool_mels(), Ok)?;
        let speak = |voice: Voice, workers| {
            let speakers = Speakers::new(voice, workers, sampling);
            match speakers.voice.recipe() == &corpus.recipe || is_given {
                true => Copies::speak(&speakers, &mels, is_given, corpus, observer),
                false => Copies::speak_own_mels(&speakers, corpus, observer),
            }
        };
        let copy = |rival| match rival {
            Rival::Folder { files, .. } => Copies::read(&files, corpus.recipe.rate, observer),
            Rival::Voice(voice) => {
                let workers = voice.workers(self.selection, self.compute)?;
                speak(voice, workers)
            }
        };
        Ok(Each {
            model: speak(Voice::Trained(model.into()), workers)?,
            griffin_lim: speak(Voice::GriffinLim(corpus.recipe.clone().into()), Workers::cores()?)?,
            rivals: std::mem::take(&mut self.rivals).into_iter().map(copy).collect::<Result<_>>()?,
        })
    }
}

/// A clip, or a stretch of a long one.
struct Part {
    clip: usize,
    name: String,
    samples: Range<usize>,
    /// The samples of all the clip's parts.
    whole: usize,
}

fn parts(corpus: &Corpus) -> Vec<Part> {
    let recipe = &corpus.recipe;
    let of_clip = |(clip, name): (usize, &Path)| {
        let frames = corpus.column_count(clip);
        let count = frames.div_ceil(recipe.frames_in(LONGEST_SECONDS));
        let start = move |part: usize| part * frames / count * recipe.hop;
        let name = json_path(name);
        (0..count).map(move |part| {
            let name = if count > 1 { format!("{name} ({} of {count})", part + 1) } else { name.clone() };
            Part { clip, name, samples: start(part)..start(part + 1), whole: start(count) }
        })
    };
    corpus.clips.iter().map(|clip| clip.name.as_path()).enumerate().flat_map(of_clip).collect()
}

/// Natural logarithms of magnitudes in frames of about 50 ms, whatever the model's own recipe is.
fn analysis(rate: u32, mels: usize, fmax: f64) -> MelConfig {
    let n_fft = (rate as usize / 25).next_power_of_two().clamp(256, 8192);
    let fmax = fmax.min(f64::from(rate) / 2.0);
    MelConfig { rate, n_fft, win: n_fft, hop: n_fft / 4, pad: n_fft / 2, mels, fmax, ..MelConfig::default() }
}

#[cfg(test)]
fn demo_speech(name: &str) -> Vec<f32> {
    crate::audio::read(Path::new(&format!("data/demo/synthetic-{name}.flac")), 22_050).unwrap().0
}
