//! Speaking a clip as overlapping windows of frames, so that memory does not grow with it.
//!
//! A frame's samples depend on about 120 frames each way, but so little on distant ones that windows agree where they
//! meet. In bf16 rounding gives each its own waveform, so one frame is cross-faded.

use std::ops::Range;

use anyhow::Result;

use super::constants::MARGIN;
use super::pitched::GivenPitch;
use super::{SpectralConfig, Treble, first_key};
use crate::mel::MelConfig;
use crate::speaker::{Backlog, Frames, Sink, Speaker};

/// Frames of context each way, where four windows of the FFT overlap.
const CONTEXT: usize = 32;
/// The most frames that a window gives.
const OWN_FRAMES: usize = 1024;

/// A stream speaks a frame once it has this many more. With 22, a model of ten stages may get held notes right to only 31 dB.
const LOOKAHEAD: usize = 24;
/// The last frame that a stream has stands in for this many to come, which gains 7 dB.
const GUESSED: usize = 2;
/// A stream computes `CONTEXT` of its past frames again, and more where they fill the CPU kernels' last tile.
const TILE: usize = 16;

/// Equally long runs of mel frames. Each is computed as if nothing lay beyond its ends.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    /// `[items, frames, mels]`, as the recipe gives it.
    pub mel: &'a [f32],
    /// For each item, the key of its first frame's phases; see [`first_phase`](super::first_phase). At least one.
    pub keys: &'a [u32],
    /// In each item, margins included.
    pub frames: usize,
    pub pitch: Option<&'a GivenPitch>,
}

/// What runs the whole model's forward pass for a speaker: the CPU kernels here, or a GPU's.
pub trait Engine: Send {
    const CPU_CALL_FRAMES: usize = 1100;

    /// `[items, samples]`: the signals under the pieces' windows, which a device may still be computing.
    type Pending;

    fn launch(&mut self, pieces: Pieces) -> Result<Self::Pending>;

    fn wait(signals: Self::Pending, take: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()>;

    /// The most frames that one launch should have.
    fn call_frames(&self) -> usize {
        Self::CPU_CALL_FRAMES
    }

    /// As [`Speaker::side_by_side`].
    fn side_by_side(&self) -> usize {
        1
    }
}

pub struct SpectralSpeaker<E> {
    engine: E,
    recipe: MelConfig,
    treble: Option<Treble>,
    /// Of the phases of the first frame of the margin before a clip.
    key: u32,
    stream: Backlog,
    /// How the last window would have gone on.
    ending: Vec<f32>,
}

/// Frames `own` of a clip, with so many more on each side.
struct Window<'a> {
    clip: usize,
    own: Range<usize>,
    around: [usize; 2],
    /// The clip's columns from frame `first` on. Frames beyond them repeat their edge.
    mel: &'a [f32],
    first: usize,
}

impl Window<'_> {
    fn frames(&self) -> usize {
        self.around[0] + self.own.len() + self.around[1]
    }
}

impl<E: Engine> SpectralSpeaker<E> {
    pub fn new(engine: E, config: &SpectralConfig, recipe: &MelConfig, seed: u64) -> Self {
        Self {
            engine,
            recipe: recipe.clone(),
            treble: Treble::new(config.treble_db, recipe),
            key: first_key(seed),
            stream: Backlog::default(),
            ending: Vec::new(),
        }
    }

    /// More overlap carries a change further.
    fn context(&self) -> usize {
        CONTEXT.max(CONTEXT * self.recipe.n_fft / (4 * self.recipe.hop))
    }

    fn compute(&mut self, windows: &[Window], sink: &mut dyn Sink) -> Result<()> {
        let signals = self.launch(windows)?;
        E::wait(signals, |signals| self.deliver(windows, signals, sink))
    }

    /// Starts on equally long windows.
    fn launch(&mut self, windows: &[Window]) -> Result<E::Pending> {
        let mels = self.recipe.mels;
        let frames = windows[0].frames();
        let mut columns = Vec::with_capacity(windows.len() * frames * mels);
        let mut keys = Vec::new();
        for Window { own, around, mel, first, .. } in windows {
            for frame in own.start..own.start + frames {
                let column = frame.saturating_sub(around[0] + first).min(mel.len() / mels - 1);
                columns.extend_from_slice(&mel[column * mels..][..mels]);
            }
            keys.push(self.key.wrapping_add((own.start + MARGIN - around[0]) as u32));
        }
        self.engine.launch(Pieces { mel: &columns, keys: &keys, frames, pitch: None })
    }

