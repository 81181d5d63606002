//! The network with the pitch source on fused CPU kernels: the core's forward pass, and the backward pass that goes
//! with it.

mod backward;
mod bins;
#[cfg(test)]
mod tests;
mod tokens;

use anyhow::{Context, Result};
use melwave_core::Frames;
use melwave_core::spectral::Plan;
use melwave_core::spectral::constants::{MARGIN, PITCHES};
use melwave_core::spectral::pitched::PitchedTransform;
use melwave_core::spectral::pitched::cpu::fourier::{multiply, overlap_add};
use melwave_core::spectral::pitched::cpu::layers::{Layers, Packing};
use melwave_core::spectral::pitched::cpu::tables::{Scratch, Tables};
use melwave_core::spectral::pitched::cpu::{Forward, RUN_FRAMES, Sequence};
use melwave_kernels::channel_major::Operands;
use melwave_kernels::{Floats, Pool};

use self::backward::{Backward, Grads};
use super::frames_of;
use super::gradient::{self, Gradient};
use crate::config::MelConfig;
use crate::device::Buffer;
use crate::model::{CarriedState, Given, Network, Pass, Wanted};

pub struct CpuNetwork {
    pool: Pool,
    plan: Plan,
    /// One for each recipe.
    tables: Vec<Tables>,
    layers: Layers,
    first_tokens: Floats,
    /// For each lane, a sequence for each item. The first lane is for passes that no backward follows.
    lanes: Vec<Vec<Sequence>>,
    /// One for each item.
    grads: Vec<Grads>,
    gradient_parts: Floats,
    scratch: Vec<Scratch>,
}

/// The floats of one item in a buffer between two groups.
struct Boundary {
    items: usize,
    tokens: usize,
    frames: usize,
}

impl Boundary {
    fn new(tables: &Tables, items: usize, frames: usize) -> Self {
        Self {
            items,
            tokens: frames * tables.recipe.bands() * tables.channels,
            frames: frames * tables.recipe.transform.n_fft,
        }
    }

    fn len(&self) -> usize {
        self.items * (self.tokens + self.frames)
    }

    /// Each item's tokens and frames.
    fn split<'a>(&self, buffer: &'a [f32]) -> impl Iterator<Item = (&'a [f32], &'a [f32])> + use<'a> {
        let (tokens, frames) = buffer.split_at(self.items * self.tokens);
        tokens.chunks_exact(self.tokens).zip(frames.chunks_exact(self.frames))
    }

    fn split_mut<'a>(&self, buffer: &'a mut [f32]) -> impl Iterator<Item = (&'a mut [f32], &'a mut [f32])> + use<'a> {
        let (tokens, frames) = buffer.split_at_mut(self.items * self.tokens);
        tokens.chunks_exact_mut(self.tokens).zip(frames.chunks_exact_mut(self.frames))
    }
}

/// Copies tokens between rows of two widths. Further channels become 0.
fn rewidth(from: &[f32], from_width: usize, to: &mut [f32], to_width: usize) {
    let shared = from_width.min(to_width);
    for (from, to) in from.chunks_exact(from_width).zip(to.chunks_exact_mut(to_width)) {
        to[..shared].copy_from_slice(&from[..shared]);
        to[shared..].fill(0.0);
    }
}

impl CpuNetwork {
    pub fn new(plan: &Plan, pool: Pool, operands: Operands) -> Self {
        Self {
            plan: plan.clone(),
            tables: vec![Tables::new(PitchedTransform::new(&plan.config, &plan.recipe), &plan.config, operands)],
            layers: Layers::new(plan, operands),
            first_tokens: Floats::default(),
            lanes: Vec::new(),
            grads: Vec::new(),
            gradient_parts: Floats::default(),
            scratch: Scratch::for_pool(&pool, operands),
            pool,
        }
    }

    fn most(&self, of: impl Fn(&Tables) -> usize) -> usize {
        self.tables.iter().map(of).fold(0, usize::max)
    }
}

