//! Parting a corpus into what is trained on and what is validated on.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;

use super::corpus::Clip;
use super::corpus::Corpus;
use crate::error::usage;
use melwave_kernels::random::Random;

const SHARE: f64 = 0.02;
const MOST_SECONDS: f64 = 60.0;
/// The clips whose loudest frames show how loud the corpus is.
const PROBED_CLIPS: usize = 16;
/// 25 dB: a frame this far below the loudest ones is a pause.
const SPEECH_RANGE: f64 = 300.0;
/// -70 dBFS, as a power.
const QUIETEST_SPEECH: f64 = 1e-7;
const BLOCK_FRAMES: usize = 1024;

/// Each frame's power without its mean. It is taken from the samples, as mels differ in their last bits by device.
fn powers(clip: &Clip, hop: usize) -> Result<Vec<f64>> {
    let mut powers = Vec::with_capacity(clip.frames.len());
    for first in clip.frames.clone().step_by(BLOCK_FRAMES) {
        let samples = clip.samples(first * hop..clip.frames.end.min(first + BLOCK_FRAMES) * hop)?;
        powers.extend(samples.chunks(hop).map(|frame| {
            let mean = |term: fn(f64) -> f64| frame.iter().map(|&x| term(x.into())).sum::<f64>() / hop as f64;
            mean(|x| x * x) - mean(|x| x).powi(2)
        }));
    }
    Ok(powers)
}

/// Of the runs of `length` frames with the most speech, the one nearest the middle, if half of it is speech.
fn spoken_run(powers: &[f64], threshold: f64, length: usize) -> Option<usize> {
    let mut before = vec![0];
    powers.iter().for_each(|&power| before.push(before[before.len() - 1] + usize::from(power > threshold)));
    let spoken = |start: usize| before[start + length] - before[start];
    let last = powers.len() - length;
    let best = (0..=last).max_by_key(|&start| (spoken(start), last - start.abs_diff(last / 2)))?;
    (2 * spoken(best) >= length).then_some(best)
}

impl Corpus {
    fn frames_to_hold_out(&self, frames: usize) -> Option<usize> {
        let most = MOST_SECONDS * f64::from(self.recipe.rate) / self.recipe.hop as f64;
        Some(((frames as f64 * SHARE).min(most) as usize).max(1)).filter(|&wanted| wanted < frames)
    }

