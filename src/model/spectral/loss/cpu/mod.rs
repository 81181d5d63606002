//! The loss on fused CPU kernels: each item's value, and in the same pass its gradient.

mod pulses;
mod spectrum_error;
mod texture;

use anyhow::Result;
use melwave_core::spectral::constants::LEVEL_EPSILON;
use melwave_core::spectral::cpu::strips::{Cut, Strips, runs};
use melwave_kernels::{Floats, Isa, Pool, Threads};

use self::pulses::Pulses;
use self::spectrum_error::SpectrumError;
use self::texture::TexturedError;
use super::{Loss, Signals, Terms, WantedGradient};
use crate::device::Buffer;

/// One thread's memory.
#[derive(Default)]
struct Scratch {
    fft: Floats,
    buffers: [Floats; 6],
}

/// The scored part of one item's signals, at unit level and padded with zeros.
#[derive(Clone, Copy)]
struct Item<'a> {
    made: &'a [f32],
    real: &'a [f32],
    samples: usize,
}

/// A term of the loss. It cuts an item into tiles, each of which gives its gradient to a strip of its own.
trait Term: Send + Sync {
    /// How far past an item's end it reads and writes.
    fn padding(&self) -> usize;

    fn strips(&self, samples: usize) -> Cut;

    /// A tile's part of the term. Overwrites any `strip` with its gradient.
    fn run(&self, scratch: &mut Scratch, item: Item, tile: usize, strip: Option<&mut [f32]>) -> f32;
}

pub struct CpuLoss {
    pool: Pool,
    scratch: Vec<Scratch>,
    kernels: Transforms,
}

struct Transforms {
    isa: Isa,
    definition: Terms,
    /// Those whose tiles take longest come first.
    terms: Vec<Box<dyn Term>>,
    /// The signal's gradient from each.
    grads: Vec<Strips>,
    /// Each item's made and then its real signal.
    levelled: Floats,
    /// What brings each item to unit level.
    gains: Vec<f32>,
}

struct Job<'a> {
    item: usize,
    term: &'a dyn Term,
    tile: usize,
    strip: Option<&'a mut [f32]>,
}

impl CpuLoss {
    pub fn new(definition: Terms, pool: Pool, isa: Isa) -> Self {
        let (textured, plain): (Vec<_>, Vec<_>) = definition
            .resolutions
            .iter()
            .rev()
            .partition(|own| definition.texture.as_ref().is_some_and(|texture| texture.size == own.size));
        let mut terms: Vec<Box<dyn Term>> = vec![Box::new(Pulses::new(isa, &definition))];
        for (own, texture) in textured.into_iter().zip(definition.texture.clone()) {
            terms.push(Box::new(TexturedError { isa, error: SpectrumError::new(isa, own), texture }));
        }
        terms.extend(plain.into_iter().map(|own| Box::new(SpectrumError::new(isa, own)) as _));
        let grads = terms.iter().map(|_| Strips::default()).collect();
        Self {
            scratch: (0..pool.threads()).map(|_| Scratch::default()).collect(),
            pool,
            kernels: Transforms { isa, definition, terms, grads, levelled: Floats::default(), gains: Vec::new() },
        }
    }
}

impl Transforms {
    fn padded(&self, scored: usize) -> usize {
        scored + self.terms.iter().map(|term| term.padding()).fold(0, usize::max)
    }

    fn level(&mut self, threads: &mut Threads<Scratch>, made: &[f32], real: &[f32], samples: usize) {
        let scored = self.definition.scored(samples);
        let stride = self.padded(scored.len());
        self.gains.resize(real.len() / samples, 0.0);
        let outputs = self.levelled.resize(2 * self.gains.len() * stride).chunks_exact_mut(2 * stride);
        threads.each(outputs.zip(&mut self.gains).enumerate(), |_, (item, (both, gain))| {
            let [made, real] = [made, real].map(|signals| &signals[item * samples..][scored.clone()]);
            let squares: f64 = real.iter().map(|&sample| f64::from(sample * sample)).sum();
            *gain = ((squares / scored.len() as f64) as f32 + LEVEL_EPSILON).sqrt().recip();
            for (signal, out) in [made, real].into_iter().zip(both.chunks_exact_mut(stride)) {
                out.iter_mut().zip(signal).for_each(|(out, sample)| *out = sample * *gain);
                out[signal.len()..].fill(0.0);
            }
        });
    }