impl Network for CpuNetwork {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        let weights = weights.host();
        let octaves = self.most(|tables| tables.recipe.octaves.len());
        let operands = self.tables[0].operands;
        self.pool
            .run(&mut self.scratch, |threads| self.layers.load(threads, operands, weights, octaves, Packing::BothWays));
        Ok(())
    }

    fn add_recipe(&mut self, recipe: &MelConfig) -> Result<()> {
        self.tables.push(Tables::new(
            PitchedTransform::new(&self.plan.config, recipe),
            &self.plan.config,
            self.tables[0].operands,
        ));
        Ok(())
    }

    fn forward(&mut self, pass: Pass, input: Given, _state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let tables = &self.tables[pass.features.recipe];
        let layers = &self.layers;
        let keys = &pass.features.keys;
        let frames = frames_of(pass);
        let lane = if pass.training.is_some() { 1 + pass.lane } else { 0 };
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Vec::new);
        let sequences = &mut self.lanes[lane];
        sequences.resize_with(keys.len(), Sequence::default);
        let mels = pass.features.mel.host().chunks_exact(frames * tables.recipe.transform.mel_bands.len());
        for (item, (sequence, mel)) in sequences.iter_mut().zip(mels).enumerate() {
            let given = pass.features.pitch.as_ref();
            sequence.restart(tables, layers, keys[item], pass.training.is_some());
            sequence.first_turn = given.map_or(sequence.first_turn, |given| given.turns[item]);
            sequence.receive(tables, Frames { mel, pitch: given.map(|given| &given.hertz[item * frames..][..frames]) });
            sequence.complete();
        }
        layers.first_tokens(tables, &mut self.first_tokens);

        let boundary = Boundary::new(tables, keys.len(), frames);
        let samples = tables.recipe.transform.samples(frames);
        let is_last = self.plan.layout.is_last;
        output.set_len(if is_last { keys.len() * samples } else { boundary.len() })?;
        let input = input.map(Buffer::host);
        let output = output.host_mut();
        self.pool.run(&mut self.scratch, |threads| {
            if let Some(input) = input {
                threads.each(sequences.iter_mut().zip(boundary.split(input)), |_, (sequence, (tokens, samples))| {
                    sequence.input_frames().extend(frames).copy_from_slice(samples);
                    for run in sequence.tokens[0].runs(tables, frames, tokens.len()) {
                        rewidth(tokens, tables.channels, run.normalized, tables.width);
                        // Only `read` takes them, as they are. A norm and its undoing would round them twice.
                        run.rms.fill(1.0);
                    }
                });
            }
            Forward { threads, tables, layers, first_tokens: &self.first_tokens, sequences }.run();
            if is_last {
                threads.each(sequences.iter().zip(output.chunks_exact_mut(samples)), |_, (sequence, signal)| {
                    overlap_add(tables, sequence.output_frames(), 0, signal);
                });
            } else {
                threads.each(
                    sequences.iter().zip(boundary.split_mut(output)),
                    |scratch, (sequence, (tokens, samples))| {
                        samples.copy_from_slice(sequence.output_frames().rows(0..frames));
                        let restored = scratch.buffers[0].resize(frames * tables.tokens_len());
                        sequence.tokens[sequence.tokens.len() - 1].restore(
                            tables,
                            0..frames * tables.recipe.bands(),
                            restored,
                        );
                        rewidth(restored, tables.width, tokens, tables.channels);
                    },
                );
            }
        });
        Ok(())
    }

    fn backward(&mut self, pass: Pass, later: Given, mut earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        let tables = &self.tables[pass.features.recipe];
        let transform = &tables.recipe.transform;
        let sequences = self.lanes.get(1 + pass.lane).context("a backward pass without its forward")?;
        let frames = frames_of(pass);
        let boundary = Boundary::new(tables, sequences.len(), frames);
        if let Some(earlier) = &mut earlier {
            earlier.set_len(boundary.len())?;
        }
        let later = later.context("a backward pass without its output's gradient")?.host();
        let earlier = earlier.map(Buffer::host_mut);
        let gradient = Gradient { isa: tables.isa, flat: gradient.host_mut(), parts: &mut self.gradient_parts };
        self.grads.resize_with(self.grads.len().max(sequences.len()), Grads::default);
        let grads = &mut self.grads[..sequences.len()];
        grads.iter_mut().for_each(|grads| grads.restart(tables, frames));
        self.pool.run(&mut self.scratch, |threads| {
            if self.plan.layout.is_last {
                threads.each(
                    grads.iter_mut().zip(later.chunks_exact(transform.samples(frames))),
                    |_, (grads, signal)| {
                        grads.tokens.all_mut().fill(0.0);
                        for (frame, row) in grads.frames.all_mut().chunks_exact_mut(transform.n_fft).enumerate() {
                            row.copy_from_slice(&signal[frame * transform.hop..][..transform.n_fft]);
                            row.chunks_mut(transform.hop)
                                .for_each(|hop| multiply(tables.isa, hop, &tables.recipe.coverage, 1.0));
                        }
                    },
                );
            } else {
                threads.each(grads.iter_mut().zip(boundary.split(later)), |_, (grads, (tokens, samples))| {
                    rewidth(tokens, tables.channels, grads.tokens.all_mut(), tables.width);
                    grads.frames.all_mut().copy_from_slice(samples);
                });
            }
            Backward { threads, tables, sequences, grads, gradient }.run(&self.plan, &self.layers);
            if let Some(earlier) = earlier {
                threads.each(grads.iter().zip(boundary.split_mut(earlier)), |_, (grads, (tokens, samples))| {
                    rewidth(grads.tokens.rows(0..frames), tables.width, tokens, tables.channels);
                    samples.copy_from_slice(grads.frames.rows(0..frames));
                });
            }
        });
        Ok(())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let Plan { config, stages, layout, .. } = &self.plan;
        let frames = frames + 2 * MARGIN;
        let tokens = self.most(|tables| tables.tokens_len() + tables.recipe.bands());
        let spectrum = self.most(Tables::spectrum_len);
        let planes = self.most(Tables::planes_len);
        let source = 2 * self.most(|tables| tables.padded_mels) + 3 * PITCHES + (6 + 2 * config.rounds) * spectrum;
        let forward = source + tokens + stages.len() * ((1 + config.blocks) * tokens + 2 * spectrum);
        let kept = forward + stages.len() * (spectrum + planes);
        let backward = 2 * (tokens + planes) + 3 * spectrum;
        // The caller's buffers between groups: one for each lane, and one for the gradient.
        let neighbours = usize::from(!layout.is_first) + usize::from(!layout.is_last);
        let between = neighbours * (lanes + 1) * (tokens + spectrum);
        let per_frame = between + if lanes > 0 { lanes * kept + backward } else { forward };

        let units = items * frames.div_ceil(RUN_FRAMES);
        let width = self.tables[0].width;
        let parts = units.div_ceil(gradient::units_per_part(units)) * (width + 1) * (planes / 4 + 7 * width);
        let scratch = RUN_FRAMES * (16 * tokens + 4 * planes) + frames * tokens + 512 * width;
        let tables = self.tables.len() * 2 * PITCHES * spectrum;
        // Narrow layers are padded, and each is packed for both directions.
        let weights = 2 * layout.len() * width.pow(2).div_ceil(config.width.pow(2));
        size_of::<f32>() * (items * frames * per_frame + parts + self.scratch.len() * scratch + tables + weights)
    }
}