    fn shuffled(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.clips.len()).collect();
        order.sort_by_cached_key(|&index| Random::new("hold out", &[index as u64]).bits());
        order
    }

    /// Takes out 2% of the audio, at most 60 s and always the same, with every copy of it. That is whole clips of
    /// speech where they are short enough for several to fit, and otherwise spoken parts of clips.
    pub fn hold_out_speech(&mut self) -> Result<Option<Self>> {
        let hop = self.recipe.hop;
        let mut seen = HashSet::new();
        let mut candidates: Vec<&Clip> = self.shuffled().into_iter().map(|index| &self.clips[index]).collect();
        candidates.retain(|clip| seen.insert((clip.record().origin(), clip.frames.clone())));
        let Some(wanted) = self.frames_to_hold_out(candidates.iter().map(|clip| clip.frames.len()).sum()) else {
            return Ok(None);
        };
        let loudest = |clip: &&Clip| Ok(powers(clip, hop)?.into_iter().fold(0.0, f64::max));
        let mut levels = candidates.iter().take(PROBED_CLIPS).map(loudest).collect::<Result<Vec<_>>>()?;
        levels.sort_by(f64::total_cmp);
        let threshold = (levels[levels.len() * 3 / 4] / SPEECH_RANGE).max(QUIETEST_SPEECH);

        let mut held = Vec::new();
        let mut missing = wanted;
        let mut rest = Vec::new();
        for clip in candidates {
            let length = clip.frames.len();
            if length <= missing.min(wanted / 2) && spoken_run(&powers(clip, hop)?, threshold, length).is_some() {
                held.push(clip.clone());
                missing -= length;
            } else {
                rest.push(clip);
            }
        }
        let longest = if rest.len() > 1 { wanted.div_ceil(2) } else { wanted };
        for clip in rest {
            if 10 * missing <= wanted {
                break;
            }
            let length = missing.min(longest).min(clip.frames.len());
            if let Some(start) = spoken_run(&powers(clip, hop)?, threshold, length) {
                held.push(clip.cut(clip.frames.start + start..clip.frames.start + start + length));
                missing -= length;
            }
        }
        let kept = self.without(&held).0;
        if held.is_empty() || kept.is_empty() {
            return Ok(self.first_hold_out());
        }
        self.clips = kept;
        Ok(Some(self.with_clips(held)))
    }

    /// Drops every frame that `valid` has too, under whatever name. Returns how many clips lost some.
    pub fn leave_out(&mut self, valid: &Self) -> Result<usize> {
        let (kept, touched) = self.without(&valid.clips);
        if kept.is_empty() {
            return Err(usage(
                "all of the training audio is in --valid too, and what is validated on is never trained on",
                "leave out --valid to hold out 2% of the audio, or name other clips",
            ));
        }
        self.clips = kept;
        Ok(touched)
    }

    /// What is left of the clips, and how many lost frames. Segments are compared by their place in their recording.
    fn without(&self, others: &[Clip]) -> (Vec<Clip>, usize) {
        let (hop, mut taken) = (self.recipe.hop, HashMap::<_, Vec<Range<usize>>>::new());
        for clip in others {
            // A segment is also a clip in its own right, which may lie cut out in a file.
            for origin in [clip.record().origin(), clip.record().as_whole()] {
                let samples = origin.start + clip.frames.start * hop..origin.start + clip.frames.end * hop;
                taken.entry((origin.crc, origin.samples)).or_default().push(samples);
            }
        }
        let mut kept = Vec::new();
        let mut touched = 0;
        for clip in &self.clips {
            let mut holes = Vec::new();
            for origin in [clip.record().origin(), clip.record().as_whole()] {
                let frames = |samples: &Range<usize>| {
                    let [start, end] = [samples.start, samples.end].map(|sample| sample.saturating_sub(origin.start));
                    (start / hop).max(clip.frames.start)..end.div_ceil(hop).min(clip.frames.end)
                };
                let ranges = taken.get(&(origin.crc, origin.samples)).into_iter().flatten();
                holes.extend(ranges.map(frames).filter(|hole| !hole.is_empty()));
            }
            touched += usize::from(!holes.is_empty());
            holes.sort_by_key(|hole| hole.start);
            holes.push(clip.frames.end..clip.frames.end);
            let mut start = clip.frames.start;
            for hole in holes {
                kept.extend((start < hole.start).then(|| clip.cut(start..hole.start)));
                start = start.max(hole.end);
            }
        }
        (kept, touched)
    }

    /// The hold-out of runs that began under 0.1.0, and of audio without speech: whole clips where they fit, and
    /// otherwise the end of the longest.
    pub fn first_hold_out(&mut self) -> Option<Self> {
        let wanted = self.frames_to_hold_out(self.frames())?;
        let mut chosen = vec![false; self.clips.len()];
        let mut missing = wanted;
        for index in self.shuffled() {
            if let Some(rest) = missing.checked_sub(self.clips[index].frames.len()) {
                (chosen[index], missing) = (true, rest);
            }
        }
        let mut chosen = chosen.into_iter();
        let mut clips: Vec<Clip> = self.clips.extract_if(.., |_| chosen.next() == Some(true)).collect();
        if 10 * missing > wanted {
            let longest = self.clips.iter_mut().max_by_key(|clip| clip.frames.len())?;
            let cut = longest.frames.end - missing;
            clips.push(longest.cut(cut..longest.frames.end));
            longest.frames.end = cut;
        }
        Some(self.with_clips(clips))
    }
}
