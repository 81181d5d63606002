//! A clip to listen to, which shows how good a model is so far.

use std::cmp::Reverse;

use anyhow::Result;

use super::{Job, Setup};
use crate::data::Corpus;
use crate::device::Device;
use crate::model::{Compute, Kernels, Model, Sampling};
use crate::observer::Silent;
use crate::voice::{Speakers, Voice};
use crate::workers::Workers;
use melwave_core::vocoder::Collected;

/// A sample is a held-out clip if one is as long as the first of these, and is cut to the second.
const SAMPLE_SECONDS: (f64, f64) = (3.0, 4.0);
/// Enough to cut it as fine as a clip is ever cut.
const SAMPLE_STREAMS: usize = 8;

pub struct Sample {
    pub step: u64,
    pub original: Vec<f32>,
    pub generated: Vec<f32>,
}

impl Job<'_> {
    pub(super) fn goes_on(&self) -> bool {
        self.setup.observer.go_on().is_ok() && !self.token.stop_requests().is_signal()
    }

    pub(super) fn sample(&self, model: &Model, step: u64, device: &Device) -> Result<Sample> {
        let Setup { config, compute, .. } = &self.setup;
        let mel = &model.spec.mel;
        let has_long_clip =
            |valid: &&Corpus| valid.clips[longest_clip(valid)].frames.len() >= mel.frames_in(SAMPLE_SECONDS.0);
        let corpus = self.valid.filter(has_long_clip).unwrap_or(self.corpus);
        let clip = longest_clip(corpus);
        let frames = &corpus.clips[clip].frames;
        let end = frames.end.min(frames.start + mel.frames_in(SAMPLE_SECONDS.1)).min(corpus.column_count(clip));
        let first = frames.start.min(end - 1);

        // `--kernels` is about the steps: the reference would take minutes over a few seconds of speech.
        let compute = Compute { kernels: Kernels::Auto, ..*compute };
        let workers = Workers::new(vec![(String::new(), device.clone())], 0, compute);
        let sampling = Sampling { seed: config.train.seed, streams: Some(SAMPLE_STREAMS) };
        let mut speaker = Speakers::new(Voice::Trained(model.clone().into()), workers, sampling).primary(&Silent)?;
        let mut copy = Collected { samples: Vec::new(), go_on: &|| self.goes_on() };
        speaker.speak(&[corpus.columns(clip, first..end)?[..].into()], &mut copy)?;
        let generated = copy.samples;
        Ok(Sample { step, original: corpus.samples(clip, first * mel.hop..end * mel.hop)?, generated })
    }
}

pub fn longest_clip(corpus: &Corpus) -> usize {
    (0..corpus.clips.len()).min_by_key(|&clip| Reverse(corpus.clips[clip].frames.len())).unwrap_or(0)
}
