//! The loss of each item, and in the same pass its gradient.

use std::iter::repeat_with;

use super::pulses::Pulses;
use super::signal::{Signal, runs};
use super::spectrum_error::SpectrumError;
use super::tiling::{Threads, Tiling};
use crate::model::spectral::loss::{LEVEL_EPSILON, Loss};
use melwave_kernels::{Floats, Isa};

pub struct Objective {
    loss: Loss,
    pulses: Pulses,
    /// The longest window first, whose tiles take longest.
    resolutions: Vec<SpectrumError>,
    /// For each item the scored part of the made and of the real signal, at unit level and padded with zeros.
    levelled: Floats,
    /// Their gradient from the pulses, and from each resolution.
    grads: [Signal; 5],
}

impl Objective {
    pub fn new(isa: Isa, loss: &Loss) -> Self {
        let resolutions = loss.resolutions.iter().rev().map(|resolution| SpectrumError::new(isa, resolution)).collect();
        Self {
            loss: loss.clone(),
            pulses: Pulses::new(isa, loss),
            resolutions,
            levelled: Floats::default(),
            grads: Default::default(),
        }
    }

    /// How far past the scored samples any tile reaches.
    pub fn padding(&self) -> usize {
        let spans = self.resolutions.iter().map(SpectrumError::span);
        spans.fold(self.pulses.padding(), usize::max)
    }

    /// Writes each item's loss, times its scored samples, to `out`. `backward` has a scale for the sum of those, and
    /// receives the gradient of the `made` signal.
    pub fn run(
        &mut self,
        threads: &mut Threads,
        tiling: Tiling,
        (made, real): (&Signal, &[f32]),
        out: &mut [f32],
        backward: Option<(f32, &mut Signal)>,
    ) {
        let (isa, items, samples) = (tiling.tables.isa, tiling.items, tiling.samples());
        let scored = self.loss.scored(samples);
        let (count, stride, mut scales) = (scored.len(), scored.len() + self.padding(), vec![0.0; items]);
        let levelled = self.levelled.resize(2 * items * stride);
        threads.each(levelled.chunks_exact_mut(2 * stride).zip(&mut scales).enumerate(), |_, (item, (both, scale))| {
            let real = &real[item * samples..][scored.clone()];
            let squares: f64 = real.iter().map(|&sample| f64::from(sample * sample)).sum();
            *scale = ((squares / count as f64) as f32 + LEVEL_EPSILON).sqrt().recip();
            both.fill(0.0);
            made.add_to(isa, item, scored.start, &mut both[..count]);
            both[stride..][..count].copy_from_slice(real);
            both.iter_mut().for_each(|sample| *sample *= *scale);
        });

        // A job is a term, a tile of an item, and a strip for its gradient. Each item's jobs lie together.
        let mut jobs = Vec::new();
        for (term, grads) in self.grads.iter_mut().enumerate() {
            let shape = if term == 0 { [1, stride, stride] } else { self.resolutions[term - 1].strips(count) };
            let mut strips = backward.is_some().then(|| grads.cut(items, shape));
            let strips = repeat_with(|| strips.as_mut().and_then(Iterator::next)).take(items * shape[0]);
            jobs.extend(strips.enumerate().map(|(index, strip)| (index / shape[0], term, index % shape[0], strip)));
        }
        jobs.sort_by_key(|&(item, ..)| item);
        let mut errors = vec![0.0; jobs.len()];
        threads.each(jobs.into_iter().zip(&mut errors), |scratch, ((item, term, tile, strip), error)| {
            let signals = [0, 1].map(|which| &levelled[(2 * item + which) * stride..][..stride]);
            *error = f64::from(match term {
                0 => self.pulses.run(scratch, signals, count, strip),
                _ => self.resolutions[term - 1].run(scratch, signals, count, tile, strip),
            });
        });
        for (out, errors) in out.iter_mut().zip(errors.chunks_exact(errors.len() / items)) {
            *out = (errors.iter().sum::<f64>() * count as f64) as f32;
        }

        let Some((loss_scale, signal_grad)) = backward else { return };
        threads.each(runs(signal_grad.plain(tiling), samples), |_, (item, start, run)| {
            run.fill(0.0);
            let (from, to) = (start.max(scored.start), scored.end.min(start + run.len()));
            if from < to {
                let (run, factor) = (&mut run[from - start..to - start], loss_scale * count as f32 * scales[item]);
                self.grads.iter().for_each(|grads| grads.add_to(isa, item, from - scored.start, run));
                run.iter_mut().for_each(|grad| *grad *= factor);
            }
        });
    }
}
