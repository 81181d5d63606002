//! The loss on clips of any length, in memory that does not grow with them.

use std::cmp::Reverse;

use anyhow::Result;

use crate::architecture::Architecture;
use crate::data::{Corpus, Span};
use crate::device::Device;
use crate::model::{Extractor, Features, Network, Pass, Spec};
use crate::observer::Stopped;
use melwave_core::spectral::constants::BANDS;

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// The loss times the samples.
    pub total: f64,
    pub samples: usize,
}

impl Score {
    /// Raised whenever the same model and audio get another score, since a run compares its own across releases.
    pub const REVISION: u32 = 1;

    pub fn loss(&self) -> f64 {
        self.total / self.samples as f64
    }
}

impl std::iter::Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self { total: a.total + b.total, samples: a.samples + b.samples })
    }
}

/// Roughly how many activations one pass may hold.
const CPU_ACTIVATIONS: usize = 1 << 24;
#[cfg(feature = "cuda")]
const GPU_ACTIVATIONS: usize = 1 << 27;
const MOST_ITEMS: usize = 64;
/// Not `train.segment_frames`, so that the scores of all runs can be compared.
const PADDED_FRAMES: usize = 56;

fn least_frames(spec: &Spec) -> usize {
    spec.model.least_frames(spec.dimensions())
}

/// The frames of the items that cover a long clip, for a model whose items are equally long within a pass.
fn padded_frames(spec: &Spec) -> Option<usize> {
    spec.geometry().is_padded.then(|| least_frames(spec).max(PADDED_FRAMES))
}

/// The earlier frames that a prediction depends on, or `None` if the model carries a state instead.
fn history(spec: &Spec) -> Option<usize> {
    spec.model.receptive_field().map(|samples| (samples - 1).div_ceil(spec.mel.hop))
}

fn frames_in(activations: usize, spec: &Spec) -> usize {
    let width = match &spec.model {
        Architecture::Wavenet(shape) => shape.layers * shape.residual + shape.skip,
        Architecture::Lstm(shape) => 4 * shape.hidden + shape.head,
        Architecture::Spectral(shape) => return (activations / (32 * BANDS * shape.width.max(96))).max(1),
    };
    (activations / (width + spec.audio.classes()) / spec.mel.hop).max(1)
}

/// The frames that one pass may have.
fn budget(spec: &Spec, device: &Device) -> usize {
    let activations = match device {
        Device::Cpu(_) => CPU_ACTIVATIONS,
        #[cfg(feature = "cuda")]
        Device::Gpu(_) => GPU_ACTIVATIONS,
    };
    frames_in(activations, spec)
}

/// How many items a pass takes, and the frames of the longest passage.
fn pass_shape(spec: &Spec, budget: usize, passages: &[Span]) -> (usize, usize) {
    let longest = passages.iter().map(|passage| passage.frames).max().unwrap_or(1);
    let items = budget / history(spec).map_or(1, |history| longest + history);
    (items.min(passages.len()).clamp(1, MOST_ITEMS), longest)
}

/// Items, and frames of each, that hold at least as much as any pass that scores `corpus`.
pub fn largest_pass(spec: &Spec, device: &Device, corpus: &Corpus) -> (usize, usize) {
    let budget = budget(spec, device);
    let passages = passages(spec, corpus);
    if let Some(frames) = padded_frames(spec) {
        return ((budget / frames).min(passages.len()).max(1), frames);
    }
    let (items, longest) = pass_shape(spec, budget, &passages);
    (items, history(spec).map_or(longest.min(budget.div_ceil(items)), |history| longest + history))
}

/// Runs of frames that cover the corpus and can be scored apart, on any device.
pub fn passages(spec: &Spec, corpus: &Corpus) -> Vec<Span> {
    let longest =
        history(spec).map_or(usize::MAX, |history| frames_in(CPU_ACTIVATIONS, spec).max(4 * history) - history);
    passages_of(corpus, padded_frames(spec).unwrap_or(longest))
}

