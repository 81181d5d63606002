//! The forward pass on fused CPU kernels. Bins and channels lie in the vector lanes, so a single frame fills them, and a
//! frame's result does not depend on which others are computed with it.
//!
//! Each step of the pass computes the frames that its inputs allow and that it has not computed yet. A stream runs the
//! pass whenever frames have come, and forgets the rows that it no longer needs. Training runs it once on whole items,
//! and keeps every row for its backward pass.

pub mod bins;
pub mod fourier;
pub mod layers;
pub mod projection;
pub mod rows;
mod sequence;
mod source;
pub mod tables;
mod templates;
pub mod tokens;
mod tracker;

use melwave_kernels::Start;
use melwave_kernels::complex::{complexes, complexes_mut};
use melwave_kernels::simd::{Vector, dispatch_f32};

use self::bins::{BandRows, StageInput};
use self::layers::{Layers, PackedBlock, PackedStage};
use self::projection::Projection;
use self::rows::Run;
pub use self::sequence::{Sequence, StageRows};
use self::source::Mixture;
use self::tables::{Scratch, Tables, Threads};
pub use self::tracker::{Pitch, track_pitch};
use crate::spectral::constants::{FILTER_FRAMES, MOMENTUM};

/// The most frames in one thread's job, whose tokens then stay in cache through a block.
pub const RUN_FRAMES: usize = 4;

pub struct Forward<'a, 't> {
    pub threads: &'a mut Threads<'t>,
    pub tables: &'a Tables,
    pub layers: &'a Layers,
    /// In the first group, [`Layers::first_tokens`].
    pub first_tokens: &'a [f32],
    pub sequences: &'a mut [Sequence],
}

impl Forward<'_, '_> {
    pub fn run(&mut self) {
        let new: usize = self.sequences.iter().map(Sequence::new_frames).sum();
        let run = new.div_ceil(self.threads.count()).clamp(1, RUN_FRAMES);
        // Even one frame's blocks are worth sharing out.
        let tokens = (new.max(1) * self.tables.recipe.bands()).div_ceil(self.threads.count());
        let tokens = tokens.min(RUN_FRAMES * self.tables.recipe.bands());

        track_pitch(self.threads, self.tables, self.sequences, run);
        self.make_pulses(run);
        if self.layers.is_first() {
            (1..=self.layers.rounds).for_each(|round| self.round(round, run));
        }
        for (index, stage) in self.layers.stages.iter().enumerate() {
            self.analyse(index, run);
            self.read(index, stage, run);
            for (number, block) in stage.blocks.iter().enumerate() {
                self.block(index * (1 + stage.blocks.len()) + 1 + number, block, tokens);
            }
            self.write(index, stage, run);
        }
    }

    /// Each frame's pulses and cues, and in the first group the frames that Griffin-Lim starts from.
    fn make_pulses(&mut self, run: usize) {
        let tables = self.tables;
        let is_first = self.layers.is_first();
        let projections = if self.layers.rounds > 0 { 2 } else { 1 };
        let jobs = self.sequences.iter_mut().flat_map(|sequence| {
            let end = sequence.with_next(&sequence.pitch);
            let Sequence { key, mel, envelope, pitch, pulses, cues, frames, .. } = sequence;
            let inputs = (*key, &*mel, &*envelope, &*pitch);
            let mut starts = is_first.then(|| frames[0].runs(end, run));
            let outputs = pulses.runs(end, run).zip(cues.runs(end, run));
            outputs.map(move |outputs| (inputs, outputs, starts.as_mut().and_then(Iterator::next)))
        });
        self.threads.each(jobs, |scratch, ((key, mel, envelope, pitches), (mut pulses, mut cues), mut start)| {
            let mut starts = start.iter_mut().flat_map(Run::each);
            for ((frame, pulses), (_, cues)) in pulses.each().zip(cues.each()) {
                source::pulses(tables, scratch, pitches, frame, envelope.row(frame), pulses);
                let Scratch { fourier, projection, buffers: [noise, spectrum, edged, ..], .. } = scratch;
                let pitch = Pitch::from_row(pitches.row(frame));
                let noise = noise.resize(tables.spectrum_len());
                source::noise(tables, key, frame, noise);
                source::devoice(tables, pitch.voiced, noise, pulses);
                if let Some((_, out)) = starts.next() {
                    let spectrum = spectrum.resize(tables.spectrum_len());
                    Mixture { pulses, noise, envelope: envelope.row(frame), salience: pitch.salience }
                        .write(tables, spectrum);
                    let mut projection = Projection::new(tables, mel.row(frame), projection);
                    (0..projections).for_each(|_| projection.project(spectrum));
                    fourier.synthesize(tables, spectrum, out);
                }
                bins::cues(tables, envelope, frame, pulses, edged, cues);
            }
        });
    }

