//! The order of a backward pass. Only each block's input was kept: its pre-activations are computed again, which takes
//! as long as fetching them would.

use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::{BANDS, FILTER_TAPS, PER_BIN};
use melwave_core::spectral::cpu::bins::{StageInput, features};
use melwave_core::spectral::cpu::strips::Strips;
use melwave_core::spectral::cpu::tiling::{Scratch, Tables, Threads, Tiling};
use melwave_core::spectral::cpu::tokens::{add_bias, normalize, rows};
use melwave_core::spectral::cpu::{Block, Stage, Stages, Tape, filter};
use melwave_kernels::Floats;
use melwave_kernels::channel_major::{Operands, TOKENS};

use super::bins::{BinGrads, analyse_backward, synthesize_backward, taps_backward};
use super::tokens::{GRAD_STRIDE, add_bias_grad, filter_backward, normalize_backward, swiglu_backward};
use crate::model::spectral::gradient::{Gradient, GradientSlot};

/// The gradients on their way back through a group.
#[derive(Default)]
pub struct Grads {
    /// Of the group's output, and in the end of its input.
    pub signal: Strips,
    pub hidden: Floats,
    filtered: Floats,
    through_taps: Floats,
    features: Floats,
}

pub struct Backward<'a, 't> {
    pub threads: &'a mut Threads<'t>,
    pub tiling: Tiling<'a>,
    pub grads: &'a mut Grads,
    /// The gradient of a stage's corrected spectrum.
    pub spectrum_grads: &'a mut Floats,
    pub gradient: Gradient<'a>,
}

fn read_slots(operands: Operands, stage: &Stage) -> Vec<GradientSlot> {
    stage.read.iter().flat_map(|layer| GradientSlot::writing_tokens(operands, layer.at)).collect()
}

fn write_slots(operands: Operands, stage: &Stage) -> Vec<GradientSlot> {
    stage.write.iter().flat_map(|layer| GradientSlot::reading_tokens(operands, layer.at)).collect()
}

fn mlp_slots(operands: Operands, block: &Block) -> Vec<GradientSlot> {
    let up = GradientSlot::reading_tokens(operands, block.up.at);
    up.chain(GradientSlot::writing_tokens(operands, block.down.at)).collect()
}

/// The most floats that one part of a stage's weight gradients has.
pub fn part_len(operands: Operands, stage: &Stage) -> usize {
    let sets = [read_slots(operands, stage), mlp_slots(operands, &stage.blocks[0]), write_slots(operands, stage)];
    sets.iter().map(|slots| slots.iter().map(GradientSlot::sums_len).sum()).fold(0, usize::max)
}

/// Each unit's share of `all`, if that is wanted.
fn bins_if<'a>(tiling: Tiling, all: Option<&'a mut Floats>) -> impl Iterator<Item = Option<&'a mut [f32]>> + use<'a> {
    let mut shares = all.map(|all| tiling.cut_bins(all, PER_BIN)).unwrap_or_default().into_iter();
    std::iter::repeat_with(move || shares.next())
}

impl Backward<'_, '_> {
    pub fn run(&mut self, plan: &Plan, stages: &Stages, tape: &Tape) {
        let tiling = self.tiling;
        let envelope = &tape.conditioning.envelope;
        let mut step = tape.hidden.len() - 1;
        for (index, (stage, spectra)) in stages.stages.iter().zip(&tape.spectra).enumerate().rev() {
            let goes_on = stages.passes_signal_back(index);
            let given = StageInput { relative: &spectra.relative, envelope };
            synthesize_backward(self.threads, tiling, envelope, &self.grads.signal, self.spectrum_grads);
            self.write(stage, given, &tape.hidden[step], goes_on);
            for block in stage.blocks.iter().rev() {
                step -= 1;
                self.block(block, &tape.hidden[step]);
            }
            step -= 1;
            self.read(stage, given, goes_on);
            if goes_on {
                let Grads { signal, through_taps, features, .. } = self.grads;
                let grads = BinGrads { direct: self.spectrum_grads, through_taps, feature_grads: features };
                analyse_backward(self.threads, tiling, &tape.conditioning, spectra, grads, signal);
            }
        }
        if let Some(offset) = plan.band {
            let band = &mut self.gradient.flat[offset..][..BANDS * tiling.tables.width];
            add_over_frames(self.threads, tiling, &self.grads.hidden, band);
        }
    }

