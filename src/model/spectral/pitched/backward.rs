//! The backward pass, stage by stage from the last. A *unit* is a run of one item's frames.

use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::{FILTER_FRAMES, FILTER_TAPS, TRAITS};
use melwave_core::spectral::pitched::cpu::bins::{BandRows, StageInput, features};
use melwave_core::spectral::pitched::cpu::fourier::{multiply, overlap};
use melwave_core::spectral::pitched::cpu::layers::{Layers, PackedBlock, PackedLayer};
use melwave_core::spectral::pitched::cpu::projection::Projection;
use melwave_core::spectral::pitched::cpu::rows::Rows;
use melwave_core::spectral::pitched::cpu::tables::{Scratch, Tables, Threads};
use melwave_core::spectral::pitched::cpu::tokens::{add_octave, filter, of_octave};
use melwave_core::spectral::pitched::cpu::{RUN_FRAMES, Sequence};
use melwave_kernels::Start;
use melwave_kernels::row_major::Matmul;

use super::bins::{BinGrads, projection_backward, relative_backward, taps_backward};
use super::tokens::{add_filter_grad, add_rows, normalize_backward, swiglu_backward};
use crate::model::spectral::gradient::{Gradient, GradientSlot};

/// One item's gradients, where the pass has come to.
#[derive(Default)]
pub struct Grads {
    /// Of the tokens before their norm, and of the windowed frames.
    pub tokens: Rows,
    pub frames: Rows,
    /// Of a block's filtered tokens.
    filtered: Rows,
    /// The fields of [`BinGrads`].
    direct: Rows,
    through_taps: Rows,
    features: Rows,
    /// Of the sums of overlapping frames that a stage analyses.
    sums: Rows,
}

impl Grads {
    pub fn restart(&mut self, tables: &Tables, frames: usize) {
        for (rows, len) in [
            (&mut self.tokens, tables.tokens_len()),
            (&mut self.filtered, tables.tokens_len()),
            (&mut self.frames, tables.recipe.transform.n_fft),
            (&mut self.sums, tables.recipe.transform.n_fft),
            (&mut self.direct, tables.spectrum_len()),
            (&mut self.through_taps, tables.planes_len()),
            (&mut self.features, tables.planes_len()),
        ] {
            rows.restart(len);
            rows.extend(frames);
        }
    }
}

pub struct Backward<'a, 't> {
    pub threads: &'a mut Threads<'t>,
    pub tables: &'a Tables,
    pub sequences: &'a [Sequence],
    pub grads: &'a mut [Grads],
    pub gradient: Gradient<'a>,
}

fn stage_input(sequence: &Sequence, stage: usize) -> StageInput<'_> {
    StageInput {
        relative: &sequence.stages[stage].relative,
        envelope: &sequence.envelope,
        pulses: &sequence.pulses,
        cues: &sequence.cues,
    }
}

/// Adds to the `sums` of a layer's weight and any bias.
fn add_layer_grads(
    tables: &Tables,
    matmul: &mut Matmul,
    layer: &PackedLayer,
    [grads, inputs]: [&[f32]; 2],
    sums: &mut [&mut [f32]],
) {
    matmul.add_weight_grad(grads.len() / layer.outputs.padded, grads, inputs, sums[0]);
    if layer.at.bias.is_some() {
        add_rows(tables, grads, &mut sums[1][..layer.outputs.padded]);
    }
}

impl Backward<'_, '_> {
    pub fn run(&mut self, plan: &Plan, layers: &Layers) {
        let octaves = self.tables.recipe.octaves.len();
        for (index, stage) in layers.stages.iter().enumerate().rev() {
            // Nothing before the model's first stage has weights.
            let goes_on = index > 0 || !layers.is_first();
            let read = index * (1 + stage.blocks.len()) + 1;
            self.write(index, read + stage.blocks.len(), &stage.write[..octaves]);
            for (number, block) in stage.blocks.iter().enumerate().rev() {
                self.mlp(read + number, block);
                self.filter(read + number, block);
            }
            self.read(index, &stage.read[..octaves], goes_on);
            if goes_on {
                self.analyse(index);
                self.overlap();
            }
        }
        if let Some((band, traits)) = plan.band.zip(plan.traits) {
            self.first_tokens(band, traits);
        }
    }