    /// A round of Griffin-Lim that sees no later frame. It ends with the next one's projections.
    fn round(&mut self, round: usize, run: usize) {
        let tables = self.tables;
        let projections = if round < self.layers.rounds { 2 } else { 1 };
        let jobs = self.sequences.iter_mut().flat_map(|Sequence { mel, consistent, frames, .. }| {
            let [input, output] = frames.get_disjoint_mut([round - 1, round]).expect("neighbours");
            let (earlier, own) = consistent.split_at_mut(round - 1);
            let outputs = output.runs(input.end(), run).zip(own[0].runs(input.end(), run));
            outputs.zip(std::iter::repeat((&*mel, &*input, earlier.last())))
        });
        self.threads.each(jobs, |scratch, ((mut output, mut consistent), (mel, input, last))| {
            let Scratch { fourier, projection, buffers: [spectrum, ..], .. } = scratch;
            let spectrum = spectrum.resize(tables.spectrum_len());
            for ((frame, out), (_, consistent)) in output.each().zip(consistent.each()) {
                fourier.reanalyse(tables, input, frame, 0, out, consistent);
                let last = tables.or_zeros(last.map(|last| last.row(frame)));
                dispatch_f32!(tables.isa, |_simd| for ((out, now), last) in
                    spectrum.iter_mut().zip(&*consistent).zip(last)
                {
                    *out = now + MOMENTUM * (now - last);
                });
                let mut projection = Projection::new(tables, mel.row(frame), projection);
                (0..projections).for_each(|_| projection.project(spectrum));
                fourier.synthesize(tables, spectrum, out);
            }
        });
    }

    /// A stage's relative spectrum: that of its input frames, projected and divided by the envelope.
    fn analyse(&mut self, index: usize, run: usize) {
        let tables = self.tables;
        let jobs = self.sequences.iter_mut().flat_map(|sequence| {
            let end = sequence.with_next(sequence.stage_frames(index));
            let input = sequence.first_stage_frames() + index;
            let Sequence { keeps_all, mel, envelope, frames, stages, .. } = sequence;
            let StageRows { plain, relative, .. } = &mut stages[index];
            let inputs = (&*mel, &*envelope, &frames[input]);
            let mut kept = keeps_all.then(|| plain.runs(end, run));
            relative.runs(end, run).map(move |relative| (inputs, relative, kept.as_mut().and_then(Iterator::next)))
        });
        self.threads.each(jobs, |scratch, ((mel, envelope, input), mut relative, kept)| {
            let Scratch { fourier, projection, buffers: [samples, plain, ..], .. } = scratch;
            let samples = samples.resize(tables.recipe.transform.n_fft);
            let plain = kept.map_or_else(|| plain.resize(relative.rows.len()), |kept| kept.rows);
            for ((frame, relative), plain) in relative.each().zip(plain.chunks_exact_mut(tables.spectrum_len())) {
                fourier.reanalyse(tables, input, frame, 1, samples, plain);
                let mut projection = Projection::new(tables, mel.row(frame), projection);
                projection.measure(plain);
                dispatch_f32!(tables.isa, |simd| {
                    let scales = simd.vectors(projection.gains).iter().zip(simd.vectors(envelope.row(frame)));
                    let bins = complexes_mut(simd, relative).iter_mut().zip(complexes(simd, plain));
                    for ((out, value), (&gain, size)) in bins.zip(scales) {
                        *out = value.scaled(gain * size.recip());
                    }
                });
            }
        });
    }

