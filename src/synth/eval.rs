//! `eval`: a model's loss on recordings, and how like them its copies are.

use std::sync::Mutex;

use anyhow::Result;

use super::batch::not_finite;
use super::quality::{mel_l1, stoi};
use super::{Usage, Vocoder, Voice, Workers};
use crate::data::Corpus;
use crate::model::{Compute, Extractor, Model, Sampling, Score, Scorer, open_network, passages};
use crate::observer::{Observer, Task};

/// A longer clip is generated and measured in equal parts, so that memory does not grow with it.
const LONGEST_SECONDS: f64 = 60.0;

/// Of one clip, or of all.
#[derive(Clone, Copy)]
pub struct Figures {
    pub score: Score,
    /// The model's, then Griffin-Lim's.
    pub metrics: Option<[Metrics; 2]>,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Metrics {
    pub mel_l1: f64,
    /// Too little speech has none.
    pub stoi: Option<f64>,
}

pub struct Evaluation {
    pub clips: Vec<Figures>,
    pub all: Figures,
    pub usage: Usage,
}

/// With `sampling`, each clip is also generated freely.
pub fn evaluate(
    model: Model,
    corpus: &Corpus,
    workers: Workers,
    sampling: Option<Sampling>,
    observer: &dyn Observer,
) -> Result<Evaluation> {
    let (shares, usage) = score(&model, corpus, &workers, observer)?;
    let scores: Vec<Score> = (0..corpus.clips.len()).map(|clip| shares.iter().map(|own| own[clip]).sum()).collect();
    let score: Score = scores.iter().copied().sum();
    if !score.total.is_finite() {
        return Err(not_finite());
    }
    let generate = |sampling| -> Result<_> {
        let baseline = (Voice::GriffinLim(corpus.recipe.clone().into()), Workers::cores()?);
        let [own, baseline] = [(Voice::Trained(model.into()), workers), baseline]
            .map(|(voice, workers)| Vocoder::new(voice, workers, sampling, true));
        Ok([compare(&own, corpus, observer)?, compare(&baseline, corpus, observer)?])
    };
    let both = sampling.map(generate).transpose()?;
    let figures =
        |(clip, score)| Figures { score, metrics: both.as_ref().map(|both| both.each_ref().map(|own| own[clip])) };
    let clips = scores.into_iter().enumerate().map(figures).collect();
    Ok(Evaluation { clips, all: Figures { score, metrics: both.map(|both| both.map(|own| mean(&own))) }, usage })
}

/// Each device's part of the score of every clip.
fn score(
    model: &Model,
    corpus: &Corpus,
    workers: &Workers,
    observer: &dyn Observer,
) -> Result<(Vec<Vec<Score>>, Usage)> {
    let (spec, progress) = (&model.spec, observer.begin(Task::new("score", corpus.frames(), "frames")));
    workers.share(&passages(spec, corpus), observer, |worker, own| {
        let (device, observer, Compute { kernels, precision }) = (worker.device, worker.observer, worker.compute);
        let mut extractor = Extractor::new(device, spec)?;
        let mut stage = worker.adopt(open_network(spec, &spec.layout(), device, &extractor, kernels, precision)?);
        stage.load_weights(&device.upload(&model.weights)?)?;
        Scorer { spec, stage: &mut *stage, extractor: &mut extractor, device }.score(corpus, own, &|frames| {
            progress.advance(frames);
            observer.go_on()
        })
    })
}

/// How like each clip its copy is, as a WAV file would hold it.
fn compare(vocoder: &Vocoder, corpus: &Corpus, observer: &dyn Observer) -> Result<Vec<Metrics>> {
    let (recipe, whole) = (&corpus.recipe, corpus.spool_mels()?);
    let (mut places, mut mels) = (Vec::new(), Vec::new());
    for clip in 0..corpus.clips.len() {
        let frames = whole.get(clip).len() / recipe.mels;
        let length = frames.div_ceil(frames.div_ceil(recipe.frames_in(LONGEST_SECONDS)));
        places.extend((0..frames).step_by(length).map(|first| (clip, first * recipe.hop)));
        mels.extend(whole.get(clip).chunks(length * recipe.mels));
    }
    let measured = Mutex::new(vec![Metrics::default(); mels.len()]);
    let sink = || {
        let (mut copy, places, mels, measured) = (Vec::new(), &places, &mels, &measured);
        move |part: usize, samples: &[f32]| {
            copy.extend(samples.iter().map(|sample| sample.clamp(-1.0, 1.0)));
            if copy.len() == mels[part].len() / recipe.mels * recipe.hop {
                let ((clip, start), copy) = (places[part], std::mem::take(&mut copy));
                let original = corpus.samples(clip, start..start + copy.len())?;
                let metrics =
                    Metrics { mel_l1: mel_l1(&original, &copy, recipe), stoi: stoi(&original, &copy, recipe.rate) };
                measured.lock().unwrap()[part] = metrics;
            }
            Ok(())
        }
    };
    vocoder.speak_all(&mels, sink, observer)?;
    let mut rest = &measured.into_inner().unwrap()[..];
    Ok(places
        .chunk_by(|a, b| a.0 == b.0)
        .map(|parts| mean(rest.split_off(..parts.len()).unwrap_or_default()))
        .collect())
}

fn mean(parts: &[Metrics]) -> Metrics {
    let scores: Vec<f64> = parts.iter().filter_map(|part| part.stoi).collect();
    Metrics {
        mel_l1: parts.iter().map(|part| part.mel_l1).sum::<f64>() / parts.len() as f64,
        stoi: (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64),
    }
}