    /// From a stage's output frames to its taps, and to the tokens after so many `steps`.
    fn write(&mut self, stage: usize, steps: usize, layers: &[PackedLayer]) {
        let tables = self.tables;
        let transform = &tables.recipe.transform;
        let slots: Vec<_> = layers.iter().flat_map(GradientSlot::of_packed).collect();
        let units = self.sequences.iter().zip(&mut *self.grads).flat_map(|(sequence, grads)| {
            let outputs = [&mut grads.frames, &mut grads.direct, &mut grads.through_taps, &mut grads.tokens];
            let [frames, direct, through_taps, tokens] = outputs.map(|rows| rows.runs_again(RUN_FRAMES));
            frames.zip(direct).zip(through_taps).zip(tokens).zip(std::iter::repeat(sequence))
        });
        self.gradient.add(self.threads, &slots, units, |scratch, unit, sums| {
            let ((((frames, direct), through_taps), token_grads), sequence) = unit;
            let Scratch { matmul, fourier, buffers: [planes, tap_grads, own, own_grads, normalized_grads], .. } =
                scratch;
            let rows = BandRows { tables, frames: frames.frames.len() };
            let planes = planes.resize(tables.planes_len());
            let tap_grads = tap_grads.resize(rows.floats());
            for (place, (((frame, samples), (_, direct)), (_, through_taps))) in
                frames.each().zip(direct.each()).zip(through_taps.each()).enumerate()
            {
                // Every bin but the first stands for its mirror image too.
                multiply(tables.isa, samples, &transform.window, 2.0 / transform.n_fft as f32);
                fourier.analyse(tables, samples, direct);
                direct[0] /= 2.0;
                let taps = sequence.stages[stage].taps.row(frame);
                taps_backward(tables, stage_input(sequence, stage), frame, taps, direct, [through_taps, planes]);
                rows.put(place, planes, tap_grads);
            }
            let tokens = &sequence.tokens[steps];
            let normalized = tokens.normalized.rows(frames.frames.clone());
            let normalized_grads = normalized_grads.zeroed(normalized.len());
            for (((octave, range), layer), sums) in rows.octaves().zip(layers).zip(sums.chunks_exact_mut(2)) {
                let grads = &tap_grads[range];
                let own = of_octave(tables, octave, normalized, own);
                add_layer_grads(tables, matmul, layer, [grads, own], sums);
                let own_grads = own_grads.resize(own.len());
                matmul.multiply(grads, &layer.backward, Start::Zero, own_grads);
                add_octave(tables, octave, own_grads, normalized_grads);
            }
            normalize_backward(tables, tokens, frames.frames.clone(), normalized_grads, token_grads.rows);
        });
    }

    /// From a block's output to its filtered tokens. Its input is the tokens after so many `steps`.
    fn mlp(&mut self, steps: usize, block: &PackedBlock) {
        let tables = self.tables;
        let bands = tables.recipe.bands();
        let filter_slot = GradientSlot {
            offset: block.filter_offset,
            rows: tables.channels,
            columns: FILTER_TAPS,
            stride: tables.width,
            transposed: true,
            padding: None,
        };
        let layers = [&block.up, &block.down].into_iter().flat_map(GradientSlot::of_packed);
        let slots: Vec<_> = std::iter::once(filter_slot).chain(layers).collect();
        let units =
            self.sequences.iter().zip(&mut *self.grads).flat_map(|(sequence, Grads { tokens, filtered, .. })| {
                filtered.runs_again(RUN_FRAMES).zip(std::iter::repeat((&sequence.tokens[steps].normalized, &*tokens)))
            });
        self.gradient.add(self.threads, &slots, units, |scratch, (filtered_grads, (input, token_grads)), sums| {
            let Scratch { matmul, buffers: [filtered, preacts, gated, ..], .. } = scratch;
            let frames = filtered_grads.frames.clone();
            let grads = token_grads.rows(frames.clone());
            let filtered = filtered.resize(grads.len());
            let preacts = preacts.resize(4 * grads.len());
            let gated = gated.resize(2 * grads.len());
            filter(
                tables,
                &block.filter,
                input,
                1 - FILTER_FRAMES as isize,
                frames.start * bands..frames.end * bands,
                filtered,
            );
            matmul.multiply(filtered, &block.up.forward, Start::Row(&block.up.bias), preacts);
            matmul.multiply(grads, &block.down.backward, Start::Zero, gated);
            swiglu_backward(tables, preacts, gated);
            add_layer_grads(tables, matmul, &block.down, [grads, gated], &mut sums[3..]);
            add_layer_grads(tables, matmul, &block.up, [preacts, filtered], &mut sums[1..]);
            matmul.multiply(preacts, &block.up.backward, Start::Zero, filtered_grads.rows);
            for (frame, grads) in filtered_grads.each() {
                add_filter_grad(tables, input, frame, grads, sums[0]);
            }
        });
    }

    /// From a block's filtered tokens to its input.
    fn filter(&mut self, steps: usize, block: &PackedBlock) {
        let tables = self.tables;
        let bands = tables.recipe.bands();
        let units =
            self.sequences.iter().zip(&mut *self.grads).flat_map(|(sequence, Grads { tokens, filtered, .. })| {
                tokens.runs_again(RUN_FRAMES).zip(std::iter::repeat((&sequence.tokens[steps], &*filtered)))
            });
        self.threads.each(units, |scratch, (token_grads, (input, filtered))| {
            let frames = token_grads.frames;
            let normalized_grads = scratch.buffers[0].resize(token_grads.rows.len());
            filter(tables, &block.flipped, filtered, 0, frames.start * bands..frames.end * bands, normalized_grads);
            normalize_backward(tables, input, frames, normalized_grads, token_grads.rows);
        });
    }