    /// Adds each band's features to its token.
    fn read(&mut self, index: usize, stage: &PackedStage, run: usize) {
        let tables = self.tables;
        let bands = tables.recipe.bands();
        let step = index * (1 + stage.blocks.len());
        let first_tokens = (step == 0 && self.layers.is_first()).then_some(self.first_tokens);
        let jobs = self.sequences.iter_mut().flat_map(|Sequence { envelope, pulses, cues, stages, tokens, .. }| {
            let given = StageInput { relative: &stages[index].relative, envelope, pulses, cues };
            let [input, output] = tokens.get_disjoint_mut([step, step + 1]).expect("neighbours");
            output.runs(tables, given.relative.end(), run * bands).zip(std::iter::repeat((given, &*input)))
        });
        self.threads.each(jobs, |scratch, (mut output, (given, input))| {
            let Scratch { matmul, buffers: [planes, seen, added, ..], .. } = scratch;
            let frames = output.tokens.start / bands..output.tokens.end / bands;
            let rows = BandRows { tables, frames: frames.len() };
            let planes = planes.resize(tables.planes_len());
            let seen = seen.resize(rows.floats());
            for (place, frame) in frames.clone().enumerate() {
                bins::features(tables, given, frame, planes);
                rows.put(place, planes, seen);
            }
            match first_tokens {
                Some(first) => {
                    output.normalized.chunks_exact_mut(first.len()).for_each(|row| row.copy_from_slice(first))
                }
                None => input.restore(tables, output.tokens.clone(), output.normalized),
            }
            for ((octave, range), layer) in rows.octaves().zip(&stage.read) {
                let added = added.resize(frames.len() * octave.bands * tables.width);
                matmul.multiply(&seen[range], &layer.forward, Start::Row(&layer.bias), added);
                tokens::add_octave(tables, octave, added, output.normalized);
            }
            output.normalize(tables);
        });
    }

    /// From the tokens after so many `steps` to the next. The filter sees a frame and those before it.
    fn block(&mut self, steps: usize, block: &PackedBlock, run: usize) {
        let tables = self.tables;
        let jobs = self.sequences.iter_mut().flat_map(|sequence| {
            let [input, output] = sequence.tokens.get_disjoint_mut([steps, steps + 1]).expect("neighbours");
            output.runs(tables, input.end(), run).zip(std::iter::repeat(&*input))
        });
        self.threads.each(jobs, |scratch, (mut output, input)| {
            let Scratch { matmul, buffers: [filtered, preacts, gated, ..], .. } = scratch;
            let len = output.normalized.len();
            let filtered = filtered.resize(len);
            let preacts = preacts.resize(4 * len);
            let gated = gated.resize(2 * len);
            let earliest = 1 - FILTER_FRAMES as isize;
            tokens::filter(tables, &block.filter, &input.normalized, earliest, output.tokens.clone(), filtered);
            matmul.multiply(filtered, &block.up.forward, Start::Row(&block.up.bias), preacts);
            tokens::swiglu(tables, preacts, gated);
            input.restore(tables, output.tokens.clone(), output.normalized);
            matmul.multiply(gated, &block.down.forward, Start::Output, output.normalized);
            output.normalize(tables);
        });
    }

    /// From each band's token to its taps, and with those to the stage's output frames.
    fn write(&mut self, index: usize, stage: &PackedStage, run: usize) {
        let tables = self.tables;
        let step = (index + 1) * (1 + stage.blocks.len());
        let jobs = self.sequences.iter_mut().flat_map(|sequence| {
            let output = sequence.first_stage_frames() + index + 1;
            let Sequence { keeps_all, envelope, pulses, cues, frames, stages, tokens, .. } = sequence;
            let StageRows { relative, taps, .. } = &mut stages[index];
            let inputs = (StageInput { relative, envelope, pulses, cues }, &tokens[step]);
            let mut kept = keeps_all.then(|| taps.runs(relative.end(), run));
            let outputs = frames[output].runs(relative.end(), run);
            outputs.map(move |output| (inputs, output, kept.as_mut().and_then(Iterator::next)))
        });
        self.threads.each(jobs, |scratch, ((given, input), mut output, kept)| {
            let Scratch { matmul, fourier, buffers: [planes, taps, own, spectrum, ..], .. } = scratch;
            let rows = BandRows { tables, frames: output.frames.len() };
            let taps = taps.resize(rows.floats());
            let normalized = input.normalized.rows(output.frames.clone());
            for ((octave, range), layer) in rows.octaves().zip(&stage.write) {
                let own = tokens::of_octave(tables, octave, normalized, own);
                matmul.multiply(own, &layer.forward, Start::Row(&layer.bias), &mut taps[range]);
            }
            let planes = kept.map_or_else(|| planes.resize(rows.frames * tables.planes_len()), |kept| kept.rows);
            let spectrum = spectrum.resize(tables.spectrum_len());
            for (place, ((frame, out), planes)) in
                output.each().zip(planes.chunks_exact_mut(tables.planes_len())).enumerate()
            {
                rows.take(place, taps, planes);
                bins::apply_taps(tables, given, frame, planes, spectrum);
                fourier.synthesize(tables, spectrum, out);
            }
        });
    }
}
