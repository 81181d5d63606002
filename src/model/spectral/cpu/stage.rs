//! One stage's weights, and its layers between bins and tokens.

use super::block::Block;
use super::features::{apply_taps, features, taps_backward};
use super::gradient::{Gradient, Tensor};
use super::layer::Layer;
use super::tiling::{Scratch, Tables, Threads, Tiling, Unit};
use super::tokens;
use crate::model::spectral::plan::{PER_BIN, Plan, StageWeights};
use melwave_kernels::Floats;
use melwave_kernels::channel_major::TOKENS;

pub struct Stage {
    /// From each band's features to its token, with a layer for each octave.
    pub read: [Layer; 4],
    pub blocks: Vec<Block>,
    /// From each token to its band's taps, with a layer for each octave.
    pub write: [Layer; 4],
}

/// Each octave's weight and bias.
pub fn tensors(layers: &[Layer; 4]) -> Vec<Tensor> {
    layers.iter().flat_map(Layer::tensors).collect()
}

/// A unit's octave, and the floats in its features or taps.
fn octave_and_len(tiling: Tiling, unit: Unit) -> (usize, usize) {
    let group = &tiling.tables.groups[unit.group];
    (group.octave, group.bins_per_band * PER_BIN * TOKENS)
}

/// Each unit's share of `all`, if that is wanted.
fn bins_if<'a>(tiling: Tiling, all: Option<&'a mut Floats>) -> impl Iterator<Item = Option<&'a mut [f32]>> + use<'a> {
    let mut shares = all.map(|all| tiling.cut_bins(all, PER_BIN)).unwrap_or_default().into_iter();
    std::iter::repeat_with(move || shares.next())
}

impl Stage {
    pub fn new(plan: &Plan, tables: &Tables, at: &StageWeights) -> Self {
        let (operands, per_band) = (tables.operands, |octave: usize| plan.octaves[octave].bins * PER_BIN);
        let read = |octave: usize| {
            let at = at.read[octave];
            Layer::writing_tokens(operands, (at.weight, Some(at.bias)), [plan.width, per_band(octave)])
        };
        let write = |octave: usize| {
            let at = at.write[octave];
            Layer::reading_tokens(operands, (at.weight, Some(at.bias)), [per_band(octave), plan.width])
        };
        let blocks = at.blocks.iter().map(|at| Block::new(tables, at)).collect();
        Self { read: std::array::from_fn(read), blocks, write: std::array::from_fn(write) }
    }

    /// `spectra` are the relative spectrum and the envelope. `input` has every tile's tokens, or one tile's for all.
    pub fn read(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        spectra: [&[f32]; 2],
        input: &[f32],
        output: &mut Floats,
    ) {
        let (isa, inputs) = (tiling.tables.isa, input.chunks_exact(tiling.tables.unit_len()).cycle());
        threads.each(tiling.units().zip(inputs).zip(tiling.cut_units(output)), |scratch, ((unit, input), output)| {
            let (octave, len) = octave_and_len(tiling, unit);
            let seen = scratch.buffers[0].resize(len);
            features(tiling, unit, spectra, seen);
            scratch.matmul.prefetch([input, output]);
            scratch.matmul.forward(&self.read[octave].weights, seen, Some(input), output);
            tokens::add_bias(isa, &self.read[octave].bias, output);
            tokens::measure_rms(isa, unit.tile.frames, output);
        });
    }

    /// `grads` are those of the tokens, before and after this layer alike.
    pub fn read_backward(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        spectra: [&[f32]; 2],
        (grads, feature_grads): (&[f32], Option<&mut Floats>),
        gradient: &mut Gradient,
    ) {
        let units = tiling.units().zip(bins_if(tiling, feature_grads));
        gradient.add(threads, &tensors(&self.read), units, |scratch, (unit, feature_grads), sums| {
            let (octave, len) = octave_and_len(tiling, *unit);
            let grads = &tiling.unit_of(grads, *unit)[..tiling.tables.width * TOKENS];
            let seen = scratch.buffers[0].resize(len);
            features(tiling, *unit, spectra, seen);
            scratch.matmul.add_weight_grad(seen, grads, sums[2 * octave]);
            tokens::add_bias_grad(tiling.tables.isa, grads, sums[2 * octave + 1]);
            if let Some(out) = feature_grads {
                scratch.matmul.backward(&self.read[octave].weights, grads, out);
            }
        });
    }

    /// `spectra` are the relative spectrum and the envelope.
    pub fn write(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        spectra: [&[f32]; 2],
        input: &[f32],
        spectrum: &mut Floats,
    ) {
        let Tables { isa, width, .. } = *tiling.tables;
        threads.each(tiling.units().zip(tiling.cut_bins(spectrum, 2)), |scratch, (unit, spectrum)| {
            let (Scratch { matmul, buffers: [normalized, taps, ..], .. }, (octave, len)) =
                (scratch, octave_and_len(tiling, unit));
            let (normalized, taps) = (normalized.resize(width * TOKENS), taps.resize(len));
            tokens::normalize(isa, tiling.unit_of(input, unit), normalized);
            matmul.prefetch([tiling.bins_of(spectra[0], unit), tiling.bins_of(spectra[1], unit), spectrum]);
            matmul.forward(&self.write[octave].weights, normalized, None, taps);
            tokens::add_bias(isa, &self.write[octave].bias, taps);
            apply_taps(tiling, unit, spectra, taps, spectrum);
        });
    }

    /// `spectra` are the relative spectrum and the gradient of the corrected one. Adds to the `grads` of the `input`
    /// tokens, and fills any `through_taps` as [`taps_backward`] says.
    pub fn write_backward(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        (spectra, input): ([&[f32]; 2], &[f32]),
        (grads, through_taps): (&mut Floats, Option<&mut Floats>),
        gradient: &mut Gradient,
    ) {
        let Tables { isa, width, .. } = *tiling.tables;
        let units = tiling.units().zip(tiling.cut_units(grads)).zip(bins_if(tiling, through_taps));
        gradient.add(threads, &tensors(&self.write), units, |scratch, ((unit, grads), taps), sums| {
            let Scratch { matmul, buffers: [normalized, tap_grads, ..], .. } = scratch;
            let ((octave, len), input) = (octave_and_len(tiling, *unit), tiling.unit_of(input, *unit));
            let (layer, normalized, tap_grads) =
                (&self.write[octave], normalized.resize(width * TOKENS), tap_grads.resize(len));
            tokens::normalize(isa, input, normalized);
            if let Some(taps) = taps {
                matmul.forward(&layer.weights, normalized, None, taps);
                tokens::add_bias(isa, &layer.bias, taps);
            }
            taps_backward(tiling, *unit, spectra, taps.as_deref_mut(), tap_grads);
            matmul.add_weight_grad(tap_grads, normalized, sums[2 * octave]);
            tokens::add_bias_grad(isa, tap_grads, sums[2 * octave + 1]);
            matmul.backward(&layer.weights, tap_grads, normalized);
            tokens::normalize_backward(isa, input, normalized, grads);
        });
    }
}