    /// Adds to the gradients of the `input` tokens. If the gradient `goes_on`, also fills `through_taps`.
    fn write(&mut self, stage: &Stage, given: StageInput, input: &[f32], goes_on: bool) {
        let tiling = self.tiling;
        let Tables { isa, width, operands, .. } = *tiling.tables;
        let spectrum_grads = &*self.spectrum_grads;
        let through_taps = bins_if(tiling, goes_on.then_some(&mut self.grads.through_taps));
        let units = tiling.units().zip(tiling.cut_units(&mut self.grads.hidden)).zip(through_taps);
        self.gradient.add(
            self.threads,
            &write_slots(operands, stage),
            units,
            |scratch, ((unit, grads), taps), sums| {
                let Scratch { matmul, buffers: [normalized, tap_grads, ..], .. } = scratch;
                let octave = tiling.octave(*unit);
                let layer = &stage.write[octave];
                let input = tiling.unit_of(input, *unit);
                let normalized = normalized.resize(width * TOKENS);
                let tap_grads = tap_grads.resize(layer.at.outputs * TOKENS);
                normalize(isa, input, normalized);
                if let Some(taps) = taps {
                    matmul.forward(&layer.weights, normalized, None, taps);
                    add_bias(isa, &layer.bias, taps);
                }
                taps_backward(tiling, *unit, given.relative, spectrum_grads, taps.as_deref_mut(), tap_grads);
                matmul.add_weight_grad(tap_grads, normalized, sums[2 * octave]);
                add_bias_grad(isa, tap_grads, sums[2 * octave + 1]);
                matmul.backward(&layer.weights, tap_grads, normalized);
                normalize_backward(isa, input, normalized, grads);
            },
        );
    }

    /// Takes the tokens' gradients from the block's output to its `input`.
    fn block(&mut self, block: &Block, input: &[f32]) {
        let tiling = self.tiling;
        let Tables { isa, width, operands, .. } = *tiling.tables;
        let Grads { hidden: grads, filtered: filtered_grads, .. } = self.grads;
        let len = width * TOKENS;
        let units = tiling.units().zip(tiling.cut_units(filtered_grads));
        self.gradient.add(self.threads, &mlp_slots(operands, block), units, |scratch, (unit, filtered_grads), sums| {
            let Scratch { matmul, buffers: [filtered, preacts, gated, ..], .. } = scratch;
            let filtered = filtered.resize(len);
            let preacts = preacts.resize(4 * len);
            let gated = gated.resize(2 * len);
            let grads = &tiling.unit_of(grads, *unit)[..len];
            filter::forward(isa, &block.filter, tiling.units_around(input, *unit), filtered);
            matmul.prefetch([grads, filtered_grads, tiling.unit_ahead(input, *unit)]);
            matmul.forward(&block.up.weights, filtered, None, preacts);
            matmul.backward(&block.down.weights, grads, gated);
            swiglu_backward(isa, &block.up.bias, preacts, gated);
            matmul.add_weight_grad(gated, grads, sums[2]);
            add_bias_grad(isa, preacts, sums[1]);
            matmul.add_weight_grad(preacts, filtered, sums[0]);
            matmul.backward(&block.up.weights, preacts, filtered_grads);
        });
        // The filter reads the neighbouring units' gradients, so it has to wait for all of them.
        let offset = block.filter_offset;
        let slot = GradientSlot {
            offset,
            rows: width,
            columns: FILTER_TAPS,
            stride: GRAD_STRIDE,
            transposed: false,
            padding: None,
        };
        let units = tiling.units().zip(tiling.cut_units(grads));
        self.gradient.add(self.threads, &[slot], units, |scratch, (unit, grads), sums| {
            let input = tiling.unit_of(input, *unit);
            let normalized_grads = scratch.buffers[0].resize(len);
            let around = tiling.units_around(filtered_grads, *unit);
            filter_backward(isa, &block.filter, around, input, normalized_grads, sums[0]);
            normalize_backward(isa, input, normalized_grads, grads);
        });
    }

    /// The tokens' gradients are the same before this layer as after. If they go on, it also fills `features`.
    fn read(&mut self, stage: &Stage, given: StageInput, goes_on: bool) {
        let tiling = self.tiling;
        let Tables { isa, width, operands, .. } = *tiling.tables;
        let grads = &self.grads.hidden;
        let units = tiling.units().zip(bins_if(tiling, goes_on.then_some(&mut self.grads.features)));
        self.gradient.add(self.threads, &read_slots(operands, stage), units, |scratch, (unit, feature_grads), sums| {
            let octave = tiling.octave(*unit);
            let layer = &stage.read[octave];
            let grads = &tiling.unit_of(grads, *unit)[..width * TOKENS];
            let seen = scratch.buffers[0].resize(layer.at.inputs * TOKENS);
            features(tiling, *unit, given, seen);
            scratch.matmul.add_weight_grad(seen, grads, sums[2 * octave]);
            add_bias_grad(isa, grads, sums[2 * octave + 1]);
            if let Some(out) = feature_grads {
                scratch.matmul.backward(&layer.weights, grads, out);
            }
        });
    }
}

/// Every frame starts with the same tokens, so this adds the `grads` of all frames to `[BANDS, width]`.
fn add_over_frames(threads: &mut Threads, tiling: Tiling, grads: &[f32], sums: &mut [f32]) {
    let Tables { lanes, width, .. } = *tiling.tables;
    threads.each(sums.chunks_exact_mut(TOKENS / lanes * width).enumerate(), |scratch, (group, sums)| {
        let totals = scratch.buffers[0].zeroed(width * TOKENS);
        for unit in tiling.units().filter(|unit| unit.group == group) {
            totals.iter_mut().zip(tiling.unit_of(grads, unit)).for_each(|(total, grad)| *total += grad);
        }
        for (band, sums) in sums.chunks_exact_mut(width).enumerate() {
            sums.iter_mut()
                .zip(rows(totals))
                .for_each(|(sum, row)| *sum += row[band * lanes..][..lanes].iter().sum::<f32>());
        }
    });
}