    /// Hands `sink` the windows' own samples in turn.
    fn deliver(&mut self, windows: &[Window], signals: &mut [f32], sink: &mut dyn Sink) -> Result<()> {
        let MelConfig { hop, pad, .. } = self.recipe;
        let each = signals.len() / windows.len();
        for (window, signal) in windows.iter().zip(signals.chunks_mut(each)) {
            let start = window.around[0] * hop + pad;
            let length = window.own.len() * hop;
            if let Some(treble) = &self.treble {
                let filtered = treble.filter(&signal[start - Treble::REACH..start + length + hop + Treble::REACH]);
                signal[start..][..filtered.len()].copy_from_slice(&filtered);
            }
            let (own, after) = signal[start..].split_at_mut(length);
            if window.own.start > 0 {
                for (index, (new, old)) in own.iter_mut().zip(&self.ending).enumerate() {
                    *new = old + (*new - old) * (index as f32 + 0.5) / hop as f32;
                }
            }
            self.ending = after[..hop].to_vec();
            sink.write(window.clip, own)?;
            sink.advance(window.own.len())?;
        }
        Ok(())
    }

    /// Speaks the stream up to frame `end`, and computes `after` frames more.
    fn advance(&mut self, end: usize, after: usize, sink: &mut dyn Sink) -> Result<()> {
        let mut stream = std::mem::take(&mut self.stream);
        let context = self.context();
        let rest = end - stream.done + after;
        let past = (context + rest).next_multiple_of(TILE) - rest;
        let around = [past.min(stream.done + MARGIN), after];
        let window = Window { clip: 0, own: stream.done..end, around, mel: &stream.mel, first: stream.first };
        self.compute(&[window], sink)?;
        stream.done = end;
        stream.trim(context + TILE, self.recipe.mels);
        self.stream = stream;
        Ok(())
    }
}

impl<E: Engine> Speaker for SpectralSpeaker<E> {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        let context = self.context();
        let mut windows = Vec::new();
        for (clip, Frames { mel, .. }) in clips.iter().enumerate() {
            let frames = mel.len() / self.recipe.mels;
            windows.extend((0..frames).step_by(OWN_FRAMES).map(|start| {
                let own = start..frames.min(start + OWN_FRAMES);
                let around = [own.start, frames - own.end].map(|beyond| context.min(beyond + MARGIN));
                Window { clip, own, around, mel, first: 0 }
            }));
        }
        // A GPU works on one call while the samples of the call before are written.
        let mut in_flight = None;
        for alike in windows.chunk_by(|a, b| a.frames() == b.frames()) {
            for windows in alike.chunks((self.engine.call_frames() / alike[0].frames()).max(1)) {
                if let Some((earlier, signals)) = in_flight.replace((windows, self.launch(windows)?)) {
                    E::wait(signals, |signals| self.deliver(earlier, signals, sink))?;
                }
            }
        }
        in_flight.map_or(Ok(()), |(last, signals)| E::wait(signals, |signals| self.deliver(last, signals, sink)))
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        let mels = self.recipe.mels;
        let mut samples = vec![Vec::new()];
        for part in frames.mel.chunks(OWN_FRAMES * mels) {
            self.stream.mel.extend_from_slice(part);
            let end = self.stream.end(mels);
            if end > self.stream.done + LOOKAHEAD {
                self.advance(end - LOOKAHEAD, LOOKAHEAD + GUESSED, &mut samples)?;
            }
        }
        if is_last && !self.stream.mel.is_empty() {
            self.advance(self.stream.end(mels), MARGIN, &mut samples)?;
            self.stream = Backlog::default();
        }
        Ok(samples.remove(0))
    }

    fn lookahead(&self) -> usize {
        LOOKAHEAD
    }

    fn side_by_side(&self) -> usize {
        self.engine.side_by_side()
    }
}

