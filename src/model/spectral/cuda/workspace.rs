//! The device memory of a pass. Each buffer grows to the largest size asked of it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::Result;

use super::tables::Tables;
use melwave_core::spectral::Plan;
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::spectral::{FrameBuffers, Hidden, PitchBuffers, Progress, View};
use melwave_kernels::Precision;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// All stages and blocks work in the memory of the first.
    Speaking,
    /// Each keeps what later frames read.
    Streaming,
    Training,
}

/// What a lane keeps for its backward pass, or a stream for its next frames. The numbers are a stage, and a block or the tokens that enter it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Saved {
    Mel,
    Envelope,
    /// Only the pitch source has this and the next.
    Pitches,
    Pulses,
    /// Only a stream has the signal after each round of Griffin-Lim, and after each stage.
    Started(usize),
    Corrected(usize),
    Relative(usize),
    Ratios(usize),
    Taps(usize),
    Normalized(usize, usize),
    Rms(usize, usize),
    Filtered(usize, usize),
}

/// What all lanes share. `Of` names a gradient.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scratch {
    /// The signal between two stages, or its gradient.
    Frames,
    /// Griffin-Lim's other frames.
    OtherFrames,
    /// Griffin-Lim's last round, and later the corrected spectrum's gradient.
    Bins,
    Salience,
    /// One frame: the first tokens, and later the sum of their gradient.
    FirstTokens,
    /// Without the pitch source no kernel writes the padding of this and the next, which stays 0 as long as they hold
    /// nothing else.
    Features,
    OfTaps,
    OfFeatures,
    OfHidden,
    OfNormalized,
    OfFiltered,
    Mlp,
}

/// The bytes of each buffer.
pub struct Sizes {
    pub saved: Vec<(Saved, usize)>,
    pub scratch: Vec<(Scratch, usize)>,
}

impl Sizes {
    /// For `count` frames in all.
    pub fn new(
        plan: &Plan,
        tables: &Tables,
        mels: usize,
        precision: Precision,
        count: usize,
        purpose: Purpose,
    ) -> Self {
        use {Saved::*, Scratch::*};
        let shape = &tables.shape;
        let trains = purpose == Purpose::Training;
        let rows = count * shape.bands;
        let value = precision.bytes();
        let mel = 4 * count * mels;
        let framed = 4 * count * tables.n_fft;
        let tokens = value * rows * shape.padded();
        let columns = value * count * shape.columns();
        let mlp = value * rows * shape.mlp_scratch(precision, trains);
        let (stages, blocks) =
            if purpose == Purpose::Speaking { (1, 0) } else { (plan.stages.len(), plan.config.blocks) };
        let mut saved = vec![(Mel, mel), (Envelope, framed / 2)];
        let mut scratch =
            vec![(Frames, framed), (OtherFrames, framed), (Bins, framed), (Features, columns), (Mlp, mlp)];
        let is_pitched = plan.config.is_pitched();
        if is_pitched {
            saved.extend([(Pitches, count * PitchBuffers::PITCH_BYTES), (Pulses, framed)]);
        }
        scratch.push((Salience, usize::from(is_pitched) * count * PitchBuffers::SALIENCE_BYTES));
        scratch.push((FirstTokens, 4 * shape.bands * shape.padded()));
        for stage in 0..stages {
            saved.push((Relative(stage), framed));
            saved.extend((0..=blocks).flat_map(|at| [(Normalized(stage, at), tokens), (Rms(stage, at), 4 * rows)]));
        }
        for stage in 0..if trains { stages } else { 1 } {
            saved.extend([(Ratios(stage), mel), (Taps(stage), columns)]);
            saved.extend((0..if trains { blocks } else { 1 }).map(|block| (Filtered(stage, block), tokens)));
        }
        if purpose == Purpose::Streaming {
            saved.extend(
                (0..=plan.config.rounds).map(Started).chain((0..stages).map(Corrected)).map(|name| (name, framed)),
            );
        }
        if trains {
            scratch.extend([(OfTaps, columns), (OfFeatures, columns)]);
            scratch.extend([OfHidden, OfNormalized, OfFiltered].map(|name| (name, tokens)));
        }
        Self { saved, scratch }
    }
}

pub struct Buffers<Name>(HashMap<Name, GpuBuffer<u8>>);

impl<Name> Default for Buffers<Name> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Name: Copy + Eq + std::hash::Hash> Buffers<Name> {
    pub fn resize(&mut self, gpu: &Gpu, sizes: &[(Name, usize)]) -> Result<()> {
        for &(name, bytes) in sizes {
            match self.0.entry(name) {
                Entry::Occupied(entry) => entry.into_mut().set_len(bytes)?,
                Entry::Vacant(entry) => drop(entry.insert(gpu.zeros(bytes)?)),
            }
        }
        Ok(())
    }

    /// Of a buffer of `count` frames, moves these `frames` to the start.
    pub fn move_to_start(&mut self, name: Name, count: usize, frames: &Range<usize>) -> Result<()> {
        let buffer = self.0.get_mut(&name).expect("it has been sized");
        let bytes = buffer.len() / count;
        buffer.move_to_start(frames.start * bytes..frames.end * bytes)
    }

    pub fn get(&self, name: Name) -> View<'_> {
        View::from(&self.0[&name])
    }
}

impl Buffers<Saved> {
    pub fn frames(&self, items: usize, per_item: usize) -> FrameBuffers<'_> {
        let pitch = self
            .0
            .get(&Saved::Pulses)
            .map(|pulses| PitchBuffers { pitches: self.get(Saved::Pitches), pulses: pulses.into() });
        FrameBuffers {
            items,
            per_item,
            lengths: None,
            progress: Progress::default(),
            mel: self.get(Saved::Mel),
            envelope: self.get(Saved::Envelope),
            pitch,
        }
    }

    pub fn hidden(&self, stage: usize, at: usize) -> Hidden<'_> {
        Hidden { normalized: self.get(Saved::Normalized(stage, at)), rms: Some(self.get(Saved::Rms(stage, at))) }
    }
}
