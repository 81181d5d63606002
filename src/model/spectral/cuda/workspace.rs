//! The device memory of a pass. Each buffer grows to the largest size asked of it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;

use super::tables::Tables;
use melwave_core::spectral::Plan;
use melwave_cuda::device::{Gpu, GpuBuffer};
use melwave_cuda::kernels::spectral::{FrameBuffers, Hidden, PitchBuffers, StageSpectra, View};
use melwave_kernels::Precision;

/// What a lane keeps for its backward pass. The numbers are a stage, and a block or the tokens that enter it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Saved {
    Mel,
    Envelope,
    /// Only the pitch source has this and the next.
    Pitches,
    Pulses,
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
    /// For `count` frames in all. Without a backward pass, all stages and blocks work in the memory of the first.
    pub fn new(plan: &Plan, tables: &Tables, mels: usize, precision: Precision, count: usize, trains: bool) -> Self {
        use {Saved::*, Scratch::*};
        let shape = &tables.shape;
        let rows = count * shape.bands;
        let value = precision.bytes();
        let mel = 4 * count * mels;
        let framed = 4 * count * tables.n_fft;
        let tokens = value * rows * shape.padded();
        let columns = value * count * shape.columns();
        let mlp = value * rows * shape.mlp_scratch(precision, trains);
        let (stages, blocks) = if trains { (plan.stages.len(), plan.stages[0].blocks.len()) } else { (1, 0) };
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
            saved.extend([(Relative(stage), framed), (Ratios(stage), mel), (Taps(stage), columns)]);
            saved.extend((0..=blocks).flat_map(|at| [(Normalized(stage, at), tokens), (Rms(stage, at), 4 * rows)]));
            saved.extend((0..blocks.max(1)).map(|block| (Filtered(stage, block), tokens)));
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
        FrameBuffers { items, per_item, mel: self.get(Saved::Mel), envelope: self.get(Saved::Envelope), pitch }
    }

    pub fn spectra<'a>(&'a self, frames: FrameBuffers<'a>, stage: usize, is_last: bool) -> StageSpectra<'a> {
        let [relative, ratios, taps] = [Saved::Relative, Saved::Ratios, Saved::Taps].map(|name| self.get(name(stage)));
        StageSpectra { frames, relative, ratios, taps, is_last }
    }

    pub fn hidden(&self, stage: usize, at: usize) -> Hidden<'_> {
        Hidden { normalized: self.get(Saved::Normalized(stage, at)), rms: Some(self.get(Saved::Rms(stage, at))) }
    }
}
