//! Speech from a mel without a model: Griffin and Lim's phase estimation, with the momentum of Perraudin and others.

use std::f32::consts::TAU;
use std::sync::Arc;

use anyhow::Result;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex32;

use crate::config::MelConfig;
use crate::features::{MelBasis, window};
use crate::model::{Backlog, Frames, Sink, Speaker};
use melwave_kernels::random::Random;

const ROUNDS: usize = 32;
const MOMENTUM: f32 = 0.99;
const UNMIXING_ROUNDS: usize = 24;
/// A clip is made in pieces of this many frames, so that memory does not grow with it.
const PIECE: usize = 512;
/// Keeps a mel of the wrong scale from overflowing.
const LARGEST_ENERGY: f32 = 1e12;

pub struct GriffinLim {
    config: MelConfig,
    seed: u64,
    /// Of the stream that is being pushed.
    stream: Option<(Backlog, Carried)>,
    basis: MelBasis,
    window: Vec<f32>,
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
}

/// What one piece of a clip leaves to the next.
struct Carried {
    random: Random,
    /// The signal before the next piece's own frames.
    known: Vec<f32>,
}

impl GriffinLim {
    pub fn new(config: &MelConfig, seed: u64) -> Self {
        let mut planner = RealFftPlanner::new();
        let forward = planner.plan_fft_forward(config.n_fft);
        let inverse = planner.plan_fft_inverse(config.n_fft);
        let basis = MelBasis::new(config);
        let window = window(config);
        Self { config: config.clone(), seed, stream: None, basis, window, forward, inverse }
    }

    fn start(&self) -> Carried {
        Carried { random: Random::new("griffin-lim", &[self.seed]), known: Vec::new() }
    }

    /// The frames on each side of a piece that are solved with it.
    fn margin(&self) -> usize {
        4 * self.config.n_fft.div_ceil(self.config.hop)
    }

    /// The samples of the piece that begins at frame `first` of `mel`, which has the margins where the clip does.
    fn piece(&self, clip: &mut Carried, mel: &[f32], first: usize) -> Vec<f32> {
        let (MelConfig { hop, mels, pad, .. }, margin) = (&self.config, self.margin());
        let start = first.saturating_sub(margin);
        let frames = mel.len() / mels;
        let end = (first + PIECE).min(frames);
        let signal = self.signal(&mel[start * mels..(end + margin).min(frames) * mels], &clip.known, &mut clip.random);
        let settled = &signal[..(end - start) * hop + pad];
        clip.known = settled[(end.saturating_sub(margin).max(start) - start) * hop..].to_vec();
        settled[(first - start) * hop + pad..].to_vec()
    }

    /// A smooth spectrum that has the mel `column`, by Richardson and Lucy's multiplicative updates.
    fn magnitudes(&self, column: &[f32]) -> Vec<f32> {
        let config = &self.config;
        let energy = |(band, &value)| config.energy(band, value).min(LARGEST_ENERGY);
        let energies: Vec<f32> = column.iter().enumerate().map(energy).collect();
        let mut levels = vec![1.0; config.bins()];
        for _ in 0..UNMIXING_ROUNDS {
            let mut corrections = vec![(0.0, f32::MIN_POSITIVE); levels.len()];
            for ((bins, weights), wanted) in self.basis.triangles().zip(&energies) {
                let got: f32 = levels[bins.clone()].iter().zip(weights).map(|(level, weight)| level * weight).sum();
                for ((sum, total), weight) in corrections[bins].iter_mut().zip(weights) {
                    *sum += weight * wanted / got.max(1e-20);
                    *total += weight;
                }
            }
            levels.iter_mut().zip(corrections).for_each(|(level, (sum, total))| *level *= sum / total);
        }
        levels.iter().map(|&level| if config.power == 1 { level } else { level.sqrt() }).collect()
    }

