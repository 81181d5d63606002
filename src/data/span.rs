//! From runs of frames to the batch that a device is sent.

use std::ops::Range;

use anyhow::Result;

use super::Corpus;
use super::corpus::Clip;
use super::speed::Speed;
use crate::architecture::Geometry;
use crate::config::{MelConfig, TrainConfig};
use crate::error::usage;
use crate::features::{Batch, Item, MelSource, emphasise_and_pad};

/// An item before its samples are fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Its place in the global batch.
    pub slot: usize,
    /// An index into [`Corpus::clips`].
    pub clip: usize,
    /// Counted from the start of the recording, as it is at this speed.
    pub first: usize,
    pub frames: usize,
    /// What the samples are multiplied by.
    pub gain: f32,
    pub speed: Speed,
    /// See [`Batch::keys`].
    pub key: u32,
    /// False when it continues its slot's item of the step before, so that carried state is kept.
    pub starts_walk: bool,
}

impl Span {
    pub fn plain(slot: usize, clip: usize, frames: Range<usize>) -> Self {
        let first = frames.start;
        let speed = Speed::NORMAL;
        Self { slot, clip, first, frames: frames.len(), gain: 1.0, speed, key: 0, starts_walk: true }
    }

    pub fn item(&self) -> Item {
        Item { slot: self.slot, frames: self.frames }
    }

    /// The clip's column for each of the item's: those beyond its ends repeat the edge.
    fn column(&self, geometry: Geometry, index: usize, clip_columns: usize) -> usize {
        (self.first + index).saturating_sub(geometry.columns[0]).min(clip_columns - 1)
    }

    /// The level to which `dynamic_range` raises the logarithms of its `clip`, at this gain.
    pub(super) fn floor(&self, clip: &Clip, mel: &MelConfig) -> f32 {
        let log_gain = self.gain.abs().ln() * mel.power as f32 * mel.log.per_nat();
        clip.record().floor.map_or(f32::NEG_INFINITY, |floor| floor + log_gain)
    }
}

impl Corpus {
    /// Refuses an augmentation that these clips cannot follow.
    pub fn check_augmentation(&self, config: &TrainConfig) -> Result<()> {
        let changes = [
            ("train.speed_percent", config.speed_percent),
            ("train.tones", config.tones),
            ("train.vowels", config.vowels),
            ("train.pauses", config.pauses),
        ];
        if let Some((key, _)) = changes.into_iter().find(|&(_, value)| value > 0.0 && self.given.is_some()) {
            let cause = format!("{key} changes the audio in a way that the mels of --mels cannot follow");
            return Err(usage(cause, format!("add --set {key}=0")));
        }
        if self.given.is_some() && !config.recipes.is_empty() {
            return Err(usage("train.recipes needs other mels than those of --mels", "add --set train.recipes=[]"));
        }
        Ok(())
    }

    /// Carries stored mels when all input came from datasets and nothing alters them, and otherwise samples to analyze.
    pub fn batch(&self, spans: &[Span], geometry: Geometry) -> Result<Batch> {
        let mut wave =
            Vec::with_capacity(spans.iter().map(|span| geometry.samples(span.frames, self.recipe.hop)).sum());
        let altered = spans.iter().any(|span| span.gain.abs() != 1.0 || span.speed != Speed::NORMAL);
        let mel = if geometry.is_padded {
            self.padded_items(spans, geometry, &mut wave)?
        } else if self.given.is_none() && (self.has_loose_audio || altered) {
            self.frames_to_analyze(spans, geometry, &mut wave)?
        } else {
            self.stored_columns(spans, geometry, &mut wave)?
        };
        let (items, keys) = spans.iter().map(|span| (span.item(), span.key)).unzip();
        Ok(Batch { items, keys, wave, mel, recipe: 0 })
    }

    pub(super) fn wave_range(&self, span: &Span, geometry: Geometry) -> Range<isize> {
        let start = (span.first * self.recipe.hop) as isize - geometry.samples[0] as isize;
        start..start + geometry.samples(span.frames, self.recipe.hop) as isize
    }

    pub(super) fn append(&self, span: &Span, range: Range<isize>, samples: &mut Vec<f32>) -> Result<()> {
        let start = samples.len();
        samples.resize(start + range.len(), 0.0);
        let Clip { dataset, index, .. } = &self.clips[span.clip];
        span.speed.read(|at, out| dataset.read_mirrored(*index, at, out), range.start, &mut samples[start..])?;
        if span.gain != 1.0 {
            samples[start..].iter_mut().for_each(|sample| *sample *= span.gain);
        }
        Ok(())
    }

    /// A mel sees a clip mirrored at its start, but the wave does not. `wave` ends with this span.
    fn silence_before_start(&self, span: &Span, geometry: Geometry, wave: &mut [f32]) {
        let range = self.wave_range(span, geometry);
        let end = wave.len();
        wave[end - range.len()..][..(range.start..0).len()].fill(0.0);
    }

    fn stored_columns(&self, spans: &[Span], geometry: Geometry, wave: &mut Vec<f32>) -> Result<MelSource> {
        let mels = self.recipe.mels;
        let mut columns = Vec::with_capacity(spans.iter().map(|span| geometry.columns(span.frames) * mels).sum());
        for span in spans {
            self.append(span, self.wave_range(span, geometry), wave)?;
            self.silence_before_start(span, geometry, wave);
            let count = geometry.columns(span.frames);
            let start = columns.len();
            let column = |index| span.column(geometry, index, self.column_count(span.clip));
            let mel = self.columns(span.clip, column(0)..column(count - 1) + 1)?;
            for index in 0..count {
                columns.extend_from_slice(&mel[(column(index) - column(0)) * mels..][..mels]);
            }
            // A given mel cannot be computed again, but a gain only shifts it.
            self.recipe.amplify(&mut columns[start..], span.gain);
        }
        Ok(MelSource::Stored(columns))
    }

    /// Also fills `wave`, from the same samples, since changing their speed is the dearest part.
    fn frames_to_analyze(&self, spans: &[Span], geometry: Geometry, wave: &mut Vec<f32>) -> Result<MelSource> {
        let MelConfig { hop, n_fft, pad, .. } = self.recipe;
        let mut samples =
            Vec::with_capacity(spans.iter().map(|span| geometry.columns(span.frames) * hop + n_fft).sum());
        let mut starts = Vec::new();
        let mut floors = Vec::new();
        for span in spans {
            let clip = &self.clips[span.clip];
            let count = geometry.columns(span.frames);
            let own = self.wave_range(span, geometry);
            let length = span.speed.apply_to(&(0..clip.record().samples)).end;
            let columns = self.recipe.columns(length).max(1);
            let frame = |index| (span.column(geometry, index, columns) * hop) as isize - pad as isize;
            let needed = frame(0).min(own.start)..(frame(count - 1) + n_fft as isize).max(own.end);
            let origin = samples.len() as isize - needed.start;
            let first = needed.start;
            let appended = samples.len();
            self.append(span, needed, &mut samples)?;
            wave.extend_from_slice(&samples[(origin + own.start) as usize..][..own.len()]);
            self.silence_before_start(span, geometry, wave);
            emphasise_and_pad(&self.recipe, first, length, &mut samples[appended..]);
            starts.extend((0..count).map(|index| (origin + frame(index)) as u32));
            floors.resize(starts.len(), span.floor(clip, &self.recipe));
        }
        Ok(MelSource::Audio { samples, starts, floors })
    }
}