#[cfg(test)]
mod tests {
    use melwave_kernels::channel_major::Operands;
    use melwave_kernels::{Isa, Pool, Precision};

    use super::*;
    use crate::spectral::Plan;
    use crate::spectral::cpu::{State, Weights};
    use crate::testing::{recipe, relative_error, voiced_mel, weights};

    fn speaker(recipe: &MelConfig) -> SpectralSpeaker<State> {
        let config = SpectralConfig { treble_db: 3.0, ..SpectralConfig::new(2, 1, 1, 2) };
        let plan = Plan::whole(config, recipe);
        let flat = weights(&plan.layout, 0);
        let operands = Operands { isa: Isa::best(), precision: Precision::F32 };
        let weights = Weights::new(plan, &flat, operands, &Pool::default());
        SpectralSpeaker::new(State::new(weights.into(), Pool::default()), &config, recipe, 3)
    }

    fn spoken(speaker: &mut dyn Speaker, mels: &[&[f32]]) -> Result<Vec<Vec<f32>>> {
        let mut clips = vec![Vec::new(); mels.len()];
        speaker.speak(&Vec::from_iter(mels.iter().map(|&mel| mel.into())), &mut clips).map(|()| clips)
    }

    #[test]
    fn windows_join_to_the_clip_computed_at_once() -> Result<()> {
        let config = recipe(128, 32);
        let frames = OWN_FRAMES + 20;
        let mut speaker = speaker(&config);
        let mel = voiced_mel(&config, frames, 0);
        let mut whole = vec![Vec::new()];
        let short = [&mel[..20], &mel[20..40]];
        speaker.compute(&[Window { clip: 0, own: 0..frames, around: [MARGIN; 2], mel: &mel, first: 0 }], &mut whole)?;
        let clips = spoken(&mut speaker, &[short[0], short[1], &mel])?;
        for (joined, whole) in clips[2].chunks(4 * config.hop).zip(whole[0].chunks(4 * config.hop)) {
            assert!(relative_error(joined, whole) < 1e-3);
        }
        assert_eq!(clips[2].len(), frames * config.hop);
        assert!(relative_error(&clips[1], &spoken(&mut speaker, &short[1..])?[0]) < 1e-4);
        Ok(())
    }

    #[test]
    fn a_stream_keeps_up_and_agrees_with_the_whole_clip() -> Result<()> {
        let config = MelConfig { pad: 48, ..recipe(128, 32) };
        let mut speaker = speaker(&config);
        let mel = voiced_mel(&config, 70, 1);
        let whole = spoken(&mut speaker, &[&mel])?.remove(0);
        for frames in [1, 7, 100] {
            let mut samples = Vec::new();
            let mut pushed = 0;
            for part in mel.chunks(frames * config.mels) {
                samples.extend(speaker.push(part.into(), false)?);
                pushed += part.len() / config.mels;
                assert!(samples.len() / config.hop + LOOKAHEAD >= pushed);
                assert!(speaker.stream.mel.len() <= (CONTEXT + TILE + LOOKAHEAD) * config.mels);
            }
            samples.extend(speaker.push(Frames::default(), true)?);
            assert!(relative_error(&samples, &whole) < 1e-3, "pieces of {frames}");
        }
        assert!(speaker.push(Frames::default(), true)?.is_empty());
        Ok(())
    }

    #[test]
    fn silent_frames_are_silent_and_a_wild_one_spoils_only_its_neighbours() -> Result<()> {
        let config = recipe(128, 32);
        let mut speaker = speaker(&config);
        let mut mel = voiced_mel(&config, 80, 2);
        mel[..20 * config.mels].fill(config.floor_value(0));
        let plain = spoken(&mut speaker, &[&mel])?.remove(0);
        assert!(plain[..12 * config.hop].iter().all(|sample| sample.abs() < 1e-3));
        mel[30 * config.mels..][..config.mels].fill(50.0);
        let wild = spoken(&mut speaker, &[&mel])?.remove(0);
        assert!(wild.iter().all(|sample| sample.is_finite()));
        assert!(relative_error(&wild[60 * config.hop..], &plain[60 * config.hop..]) < 1e-2);
        Ok(())
    }
}
