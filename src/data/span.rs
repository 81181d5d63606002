//! From runs of frames to the batch that a device is sent.

use std::ops::Range;

use anyhow::Result;

use super::Corpus;
use crate::config::MelConfig;
use crate::features::{Batch, CONTEXT, Item, MelSource};

/// An item before its samples are fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Its place in the global batch.
    pub slot: usize,
    /// An index into [`Corpus::clips`].
    pub clip: usize,
    /// Counted from the start of the recording.
    pub first: usize,
    pub frames: usize,
    /// What the samples are multiplied by.
    pub gain: f32,
    /// False when it continues its slot's item of the step before, so that carried state is kept.
    pub starts_walk: bool,
}

impl Span {
    pub fn plain(slot: usize, clip: usize, frames: Range<usize>) -> Self {
        Self { slot, clip, first: frames.start, frames: frames.len(), gain: 1.0, starts_walk: true }
    }

    pub fn item(&self) -> Item {
        Item { slot: self.slot, frames: self.frames }
    }

    /// The clip's column for each of the item's: those beyond its ends repeat the edge.
    fn column(&self, index: usize, clip_columns: usize) -> usize {
        (self.first + index).saturating_sub(CONTEXT).min(clip_columns - 1)
    }

    /// What the gain adds to a logarithm.
    fn log_gain(&self, mel: &MelConfig) -> f32 {
        self.gain.abs().ln() * mel.power as f32 * mel.log.per_nat()
    }

    fn amplify(&self, samples: &mut [f32]) {
        if self.gain != 1.0 {
            samples.iter_mut().for_each(|sample| *sample *= self.gain);
        }
    }
}

impl Corpus {
    /// Carries stored mels when all input came from datasets and no gain alters them, and otherwise samples to analyze.
    pub fn batch(&self, spans: &[Span]) -> Result<Batch> {
        let hop = self.recipe.hop;
        let mut wave = vec![0.0; spans.iter().map(|span| span.frames * hop + 2).sum()];
        let mut rest = &mut wave[..];
        for span in spans {
            let own;
            (own, rest) = rest.split_at_mut(span.frames * hop + 2);
            let before_start = 2_usize.saturating_sub(span.first * hop);
            let start = span.first * hop + before_start - 2;
            self.clips[span.clip].samples()?.read(start as isize, &mut own[before_start..]);
            span.amplify(own);
        }
        let altered = spans.iter().any(|span| span.gain.abs() != 1.0);
        let analyze = self.given.is_none() && (self.has_loose_audio || altered);
        let mel = if analyze { self.frames_to_analyze(spans)? } else { self.stored_columns(spans)? };
        Ok(Batch { items: spans.iter().map(Span::item).collect(), wave, mel })
    }

    fn stored_columns(&self, spans: &[Span]) -> Result<MelSource> {
        let (mels, factor) = (self.recipe.mels, self.recipe.factor as f32);
        let lowest = ((self.recipe.floor as f32).ln() * self.recipe.log.per_nat() + self.recipe.shift as f32) * factor;
        let mut columns = Vec::with_capacity(spans.iter().map(|span| span.item().columns() * mels).sum());
        for span in spans {
            let (mel, start) = (self.mel(span.clip)?, columns.len());
            for index in 0..span.item().columns() {
                columns.extend_from_slice(&mel[span.column(index, mel.len() / mels) * mels..][..mels]);
            }
            // A given mel cannot be computed again, but a gain only shifts it.
            let shift = span.log_gain(&self.recipe) * factor;
            if shift != 0.0 {
                columns[start..].iter_mut().for_each(|value| *value = (*value + shift).max(lowest.min(*value)));
            }
        }
        Ok(MelSource::Stored(columns))
    }

    fn frames_to_analyze(&self, spans: &[Span]) -> Result<MelSource> {
        let MelConfig { hop, n_fft, pad, .. } = self.recipe;
        let mut samples = Vec::with_capacity(spans.iter().map(|span| span.item().columns() * hop + n_fft).sum());
        let (mut starts, mut floors) = (Vec::new(), Vec::new());
        for span in spans {
            let (clip, count, start) = (&self.clips[span.clip], span.item().columns(), samples.len());
            let column = |index| span.column(index, self.recipe.columns(clip.record().samples));
            samples.resize(start + (column(count - 1) - column(0)) * hop + n_fft, 0.0);
            clip.samples()?.read((column(0) * hop) as isize - pad as isize, &mut samples[start..]);
            span.amplify(&mut samples[start..]);
            starts.extend((0..count).map(|index| (start + (column(index) - column(0)) * hop) as u32));
            let floor = clip.record().floor.map_or(f32::NEG_INFINITY, |floor| floor + span.log_gain(&self.recipe));
            floors.resize(starts.len(), floor);
        }
        Ok(MelSource::Audio { samples, starts, floors })
    }
}
