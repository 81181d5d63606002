//! `eval`: a model's loss on recordings, and how like them its copies are.

mod stoi;

use crate::config::MelConfig;
use crate::features::log_mel;
use anyhow::Result;
use melwave_core::speaker::not_finite;

pub use self::stoi::stoi;
use crate::data::Corpus;
use crate::model::{Compute, Extractor, Frames, Model, Sampling, Score, Scorer, open_network, passages};
use crate::observer::{Observer, Task};
use crate::voice::{Speakers, Voice, Writer};
use crate::workers::{Usage, Workers};

/// A longer clip is generated and measured in equal parts, so that memory does not grow with it.
const LONGEST_SECONDS: f64 = 60.0;

/// Both measures compare as many samples as the shorter clip has.
fn equally_long<'a>(first: &'a [f32], second: &'a [f32]) -> [&'a [f32]; 2] {
    [first, second].map(|clip| &clip[..first.len().min(second.len())])
}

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
        let own = Speakers::new(Voice::Trained(model.into()), workers, sampling);
        let baseline = Speakers::new(Voice::GriffinLim(corpus.recipe.clone().into()), Workers::cores()?, sampling);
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
    let spec = &model.spec;
    let progress = observer.begin(Task::new("score", corpus.frames(), "frames"));
    workers.share(&passages(spec, corpus), observer, |worker, own| {
        let (device, observer, Compute { kernels, precision }) = (worker.device, worker.observer, worker.compute);
        let mut extractor = Extractor::new(device, spec)?;
        let mut network = worker.adopt(open_network(spec, &spec.layout(), device, &extractor, kernels, precision)?);
        network.load_weights(&device.upload(&model.weights)?)?;
        Scorer { spec, network: &mut *network, extractor: &mut extractor, device }.score(corpus, own, &|frames| {
            progress.advance(frames);
            observer.go_on()
        })
    })
}

/// How like each clip its copy is.
fn compare(speakers: &Speakers, corpus: &Corpus, observer: &dyn Observer) -> Result<Vec<Metrics>> {
    let recipe = &corpus.recipe;
    let whole = corpus.spool_mels()?;
    let mut mels = Vec::new();
    let mut parts = Vec::new();
    for clip in 0..corpus.clips.len() {
        let frames = whole.get(clip).len() / recipe.mels;
        let length = frames.div_ceil(frames.div_ceil(recipe.frames_in(LONGEST_SECONDS)));
        for (first, mel) in (0..).step_by(length).zip(whole.get(clip).chunks(length * recipe.mels)) {
            let samples = first * recipe.hop..(first + mel.len() / recipe.mels) * recipe.hop;
            parts.push(Part { corpus, clip, samples, copy: Vec::new(), metrics: Metrics::default() });
            mels.push(Frames::from(mel));
        }
    }
    speakers.speak_all(&mels, &mut parts, observer)?;
    let of_clip = |parts: &[Part]| mean(&Vec::from_iter(parts.iter().map(|part| part.metrics)));
    Ok(parts.chunk_by(|a, b| a.clip == b.clip).map(of_clip).collect())
}

/// Some `samples` of a clip. It is measured once its whole copy has come, as a WAV file would hold that.
struct Part<'a> {
    corpus: &'a Corpus,
    clip: usize,
    samples: std::ops::Range<usize>,
    copy: Vec<f32>,
    metrics: Metrics,
}

impl Writer for Part<'_> {
    fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.copy.extend(samples.iter().map(|sample| sample.clamp(-1.0, 1.0)));
        if self.copy.len() == self.samples.len() {
            let copy = std::mem::take(&mut self.copy);
            let original = self.corpus.samples(self.clip, self.samples.clone())?;
            let recipe = &self.corpus.recipe;
            self.metrics =
                Metrics { mel_l1: mel_l1(&original, &copy, recipe), stoi: stoi(&original, &copy, recipe.rate) };
        }
        Ok(())
    }
}

fn mean(parts: &[Metrics]) -> Metrics {
    let scores: Vec<f64> = parts.iter().filter_map(|part| part.stoi).collect();
    Metrics {
        mel_l1: parts.iter().map(|part| part.mel_l1).sum::<f64>() / parts.len() as f64,
        stoi: (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64),
    }
}

/// The mean absolute difference between the log-mels of two clips.
pub fn mel_l1(original: &[f32], copy: &[f32], config: &MelConfig) -> f64 {
    let [first, second] = equally_long(original, copy).map(|clip| log_mel(clip, config));
    first.iter().zip(&second).map(|(a, b)| f64::from((a - b).abs())).sum::<f64>() / first.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn a_gain_is_a_distance_of_its_logarithm() {
        let mut random = Random::new("mel distance", &[]);
        let noise: Vec<f32> = (0..6_000).map(|_| random.within(0.3)).collect();
        let louder: Vec<f32> = noise[..5_000].iter().map(|sample| 2.0 * sample).collect();
        assert_eq!(mel_l1(&noise, &noise, &MelConfig::default()), 0.0);
        assert!((mel_l1(&noise, &louder, &MelConfig::default()) - 2f64.ln()).abs() < 1e-5);
    }
}
