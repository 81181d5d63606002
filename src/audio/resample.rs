//! Changing the sample rate, without delay.

use anyhow::Result;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _, WindowFunction};

use crate::error::usage;

/// The least length of the filter, in samples of the lower rate. It keeps 96% of the band.
const FILTER_LENGTH: usize = 512;

/// Refuses a `rate` that speech cannot be asked for at. `name` is what the caller calls it.
pub fn check_output_rate(rate: u32, name: &str) -> Result<()> {
    if (1000..=384_000).contains(&rate) {
        return Ok(());
    }
    Err(usage(format!("{name} is {rate}, but must be from 1000 to 384000"), "give hertz, such as 16000 or 48000"))
}

/// How many samples so many become.
pub fn resampled_len(samples: usize, from: u32, to: u32) -> usize {
    (samples as u64 * u64::from(to)).div_ceil(u64::from(from)) as usize
}

/// Resamples a stream. Output sample `k` lies at the time `k / to`, and `n` samples become `ceil(n × to / from)`.
pub struct Resampler {
    engine: Fft<f32>,
    waiting: Vec<f32>,
    chunk: Vec<f32>,
    /// Output samples still to drop, for the filter's delay.
    delay: usize,
    taken: u64,
    given: u64,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Resampler {
    /// Both rates are above zero.
    pub fn new(from: u32, to: u32) -> Self {
        let rate_in = from as usize;
        let rate_out = to as usize;
        let common = greatest_common_divisor(rate_in, rate_out);
        // The delay is half a chunk, which is a whole number of samples on both sides for an even number of periods.
        let periods = FILTER_LENGTH.div_ceil(rate_in.min(rate_out) / common).next_multiple_of(2);
        let chunk = periods * (rate_in / common);
        let engine = Fft::new_custom(rate_in, rate_out, chunk, 1, 1, WindowFunction::BlackmanHarris2, FixedSync::Both)
            .expect("sample rates are above zero");
        let chunk = vec![0.0; engine.fft_size_out()];
        let delay = engine.output_delay();
        Self { engine, waiting: Vec::new(), chunk, delay, taken: 0, given: 0 }
    }

    /// `None` if there is nothing to change.
    pub fn between(from: u32, to: u32) -> Option<Self> {
        (from != to).then(|| Self::new(from, to))
    }

    /// The most input samples that a sample waits for: a chunk, and the filter's delay.
    pub fn lookahead(&self) -> usize {
        self.engine.fft_size_in() * 3 / 2
    }

    /// Appends to `output` what `input` completes.
    pub fn push(&mut self, input: &[f32], output: &mut Vec<f32>) {
        self.taken += input.len() as u64;
        self.waiting.extend_from_slice(input);
        let size_in = self.engine.fft_size_in();
        let size_out = self.chunk.len();
        for input in self.waiting.chunks_exact(size_in) {
            let input = InterleavedSlice::new(input, 1, size_in).expect("a whole chunk");
            let mut chunk = InterleavedSlice::new_mut(&mut self.chunk, 1, size_out).expect("a whole chunk");
            self.engine.process_into_buffer(&input, &mut chunk, None).expect("chunks have the engine's sizes");
            let kept = &self.chunk[std::mem::take(&mut self.delay)..];
            output.extend_from_slice(kept);
            self.given += kept.len() as u64;
        }
        self.waiting.drain(..self.waiting.len() / size_in * size_in);
    }

    /// Appends the rest to `output`.
    pub fn finish(mut self, output: &mut Vec<f32>) {
        // The sizes of the chunks have the ratio of the rates.
        let wanted = (self.taken * self.chunk.len() as u64).div_ceil(self.engine.fft_size_in() as u64);
        while self.given < wanted {
            self.waiting.resize(self.engine.fft_size_in(), 0.0);
            self.push(&[], output);
        }
        output.truncate(output.len() - (self.given - wanted) as usize);
    }
}

pub fn resample(samples: &[f32], from: u32, to: u32) -> Vec<f32> {
    let Some(mut resampler) = Resampler::between(from, to) else { return samples.to_vec() };
    let mut output = Vec::new();
    for block in samples.chunks(1 << 16) {
        resampler.push(block, &mut output);
    }
    resampler.finish(&mut output);
    output
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;
    use melwave_kernels::random::Random;

    const PAIRS: [(u32, u32); 8] = [
        (44_100, 22_050),
        (48_000, 22_050),
        (48_000, 16_000),
        (192_000, 24_000),
        (22_050, 16_000),
        (8_000, 22_050),
        (22_050, 24_000),
        (22_254, 22_050),
    ];

    /// A second, since rates with a small common divisor have a long filter.
    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate).map(|n| (TAU * hertz * f64::from(n) / f64::from(rate)).sin() as f32).collect()
    }

    fn largest_in_the_middle(samples: impl ExactSizeIterator<Item = f32>) -> f32 {
        let third = samples.len() / 3;
        samples.skip(third).take(third).fold(0.0, |peak, sample| peak.max(sample.abs()))
    }

    #[test]
    fn tones_keep_their_phase_and_gain_no_images() {
        for (from, to) in PAIRS {
            for share in [0.03, 0.5, 0.95] {
                let hertz = share * f64::from(from.min(to)) / 2.0;
                let got = resample(&tone(hertz, from), from, to);
                let expected = tone(hertz, to);
                let error = largest_in_the_middle(got.iter().zip(&expected).map(|(a, b)| a - b));
                assert!(error < 1e-4, "{hertz} Hz from {from} to {to}: {error}");
            }
        }
    }

    #[test]
    fn aliases_are_80_db_down() {
        for (from, to) in PAIRS.into_iter().filter(|(from, to)| from > to) {
            for share in [0.01, 0.1, 0.5, 0.9] {
                let hertz = (f64::from(to) + share * f64::from(from - to)) / 2.0;
                let alias = largest_in_the_middle(resample(&tone(hertz, from), from, to).into_iter());
                assert!(alias < 1e-4, "{hertz} Hz from {from} to {to}: {alias}");
            }
        }
    }

    #[test]
    fn the_result_does_not_depend_on_the_blocks() {
        let mut random = Random::new("resample", &[]);
        for (from, to) in PAIRS {
            for length in [0_usize, 1, 2, 777, 9_000] {
                let samples: Vec<f32> = (0..length).map(|_| random.normal()).collect();
                let mut resampler = Resampler::new(from, to);
                let mut pieces = Vec::new();
                samples.chunks(1 + random.below(3_000)).for_each(|block| resampler.push(block, &mut pieces));
                assert!(pieces.len() >= resampled_len(length.saturating_sub(resampler.lookahead()), from, to));
                resampler.finish(&mut pieces);
                assert_eq!(pieces.len(), resampled_len(length, from, to));
                assert_eq!(pieces, resample(&samples, from, to));
            }
        }
    }
}
