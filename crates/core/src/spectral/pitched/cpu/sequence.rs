//! All that the pass holds of one stream, clip or training item.

use super::bins::CUE_PLANES;
use super::layers::Layers;
use super::rows::Rows;
use super::tables::Tables;
use super::tokens::Tokens;
use super::tracker::{PITCH_LEN, Pitch, SALIENCE_LEN};
use crate::speaker::Frames;
use crate::spectral::constants::{FILTER_FRAMES, NEARBY_FRAMES};
use crate::spectral::pitched::first_turn;

#[derive(Default)]
pub struct Sequence {
    /// Of its first frame's phases.
    pub(super) key: u32,
    /// Before its first frame. It starts as the key's.
    pub first_turn: u32,
    /// For a backward pass.
    pub(super) keeps_all: bool,
    /// No further frame will come.
    is_complete: bool,
    pub(super) log_mel: Rows,
    /// Hertz, or 0 to find them.
    pub(super) given_pitch: Rows,
    /// Each band's energy.
    pub mel: Rows,
    pub envelope: Rows,
    pub(super) salience: Rows,
    pub(super) pitch: Rows,
    /// With `unvoiced`, noise where a frame is not voiced.
    pub pulses: Rows,
    pub cues: Rows,
    /// The spectrum that each Griffin-Lim round found.
    pub(super) consistent: Vec<Rows>,
    /// Windowed samples: at the start, after each round, and after each stage.
    pub(super) frames: Vec<Rows>,
    pub stages: Vec<StageRows>,
    /// As they came from an earlier group, without a norm, and after each `read` and each block.
    pub tokens: Vec<Tokens>,
}

#[derive(Default)]
pub struct StageRows {
    /// Projected, and divided by the envelope.
    pub relative: Rows,
    /// Only for a backward pass: the spectrum before that, and the planes of the taps.
    pub plain: Rows,
    pub taps: Rows,
}

fn restart_all(all: &mut Vec<Rows>, count: usize, len: usize) {
    all.resize_with(count, Rows::default);
    all.iter_mut().for_each(|rows| rows.restart(len));
}

impl Sequence {
    /// Begins another sequence in the same memory, of which only the pitch is wanted.
    pub fn restart_pitch(&mut self, tables: &Tables, key: u32) {
        self.key = key;
        self.first_turn = first_turn(key);
        self.is_complete = false;
        self.log_mel.restart(tables.recipe.transform.mel_bands.len());
        self.given_pitch.restart(1);
        self.mel.restart(tables.padded_mels);
        self.envelope.restart(tables.padded_bins);
        self.salience.restart(SALIENCE_LEN);
        self.pitch.restart(PITCH_LEN);
    }

    /// Begins another sequence in the same memory.
    pub fn restart(&mut self, tables: &Tables, layers: &Layers, key: u32, keeps_all: bool) {
        self.restart_pitch(tables, key);
        self.keeps_all = keeps_all;
        self.pulses.restart(tables.spectrum_len());
        self.cues.restart(CUE_PLANES * tables.padded_bins);
        let rounds = if layers.is_first() { layers.rounds } else { 0 };
        restart_all(&mut self.consistent, rounds, tables.spectrum_len());
        restart_all(&mut self.frames, 1 + rounds + layers.stages.len(), tables.recipe.transform.n_fft);
        self.stages.resize_with(layers.stages.len(), StageRows::default);
        for stage in &mut self.stages {
            stage.relative.restart(tables.spectrum_len());
            stage.plain.restart(tables.spectrum_len());
            stage.taps.restart(tables.planes_len());
        }
        let steps: usize = layers.stages.iter().map(|stage| 1 + stage.blocks.len()).sum();
        self.tokens.resize_with(1 + steps, Tokens::default);
        self.tokens.iter_mut().for_each(|tokens| tokens.restart(tables));
    }

