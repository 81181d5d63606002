//! Comparing generated copies with the recordings of a corpus, however long those are.

use anyhow::Result;

use super::quality::{mel_l1, stoi};
use crate::data::Corpus;

/// A longer clip is generated and measured in equal parts, so that memory does not grow with it.
const LONGEST_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Likeness {
    pub mel_l1: f64,
    /// Too little speech has none.
    pub stoi: Option<f64>,
}

impl Likeness {
    pub fn mean(parts: &[Self]) -> Self {
        let scores: Vec<f64> = parts.iter().filter_map(|part| part.stoi).collect();
        Self {
            mel_l1: parts.iter().map(|part| part.mel_l1).sum::<f64>() / parts.len() as f64,
            stoi: (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64),
        }
    }
}

pub struct Excerpt<'a> {
    /// `[frames, mels]`.
    pub mel: &'a [f32],
    corpus: &'a Corpus,
    clip: usize,
    first: usize,
}

impl<'a> Excerpt<'a> {
    /// Every clip, in order.
    pub fn covering(corpus: &'a Corpus) -> Result<Vec<Self>> {
        let (mels, mut excerpts) = (corpus.recipe.mels, Vec::new());
        for clip in 0..corpus.clips.len() {
            let mel = corpus.mel(clip)?;
            let frames = mel.len() / mels;
            let length = frames.div_ceil(frames.div_ceil(corpus.recipe.frames_in(LONGEST_SECONDS)));
            let parts = mel.chunks(length * mels).enumerate();
            excerpts.extend(parts.map(|(part, mel)| Self { mel, corpus, clip, first: part * length }));
        }
        Ok(excerpts)
    }

    /// How long its copy is.
    pub fn samples(&self) -> usize {
        self.mel.len() / self.corpus.recipe.mels * self.corpus.recipe.hop
    }

    /// Measures `copy` as a WAV file would hold it.
    pub fn compare(&self, mut copy: Vec<f32>) -> Result<Likeness> {
        let recipe = &self.corpus.recipe;
        let start = self.first * recipe.hop;
        let original = self.corpus.samples(self.clip, start..start + copy.len())?;
        copy.iter_mut().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));
        Ok(Likeness { mel_l1: mel_l1(&original, &copy, recipe), stoi: stoi(&original, &copy, recipe.rate) })
    }

    /// From one likeness for each of `excerpts` to one for each clip.
    pub fn by_clip(excerpts: &[Self], mut likenesses: &[Likeness]) -> Vec<Likeness> {
        let clips = excerpts.chunk_by(|a, b| a.clip == b.clip);
        clips.map(|parts| Likeness::mean(likenesses.split_off(..parts.len()).unwrap_or_default())).collect()
    }
}