    /// The padded signal under the columns of `mel`. It begins with `known`, which an earlier piece has settled.
    fn signal(&self, mel: &[f32], known: &[f32], random: &mut Random) -> Vec<f32> {
        let MelConfig { hop, n_fft, mels, pad, .. } = self.config;
        let magnitudes: Vec<Vec<f32>> = mel.chunks(mels).map(|column| self.magnitudes(column)).collect();
        let mut coverage = vec![0.0; magnitudes.len() * hop + n_fft.max(pad)];
        for frame in 0..magnitudes.len() {
            coverage[frame * hop..].iter_mut().zip(&self.window).for_each(|(sum, weight)| *sum += weight * weight);
        }
        let mut frame = self.forward.make_input_vec();
        let mut spectrum = self.forward.make_output_vec();
        let mut scratch = vec![Complex32::ZERO; self.forward.get_scratch_len().max(self.inverse.get_scratch_len())];
        let mut earlier = vec![vec![Complex32::ZERO; spectrum.len()]; magnitudes.len()];
        let mut signal = Vec::new();
        for round in 0..=ROUNDS {
            let mut sum = vec![0.0; coverage.len()];
            for (index, (magnitudes, earlier)) in magnitudes.iter().zip(&mut earlier).enumerate() {
                if round == 0 {
                    spectrum.fill_with(|| Complex32::cis(TAU * random.unit()));
                } else {
                    let windowed =
                        signal[index * hop..].iter().zip(&self.window).map(|(sample, weight)| sample * weight);
                    frame.iter_mut().zip(windowed).for_each(|(slot, sample)| *slot = sample);
                    self.forward.process_with_scratch(&mut frame, &mut spectrum, &mut scratch).expect("planned sizes");
                    for (bin, earlier) in spectrum.iter_mut().zip(earlier) {
                        *bin -= std::mem::replace(earlier, *bin) * (MOMENTUM / (1.0 + MOMENTUM));
                    }
                }
                for (bin, magnitude) in spectrum.iter_mut().zip(magnitudes) {
                    *bin *= magnitude / (bin.norm_sqr().sqrt() + 1e-16);
                }
                spectrum[0].im = 0.0;
                if n_fft % 2 == 0 {
                    spectrum[n_fft / 2].im = 0.0;
                }
                self.inverse.process_with_scratch(&mut spectrum, &mut frame, &mut scratch).expect("a real signal");
                for ((sum, sample), weight) in sum[index * hop..].iter_mut().zip(&frame).zip(&self.window) {
                    *sum += sample * weight;
                }
            }
            // The floor keeps the ends, which only the tail of one window covers, from being blown up.
            signal =
                sum.iter().zip(&coverage).map(|(sum, coverage)| sum / (coverage.max(0.01) * n_fft as f32)).collect();
            signal[..known.len()].copy_from_slice(known);
        }
        signal
    }
}

impl Speaker for GriffinLim {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        for (index, Frames { mel, .. }) in clips.iter().enumerate() {
            let mut clip = self.start();
            for first in (0..mel.len() / self.config.mels).step_by(PIECE) {
                let mut samples = self.piece(&mut clip, mel, first);
                sink.write(index, &mut samples)?;
                sink.advance(samples.len() / self.config.hop)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, Frames { mel, .. }: Frames, is_last: bool) -> Result<Vec<f32>> {
        let (mut backlog, mut clip) = self.stream.take().unwrap_or_else(|| (Backlog::default(), self.start()));
        let mels = self.config.mels;
        let mut samples = Vec::new();
        backlog.mel.extend_from_slice(mel);
        while backlog.done + if is_last { 0 } else { self.lookahead() } < backlog.end(mels) {
            samples.extend(self.piece(&mut clip, &backlog.mel, backlog.done - backlog.first));
            backlog.done += PIECE;
        }
        if !is_last {
            backlog.trim(self.margin(), mels);
            self.stream = Some((backlog, clip));
        }
        Ok(samples)
    }

    fn lookahead(&self) -> usize {
        PIECE - 1 + self.margin()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::eval::{mel_l1, stoi};
    use crate::features::log_mel;

    fn speak(mel: &[f32], config: &MelConfig, seed: u64) -> Result<Vec<f32>> {
        GriffinLim::new(config, seed).push(mel.into(), true)
    }

    #[test]
    fn speech_comes_back_under_each_kind_of_recipe() {
        for recipe in ["tacotron2", "hifigan", "vocos", "whisper"] {
            let config = MelConfig::named(recipe).unwrap();
            let speech =
                &crate::audio::read(Path::new("data/demo/synthetic-02.flac"), config.rate).unwrap().0[..20_000];
            let mel = log_mel(speech, &config);
            let copy = speak(&mel, &config, 0).unwrap();
            assert_eq!(copy.len(), mel.len() / config.mels * config.hop);
            let distance = mel_l1(speech, &copy, &config);
            let score = stoi(speech, &copy, config.rate).unwrap();
            assert!(distance < 0.15 && score > 0.94, "{recipe}: mel distance {distance}, STOI {score}");
        }
    }

    #[test]
    fn pieces_join_without_a_click() {
        let config = MelConfig { n_fft: 256, win: 256, hop: 64, pad: 128, mels: 40, ..MelConfig::default() };
        let tone: Vec<f32> = (0..(2 * PIECE + 50) * 64).map(|n| 0.5 * (n as f32 * 0.1).sin()).collect();
        let copy = speak(&log_mel(&tone, &config), &config, 0).unwrap();
        let steepest = |samples: &[f32]| samples.windows(2).map(|pair| (pair[1] - pair[0]).abs()).fold(0.0, f32::max);
        for joint in [PIECE * 64, 2 * PIECE * 64] {
            assert!(steepest(&copy[joint - 4..joint + 4]) < 1.5 * steepest(&tone));
        }
    }

    #[test]
    fn one_frame_and_wild_values_give_finite_samples() {
        for (pad, value) in [(512, -3.0), (0, 500.0), (1_000, -500.0)] {
            let config = MelConfig { pad, ..MelConfig::default() };
            let samples = speak(&[value; 80], &config, 1).unwrap();
            assert!(samples.len() == 256 && samples.iter().all(|sample| sample.is_finite()), "{value}");
        }
    }
}