    fn compare(&mut self, threads: &mut Threads<Scratch>, scored: usize, losses: &mut [f32], trains: bool) {
        let items = losses.len();
        let stride = self.padded(scored);
        let mut jobs = Vec::new();
        for (term, grads) in self.terms.iter().zip(&mut self.grads) {
            let cut = term.strips(scored);
            let mut strips = trains.then(|| grads.cut(items, cut));
            jobs.extend((0..items * cut.per_item).map(|index| Job {
                item: index / cut.per_item,
                term: &**term,
                tile: index % cut.per_item,
                strip: strips.as_mut().and_then(Iterator::next),
            }));
        }
        jobs.sort_by_key(|job| job.item);
        let mut errors = vec![0.0; jobs.len()];
        threads.each(jobs.into_iter().zip(&mut errors), |scratch, (job, error)| {
            let (made, real) = self.levelled[2 * job.item * stride..][..2 * stride].split_at(stride);
            *error = f64::from(job.term.run(scratch, Item { made, real, samples: scored }, job.tile, job.strip));
        });
        for (loss, errors) in losses.iter_mut().zip(errors.chunks_exact(errors.len() / items)) {
            *loss = (errors.iter().sum::<f64>() * scored as f64) as f32;
        }
    }

    fn sum_gradients(&self, threads: &mut Threads<Scratch>, samples: usize, scale: f32, out: &mut [f32]) {
        let scored = self.definition.scored(samples);
        threads.each(runs(out, samples), |_, (item, start, run)| {
            run.fill(0.0);
            let from = start.max(scored.start);
            let to = scored.end.min(start + run.len());
            if from < to {
                let run = &mut run[from - start..to - start];
                self.grads.iter().for_each(|grads| grads.add_to(self.isa, item, from - scored.start, run));
                let factor = scale * scored.len() as f32 * self.gains[item];
                run.iter_mut().for_each(|grad| *grad *= factor);
            }
        });
    }
}

impl Loss for CpuLoss {
    fn compare(
        &mut self,
        signals: Signals,
        losses: &mut Buffer<f32>,
        mut gradient: Option<WantedGradient>,
    ) -> Result<()> {
        losses.set_len(signals.items)?;
        if let Some(gradient) = &mut gradient {
            gradient.of_made.set_len(signals.made.len())?;
        }
        let [made, real] = [signals.made, signals.real].map(Buffer::host);
        let samples = signals.samples();
        let losses = losses.host_mut();
        let gradient = gradient.map(|gradient| (gradient.scale, gradient.of_made.host_mut()));
        let kernels = &mut self.kernels;
        self.pool.run(&mut self.scratch, |threads| {
            kernels.level(threads, made, real, samples);
            kernels.compare(threads, kernels.definition.scored(samples).len(), losses, gradient.is_some());
            if let Some((scale, out)) = gradient {
                kernels.sum_gradients(threads, samples, scale, out);
            }
        });
        Ok(())
    }

    fn bytes(&self, items: usize, scored: usize, _trains: bool) -> usize {
        // Two signals, and gradients whose strips overlap by less than half.
        let signals = 2 * self.kernels.terms.len() * items * self.kernels.padded(scored);
        // The pulses or the texture of one item, and the spectra of one tile.
        let longest = self.kernels.definition.resolutions.iter().map(|term| term.size).fold(0, usize::max);
        let per_sample = if self.kernels.definition.texture.is_some() { 28 } else { 11 };
        let scratch = per_sample * scored + 5 * longest * self.kernels.isa.lanes();
        size_of::<f32>() * (signals + self.scratch.len() * scratch)
    }
}