    /// From the tokens to a stage's `read` layers, and if the pass `goes_on`, to its features.
    fn read(&mut self, stage: usize, layers: &[PackedLayer], goes_on: bool) {
        let tables = self.tables;
        let slots: Vec<_> = layers.iter().flat_map(GradientSlot::of_packed).collect();
        let units =
            self.sequences.iter().zip(&mut *self.grads).flat_map(|(sequence, Grads { tokens, features, .. })| {
                features.runs_again(RUN_FRAMES).zip(std::iter::repeat((stage_input(sequence, stage), &*tokens)))
            });
        self.gradient.add(self.threads, &slots, units, |scratch, (feature_grads, (given, token_grads)), sums| {
            let Scratch { matmul, buffers: [seen, own, ..], .. } = scratch;
            let token_grads = token_grads.rows(feature_grads.frames.clone());
            let rows = BandRows { tables, frames: feature_grads.frames.len() };
            let seen = seen.resize(rows.floats());
            for (place, (frame, planes)) in feature_grads.each().enumerate() {
                features(tables, *given, frame, planes);
                rows.put(place, planes, seen);
            }
            for (((octave, range), layer), sums) in rows.octaves().zip(layers).zip(sums.chunks_exact_mut(2)) {
                let grads = of_octave(tables, octave, token_grads, own);
                let seen = &mut seen[range];
                add_layer_grads(tables, matmul, layer, [grads, seen], sums);
                if goes_on {
                    matmul.multiply(grads, &layer.backward, Start::Zero, seen);
                }
            }
            if goes_on {
                feature_grads.each().enumerate().for_each(|(place, (_, planes))| rows.take(place, seen, planes));
            }
        });
    }

    /// From all that a stage's relative spectrum gets back, to the sums of frames that it analysed.
    fn analyse(&mut self, stage: usize) {
        let tables = self.tables;
        let units = self.sequences.iter().zip(&mut *self.grads).flat_map(|(sequence, grads)| {
            let Grads { direct, through_taps, features, sums, .. } = grads;
            sums.runs_again(RUN_FRAMES).zip(std::iter::repeat((sequence, BinGrads { direct, through_taps, features })))
        });
        self.threads.each(units, |scratch, (mut sums, (sequence, grads))| {
            let Scratch { fourier, projection, buffers: [spectrum, work, ..], .. } = scratch;
            let spectrum = spectrum.resize(tables.spectrum_len());
            for (frame, samples) in sums.each() {
                relative_backward(tables, stage_input(sequence, stage), frame, grads, spectrum);
                let projection = Projection::new(tables, sequence.mel.row(frame), projection);
                projection_backward(tables, projection, sequence.stages[stage].plain.row(frame), work, spectrum);
                fourier.invert(tables, spectrum, [2.0 * spectrum[0], 0.0], samples);
                multiply(tables.isa, samples, &tables.recipe.reanalysis[1], 0.5);
            }
        });
    }

    /// From those sums to the frames: each was part of the one before it, and of those after it that it overlaps.
    fn overlap(&mut self) {
        let tables = self.tables;
        let units = self
            .grads
            .iter_mut()
            .flat_map(|Grads { frames, sums, .. }| frames.runs_again(RUN_FRAMES).zip(std::iter::repeat(&*sums)));
        self.threads.each(units, |_, (mut frames, sums)| {
            for (frame, samples) in frames.each() {
                overlap(tables, sums, frame, -1..=tables.recipe.overlapping() as isize, samples);
            }
        });
    }

    /// From the tokens that every frame started with to the weights at these offsets.
    fn first_tokens(&mut self, band: usize, traits: usize) {
        let tables = self.tables;
        let slot = |offset, rows, columns, transposed| GradientSlot {
            offset,
            rows,
            columns,
            stride: tables.width,
            transposed,
            padding: None,
        };
        let slots =
            [slot(band, tables.recipe.bands(), tables.channels, false), slot(traits, tables.channels, TRAITS, true)];
        self.gradient.add(self.threads, &slots, self.grads.iter(), |scratch, grads, sums| {
            let total = scratch.buffers[0].zeroed(tables.tokens_len());
            add_rows(tables, grads.tokens.rows(0..grads.tokens.end()), total);
            add_rows(tables, total, sums[0]);
            for (token, values) in total.chunks_exact(tables.width).zip(&tables.recipe.traits) {
                for (sums, value) in sums[1].chunks_exact_mut(tables.width).zip(values) {
                    sums.iter_mut().zip(token).for_each(|(sum, grad)| *sum += value * grad);
                }
            }
        });
    }
}
