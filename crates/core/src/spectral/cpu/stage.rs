//! One stage: it reads a signal's spectrum into the tokens, runs its blocks, and writes a corrected spectrum.

use melwave_kernels::Floats;
use melwave_kernels::channel_major::{self, Operands, TOKENS};
use melwave_kernels::complex::{complexes, complexes_mut};
use melwave_kernels::simd::{Vector, dispatch_f32};

use super::bins::{StageInput, apply_taps, features};
use super::projection::Projection;
use super::strips::Strips;
use super::tiling::{Scratch, Tables, Threads, Tiling};
use super::{Conditioning, filter, tokens};
use crate::spectral::constants::FILTER_TAPS;
use crate::spectral::{BlockWeights, Linear, StageWeights};

/// The spectrum of a stage's input signal.
#[derive(Default)]
pub struct Spectra {
    /// Only for a backward pass.
    pub plain: Floats,
    /// Projected, and divided by the envelope.
    pub relative: Floats,
}

impl Spectra {
    pub(super) fn analyse(
        &mut self,
        threads: &mut Threads,
        tiling: Tiling,
        conditioning: &Conditioning,
        signal: &Strips,
        keeps_plain: bool,
    ) {
        let tables = tiling.tables;
        let mut kept = keeps_plain.then(|| tiling.cut_tiles(&mut self.plain, tables.tile_len(2)));
        let outputs = tiling.cut_tiles(&mut self.relative, tables.tile_len(2));
        let outputs = outputs.map(|relative| (relative, kept.as_mut().and_then(Iterator::next)));
        threads.each(tiling.tiles().zip(outputs), |scratch, (tile, (relative, kept))| {
            let Scratch { fft, buffers: [samples, plain, bands, ..], .. } = scratch;
            let plain = kept.unwrap_or_else(|| plain.resize(tables.tile_len(2)));
            tables.analysis.forward(signal.under(tiling, tile, samples), fft, plain);
            dispatch_f32!(tables.isa, |simd| {
                let mel = tiling.of(&conditioning.mel, tile);
                let mut projection = Projection::new(simd, &tables.transform, mel, bands);
                let plain = complexes(simd, plain);
                projection.measure(plain);
                let present = simd.first_lanes(tile.frames);
                let envelope = simd.vectors(tiling.of(&conditioning.envelope, tile));
                let bins = plain.iter().zip(&tables.transform.bins).zip(envelope);
                for (out, ((value, bin), &size)) in complexes_mut(simd, relative).iter_mut().zip(bins) {
                    *out = value.scaled(projection.gain(bin) * size.recip()).where_positive(present);
                }
            });
        });
    }
}

pub struct PackedLinear {
    pub at: Linear,
    pub weights: channel_major::Weights,
    /// May be empty.
    pub bias: Vec<f32>,
}

impl PackedLinear {
    fn new(at: Linear) -> Self {
        Self { at, weights: Default::default(), bias: Vec::new() }
    }

    pub(super) fn load(&mut self, operands: Operands, flat: &[f32]) {
        let Linear { weight, bias, outputs, inputs } = self.at;
        self.weights.load(operands, &flat[weight..][..outputs * inputs], inputs);
        if let Some(bias) = bias {
            flat[bias..][..outputs].clone_into(&mut self.bias);
        }
    }
}

pub struct Stage {
    /// From each band's features to its token, with a layer for each octave.
    pub read: [PackedLinear; 4],
    pub blocks: Vec<Block>,
    /// From each token to its band's taps, with a layer for each octave.
    pub write: [PackedLinear; 4],
}

impl Stage {
    pub(super) fn new(at: &StageWeights) -> Self {
        Self {
            read: std::array::from_fn(|octave| PackedLinear::new(at.read[octave])),
            blocks: at.blocks.iter().map(Block::new).collect(),
            write: std::array::from_fn(|octave| PackedLinear::new(at.write[octave])),
        }
    }

    /// `input` has every tile's tokens, or one tile's for all.
    pub(super) fn read(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        given: StageInput,
        input: &[f32],
        output: &mut Floats,
    ) {
        let isa = tiling.tables.isa;
        let inputs = input.chunks_exact(tiling.tables.unit_len()).cycle();
        threads.each(tiling.units().zip(inputs).zip(tiling.cut_units(output)), |scratch, ((unit, input), output)| {
            let layer = &self.read[tiling.octave(unit)];
            let seen = scratch.buffers[0].resize(layer.at.inputs * TOKENS);
            features(tiling, unit, given, seen);
            scratch.matmul.prefetch([input, output]);
            scratch.matmul.forward(&layer.weights, seen, Some(input), output);
            tokens::add_bias(isa, &layer.bias, output);
            tokens::measure_rms(isa, unit.tile.frames, output);
        });
    }

    pub(super) fn write(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        given: StageInput,
        input: &[f32],
        spectrum: &mut Floats,
    ) {
        let Tables { isa, width, .. } = *tiling.tables;
        threads.each(tiling.units().zip(tiling.cut_bins(spectrum, 2)), |scratch, (unit, spectrum)| {
            let Scratch { matmul, buffers: [normalized, taps, ..], .. } = scratch;
            let layer = &self.write[tiling.octave(unit)];
            let normalized = normalized.resize(width * TOKENS);
            let taps = taps.resize(layer.at.outputs * TOKENS);
            tokens::normalize(isa, tiling.unit_of(input, unit), normalized);
            matmul.prefetch([tiling.bins_of(given.relative, unit), tiling.bins_of(given.envelope, unit), spectrum]);
            matmul.forward(&layer.weights, normalized, None, taps);
            tokens::add_bias(isa, &layer.bias, taps);
            apply_taps(tiling, unit, given, taps, spectrum);
        });
    }
}

pub struct Block {
    /// Where the filter lies in the flat weights.
    pub filter_offset: usize,
    pub filter: Vec<f32>,
    pub up: PackedLinear,
    pub down: PackedLinear,
}

impl Block {
    fn new(at: &BlockWeights) -> Self {
        Self {
            filter_offset: at.conv,
            filter: vec![0.0; at.up.inputs * FILTER_TAPS],
            up: PackedLinear::new(at.up),
            down: PackedLinear::new(at.down),
        }
    }

    pub(super) fn load(&mut self, operands: Operands, flat: &[f32]) {
        let len = self.filter.len();
        self.filter.copy_from_slice(&flat[self.filter_offset..][..len]);
        self.up.load(operands, flat);
        self.down.load(operands, flat);
    }

    /// A unit goes through the norm, the filter, both matmuls and the gate while it is in cache.
    pub(super) fn forward(&self, threads: &mut Threads, tiling: Tiling, input: &[f32], output: &mut Floats) {
        let Tables { isa, width, .. } = *tiling.tables;
        threads.each(tiling.units().zip(tiling.cut_units(output)), |scratch, (unit, output)| {
            let Scratch { matmul, buffers: [filtered, preacts, ..], .. } = scratch;
            let filtered = filtered.resize(width * TOKENS);
            let preacts = preacts.resize(4 * width * TOKENS);
            filter::forward(isa, &self.filter, tiling.units_around(input, unit), filtered);
            matmul.prefetch([&*output, tiling.unit_ahead(input, unit)]);
            matmul.forward(&self.up.weights, filtered, None, preacts);
            tokens::swiglu(isa, &self.up.bias, preacts);
            matmul.forward(&self.down.weights, preacts, Some(tiling.unit_of(input, unit)), output);
            tokens::measure_rms(isa, unit.tile.frames, output);
        });
    }
}