fn passages_of(corpus: &Corpus, longest: usize) -> Vec<Span> {
    let mut spans = Vec::new();
    for (index, clip) in corpus.clips.iter().enumerate() {
        for first in clip.frames.clone().step_by(longest) {
            spans.push(Span::plain(spans.len(), index, first..clip.frames.end.min(first.saturating_add(longest))));
        }
    }
    spans
}

/// A whole model on one device, with its weights loaded.
pub struct Scorer<'a> {
    pub spec: &'a Spec,
    pub network: &'a mut dyn Network,
    pub extractor: &'a mut Extractor,
    pub device: &'a Device,
}

/// Before each pass it hears how many frames the last one scored, and may end the work early.
type GoesOn<'a> = &'a dyn Fn(usize) -> Result<(), Stopped>;

/// What is left of a passage, and an LSTM's state at its start.
struct Walk {
    rest: Span,
    state: Vec<f32>,
}

impl Scorer<'_> {
    /// The score of each clip of the corpus over `passages`.
    pub fn score(&mut self, corpus: &Corpus, passages: &[Span], goes_on: GoesOn) -> Result<Vec<Score>> {
        let budget = budget(self.spec, self.device);
        match padded_frames(self.spec) {
            Some(frames) => self.score_padded(((budget / frames).max(1), frames), corpus, passages, goes_on),
            None => self.score_rows(budget, corpus, passages, goes_on),
        }
    }

    fn score_rows(&mut self, budget: usize, corpus: &Corpus, passages: &[Span], goes_on: GoesOn) -> Result<Vec<Score>> {
        let hop = self.spec.mel.hop;
        let history = history(self.spec);
        let state_len = self.spec.model.layers() * self.spec.model.state_width();
        let (items, longest) = pass_shape(self.spec, budget, passages);
        let mut waiting = passages.to_vec();
        // With the largest pass first no buffer grows, and the allocator is left holding no old ones.
        waiting.sort_by_key(|passage| Reverse(passage.frames + passage.first.min(history.unwrap_or(0))));
        let mut waiting = waiting.into_iter().map(|rest| Walk { rest, state: vec![0.0; state_len] });

        let mut features = Features::empty(self.device)?;
        let mut state = self.device.zeros(0)?;
        let mut nll = self.device.zeros(0)?;
        let mut walks = Vec::new();
        let mut scores = vec![Score::default(); corpus.clips.len()];
        let mut scored = 0;
        loop {
            walks.extend(waiting.by_ref().take(items - walks.len()));
            goes_on(std::mem::take(&mut scored))?;
            if walks.is_empty() {
                return Ok(scores);
            }
            let stride = history.map_or(budget / walks.len(), |_| longest);
            let next = |(slot, Walk { rest, .. }): (usize, &Walk)| {
                let first = rest.first.saturating_sub(history.unwrap_or(0));
                Span::plain(slot, rest.clip, first..rest.first + rest.frames.min(stride))
            };
            let spans: Vec<Span> = walks.iter().enumerate().map(next).collect();
            self.extractor.extract(&corpus.batch(&spans, self.spec.geometry())?, None, &mut features)?;
            let pass = Pass { features: &features, lane: 0, training: None };
            if history.is_some() {
                self.network.forward(pass, None, None, &mut nll)?;
            } else {
                state.assign(&walks.iter().flat_map(|walk| &walk.state).copied().collect::<Vec<_>>())?;
                self.network.forward(pass, None, Some(&mut state), &mut nll)?;
                for (walk, last) in walks.iter_mut().zip(state.to_vec()?.chunks(state_len)) {
                    walk.state = last.into();
                }
            }
            let mut rows = nll.to_vec()?.into_iter().map(f64::from);
            for (Walk { rest, .. }, span) in walks.iter_mut().zip(spans) {
                let lead = rest.first - span.first;
                let frames = rest.frames.min(stride);
                scores[span.clip].total += rows.by_ref().take(span.frames * hop).skip(lead * hop).sum::<f64>();
                scores[span.clip].samples += frames * hop;
                (rest.first, rest.frames) = (rest.first + frames, rest.frames - frames);
                scored += frames;
            }
            walks.retain(|walk| walk.rest.frames > 0);
        }
    }

    /// A short passage has the loss of the item that ends with it. Silence would thin that loss out, so a short clip is
    /// a short item, padded only as far as the loss needs.
    fn score_padded(
        &mut self,
        (items, frames): (usize, usize),
        corpus: &Corpus,
        passages: &[Span],
        goes_on: GoesOn,
    ) -> Result<Vec<Score>> {
        let mut features = Features::empty(self.device)?;
        let mut losses = self.device.zeros(0)?;
        let mut scores = vec![Score::default(); corpus.clips.len()];
        let least = least_frames(self.spec);
        let length = |passage: &Span| corpus.clips[passage.clip].frames.len().clamp(least, frames);
        let mut passages = passages.to_vec();
        passages.sort_by_key(|passage| Reverse(length(passage)));
        for passages in passages.chunk_by(|a, b| length(a) == length(b)).flat_map(|alike| alike.chunks(items)) {
            let item = |passage: &Span| {
                let end = passage.first + passage.frames;
                let first = end.saturating_sub(frames).max(corpus.clips[passage.clip].frames.start);
                Span { first, frames: length(passage), key: first as u32, ..*passage }
            };
            let spans: Vec<Span> = passages.iter().map(item).collect();
            self.extractor.extract(&corpus.batch(&spans, self.spec.geometry())?, None, &mut features)?;
            self.network.forward(Pass { features: &features, lane: 0, training: None }, None, None, &mut losses)?;
            for (passage, loss) in passages.iter().zip(losses.to_vec()?) {
                scores[passage.clip].total += f64::from(loss) * passage.frames as f64 / length(passage) as f64;
                scores[passage.clip].samples += passage.frames * self.spec.mel.hop;
            }
            goes_on(passages.iter().map(|passage| passage.frames).sum())?;
        }
        Ok(scores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::write_wav;
    use crate::data::Reading;
    use crate::data::inputs::{Accept, Inputs};
    use crate::model::{Model, testing};
    use melwave_kernels::random::Random;

    #[test]
    fn clips_scored_in_pieces_have_the_score_of_each_clip_run_whole() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let cpu = Device::cpu(1)?;
        let mut random = Random::new("noise", &[]);
        for samples in [333, 95, 12, 200] {
            let noise: Vec<f32> = (0..samples).map(|_| random.within(0.5)).collect();
            write_wav(&folder.path().join(format!("{samples}.wav")), 22050, &noise)?;
        }
        for (spec, longest) in [(testing::wavenet(5, 5, 4, 6, 3), 3), (testing::lstm(4, 5, 2, 0.5, 6, 3), usize::MAX)] {
            let Model { spec, mut weights } = Model::initial(spec.with_hop(10).with_bits(6), 0);
            // Large weights make a prediction depend on its whole past.
            weights.iter_mut().for_each(|weight| *weight *= 3.0);
            let inputs = Inputs::find(&[folder.path().into()], Accept::Audio, None)?;
            let corpus = Corpus::read(&inputs, &spec.mel, &Reading::default())?;
            let mut extractor = Extractor::new(&cpu, &spec)?;
            let mut network = testing::reference(&spec, &spec.layout(), &cpu)?;
            network.load_weights(&cpu.upload(&weights)?)?;
            let mut scorer = Scorer { spec: &spec, network: &mut *network, extractor: &mut extractor, device: &cpu };
            let whole = scorer.score_rows(1000, &corpus, &passages_of(&corpus, usize::MAX), &|_| Ok(()))?;
            assert_eq!(whole.iter().map(|score| score.samples).collect::<Vec<_>>(), [10, 200, 330, 90]);
            for budget in [1, 3, 16] {
                let pieces = scorer.score_rows(budget, &corpus, &passages_of(&corpus, longest), &|_| Ok(()))?;
                for (pieces, whole) in pieces.iter().zip(&whole) {
                    assert_eq!(pieces.samples, whole.samples);
                    assert!((pieces.loss() - whole.loss()).abs() < 1e-5, "{pieces:?} against {whole:?}");
                }
            }
        }
        Ok(())
    }
}
