//! Speaking through the reference, which keeps no state. Each call computes again all the frames that its samples depend on,
//! so there are no joints. The pitch is tracked here, on the host, and has the same bits in any piece.

use anyhow::Result;
use melwave_kernels::channel_major::Operands;
use melwave_kernels::{Isa, Pool, Precision};

use super::cpu::tables::{Scratch, Tables};
use super::cpu::{Pitch, Sequence, track_pitch};
use super::speaker::{Margins, speak_as_streams};
use super::{GivenPitch, PitchedTransform, lookahead, memory, next_turn, steps_per_hertz};
use crate::mel::MelConfig;
use crate::speaker::{Frames, Sink, Speaker};
use crate::spectral::constants::{MARGIN, TURN_STEPS};
use crate::spectral::{Engine, Pieces, SpectralConfig, first_key};

/// The tracker takes so many frames at once.
const TRACKED_FRAMES: usize = 24;

pub struct WindowSpeaker<E> {
    engine: E,
    recipe: MelConfig,
    key: u32,
    lookahead: usize,
    memory: usize,
    margins: Margins,
    window: Window,
    /// In frames.
    spoken: usize,
}

/// The frames that are still needed, margins included, from the `first` on.
struct Window {
    first: usize,
    mel: Vec<f32>,
    /// Hertz, or 0.
    given: Vec<f32>,
    /// Until the stream is complete, the last frame has none.
    pitches: Vec<Pitch>,
    tables: Tables,
    scratch: Vec<Scratch>,
    tracker: Sequence,
}

impl Window {
    fn take(&mut self, frames: Frames) {
        let mels = self.tables.recipe.transform.mel_bands.len();
        self.mel.extend_from_slice(frames.mel);
        self.given.extend(frames.pitch.unwrap_or_default());
        self.given.resize(self.mel.len() / mels, 0.0);
        for piece in frames.pieces(TRACKED_FRAMES, mels) {
            self.tracker.receive(&self.tables, piece);
            self.track();
        }
    }

    fn track(&mut self) {
        let Self { tables, tracker, .. } = self;
        let known = tracker.tracked();
        Pool::default().run(&mut self.scratch, |threads| {
            track_pitch(threads, tables, std::slice::from_mut(tracker), TRACKED_FRAMES);
        });
        self.pitches.extend((known..tracker.tracked()).map(|frame| tracker.pitch(frame)));
        tracker.forget_pitch(tracker.tracked());
    }
}

impl<E: Engine> WindowSpeaker<E> {
    pub fn new(engine: E, config: &SpectralConfig, recipe: &MelConfig, seed: u64) -> Self {
        let operands = Operands { isa: Isa::best(), precision: Precision::F32 };
        let window = Window {
            first: 0,
            mel: Vec::new(),
            given: Vec::new(),
            pitches: Vec::new(),
            tables: Tables::new(PitchedTransform::new(config, recipe), config, operands),
            scratch: Scratch::for_pool(&Pool::default(), operands),
            tracker: Sequence::default(),
        };
        Self {
            engine,
            recipe: recipe.clone(),
            key: first_key(seed),
            lookahead: lookahead(config, recipe),
            memory: memory(config, recipe),
            margins: Margins::default(),
            window,
            spoken: 0,
        }
    }

    /// Adds the samples of the frames before `end` to `samples`.
    fn advance(&mut self, end: usize, samples: &mut Vec<f32>) -> Result<()> {
        let MelConfig { mels, hop, pad, rate, .. } = self.recipe;
        let Window { first, mel, given, pitches, .. } = &mut self.window;
        if end <= self.spoken {
            return Ok(());
        }
        let frames = mel.len() / mels;
        let Pitch { hertz, turn, .. } = pitches[0];
        let first_step = next_turn(0, hertz, hertz, steps_per_hertz(hop, rate));
        let pitch = GivenPitch {
            hertz: given.clone(),
            found: (0..frames).map(|frame| pitches[frame.min(pitches.len() - 1)].hertz).collect(),
            turns: vec![(turn + TURN_STEPS - first_step) % TURN_STEPS],
        };
        let keys = [self.key.wrapping_add(*first as u32)];
        E::wait(self.engine.launch(Pieces { mel, keys: &keys, frames, pitch: Some(&pitch) })?, |signal| {
            samples.extend(&signal[(MARGIN + self.spoken - *first) * hop + pad..][..(end - self.spoken) * hop]);
            Ok(())
        })?;
        self.spoken = end;
        let forgotten = (MARGIN + end).saturating_sub(self.memory) - *first;
        mel.drain(..forgotten * mels);
        given.drain(..forgotten);
        pitches.drain(..forgotten);
        *first += forgotten;
        Ok(())
    }
}

impl<E: Engine> Speaker for WindowSpeaker<E> {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        // An error may have ended a clip before.
        self.margins.received = 0;
        let piece_frames = self.engine.call_frames();
        speak_as_streams(&self.recipe.clone(), self, clips, piece_frames, sink)
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        if self.margins.received == 0 {
            self.window.tracker.restart_pitch(&self.window.tables, self.key);
            self.window.mel.clear();
            self.window.given.clear();
            self.window.pitches.clear();
            self.window.first = 0;
            self.spoken = 0;
        }
        let mut samples = Vec::new();
        let mut pieces = frames.pieces(self.engine.call_frames(), self.recipe.mels).peekable();
        while let Some(piece) = pieces.next() {
            self.margins.pass(piece, self.recipe.mels, |frames| self.window.take(frames));
            if !is_last || pieces.peek().is_some() {
                self.advance(self.margins.received.saturating_sub(self.lookahead), &mut samples)?;
            }
        }
        if is_last && self.margins.received > 0 {
            self.margins.repeat(|frames| self.window.take(frames));
            self.window.tracker.complete();
            self.window.track();
            let end = std::mem::take(&mut self.margins.received);
            self.advance(end, &mut samples)?;
        }
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        self.lookahead
    }

    fn side_by_side(&self) -> usize {
        self.engine.side_by_side()
    }
}