    pub fn receive(&mut self, tables: &Tables, Frames { mel, pitch }: Frames) {
        let end = self.received() + mel.len() / tables.recipe.transform.mel_bands.len();
        self.log_mel.extend(end).copy_from_slice(mel);
        match pitch {
            Some(pitch) => self.given_pitch.extend(end).copy_from_slice(pitch),
            None => self.given_pitch.extend(end).fill(0.0),
        }
    }

    /// The next pass computes all the rest.
    pub fn complete(&mut self) {
        self.is_complete = true;
    }

    pub fn received(&self) -> usize {
        self.log_mel.end()
    }

    pub(super) fn new_frames(&self) -> usize {
        self.received() - self.mel.end()
    }

    /// How many frames a step can compute that also reads the next one of `rows`.
    pub(super) fn with_next(&self, rows: &Rows) -> usize {
        rows.end().saturating_sub(usize::from(!self.is_complete))
    }

    pub(super) fn first_stage_frames(&self) -> usize {
        self.consistent.len()
    }

    /// The windowed frames that a stage reads.
    pub fn stage_frames(&self, stage: usize) -> &Rows {
        &self.frames[self.first_stage_frames() + stage]
    }

    /// Where a later group takes the frames of the one before.
    pub fn input_frames(&mut self) -> &mut Rows {
        &mut self.frames[0]
    }

    pub fn output_frames(&self) -> &Rows {
        self.stage_frames(self.stages.len())
    }

    /// The floats of all its rows.
    #[cfg(test)]
    pub fn capacity(&self) -> usize {
        let Self {
            log_mel,
            given_pitch,
            mel,
            envelope,
            salience,
            pitch,
            pulses,
            cues,
            consistent,
            frames,
            stages,
            tokens,
            ..
        } = self;
        let single = [log_mel, given_pitch, mel, envelope, salience, pitch, pulses, cues].into_iter();
        let of_stages = stages.iter().flat_map(|stage| [&stage.relative, &stage.plain, &stage.taps]);
        let of_tokens = tokens.iter().flat_map(|tokens| [&tokens.normalized, &tokens.rms]);
        single.chain(consistent).chain(frames).chain(of_stages).chain(of_tokens).map(Rows::capacity).sum()
    }

    /// The frames whose pitch is known.
    pub fn tracked(&self) -> usize {
        self.pitch.end()
    }

    /// Of a frame that has not been forgotten.
    pub fn pitch(&self, frame: usize) -> Pitch {
        Pitch::from_row(self.pitch.row(frame))
    }

    /// Frees the rows that the pitch comes from, but for what is known of the frames from `wanted` on.
    pub fn forget_pitch(&mut self, wanted: usize) {
        let tracked = self.tracked();
        self.log_mel.forget_before(self.mel.end());
        self.given_pitch.forget_before(tracked);
        self.salience.forget_before(tracked.saturating_sub(NEARBY_FRAMES));
        self.pitch.forget_before(wanted.saturating_sub(1));
        self.mel.forget_before(wanted);
        self.envelope.forget_before(wanted.saturating_sub(1));
    }

    /// Frees the rows that no later pass reads, but for the output frames from `wanted` on.
    pub fn forget(&mut self, tables: &Tables, wanted: usize) {
        let finished = self.output_frames().end();
        self.forget_pitch(finished);
        self.pulses.forget_before(finished);
        self.cues.forget_before(finished);
        self.consistent.iter_mut().for_each(|rows| rows.forget_before(rows.end()));
        for StageRows { relative, .. } in &mut self.stages {
            relative.forget_before(relative.end().saturating_sub(2));
        }
        // Each step is at most a frame behind the one before it.
        let (output, earlier) = self.frames.split_last_mut().expect("there is a stage");
        earlier
            .iter_mut()
            .for_each(|rows| rows.forget_before(rows.end().saturating_sub(1 + tables.recipe.overlapping())));
        output.forget_before(wanted);
        self.tokens.iter_mut().for_each(|tokens| tokens.forget_before(tokens.end().saturating_sub(FILTER_FRAMES - 1)));
    }
}
