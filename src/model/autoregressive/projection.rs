//! `synth.projections`: scales the spectrum of another model's finished signal toward the mel that it was made from.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use crate::config::MelConfig;
use crate::model::{Frames, Sink, Speaker};
use melwave_core::spectral::constants::MODULUS_EPSILON;
use melwave_core::spectral::{MelBand, Transform};

/// Another speaker, with rounds of projection after it.
pub struct Projected {
    speaker: Box<dyn Speaker>,
    projector: Projector,
}

/// Projects the samples of `clips` on their way to `sink`.
struct Passage<'a> {
    projector: &'a mut Projector,
    clips: &'a [Frames<'a>],
    sink: &'a mut dyn Sink,
    /// The samples of the current clip so far.
    done: usize,
}

impl Projected {
    pub fn around(speaker: Box<dyn Speaker>, mel: &MelConfig, rounds: usize) -> Box<dyn Speaker> {
        if rounds == 0 { speaker } else { Box::new(Self { speaker, projector: Projector::new(mel, rounds) }) }
    }
}

impl Speaker for Projected {
    fn speak(&mut self, clips: &[Frames], sink: &mut dyn Sink) -> Result<()> {
        self.speaker.speak(clips, &mut Passage { projector: &mut self.projector, clips, sink, done: 0 })
    }

    fn push(&mut self, frames: Frames, is_last: bool) -> Result<Vec<f32>> {
        Ok(self.projector.push(frames.mel, &self.speaker.push(frames, is_last)?, is_last))
    }

    fn lookahead(&self) -> usize {
        let Projector { correction: Correction { transform, .. }, pad, rounds } = &self.projector;
        self.speaker.lookahead() + rounds.len() * transform.n_fft.max(*pad).div_ceil(transform.hop)
    }
}

impl Sink for Passage<'_> {
    fn write(&mut self, clip: usize, samples: &mut [f32]) -> Result<()> {
        let Transform { hop, mel_bands, .. } = &self.projector.correction.transform;
        let mel = self.clips[clip].mel;
        let [start, end] = [self.done, self.done + samples.len()].map(|at| at / hop * mel_bands.len());
        self.done = if end == mel.len() { 0 } else { self.done + samples.len() };
        let mut ready = self.projector.push(&mel[start..end], samples, end == mel.len());
        if ready.is_empty() { Ok(()) } else { self.sink.write(clip, &mut ready) }
    }

    fn advance(&mut self, frames: usize) -> Result<()> {
        self.sink.advance(frames)
    }
}

/// Takes one clip in pieces of any size, which do not change the result. Each round holds back less than `n_fft`
/// samples. Only windows that lie wholly inside the clip are used, so the correction fades in and out at its ends.
struct Projector {
    correction: Correction,
    pad: usize,
    rounds: Vec<Round>,
}

struct Correction {
    transform: Transform,
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
}

#[derive(Default)]
struct Round {
    /// The next frame, and the mel from it on.
    frame: usize,
    mel: Vec<f32>,
    /// How many samples have been passed on, and those after them: as they came, and as corrected so far.
    done: usize,
    input: Vec<f32>,
    output: Vec<f32>,
}

impl Projector {
    fn new(mel: &MelConfig, rounds: usize) -> Self {
        let mut planner = RealFftPlanner::new();
        let forward = planner.plan_fft_forward(mel.n_fft);
        let inverse = planner.plan_fft_inverse(mel.n_fft);
        let correction = Correction { transform: Transform::new(mel), forward, inverse };
        Self { correction, pad: mel.pad, rounds: (0..rounds).map(|_| Round::default()).collect() }
    }

    /// Takes the clip's next `[frames, mels]` and its next samples, either of which may be ahead of the other.
    /// Returns the samples that are final, which with `is_last` are all the rest.
    fn push(&mut self, mel: &[f32], samples: &[f32], is_last: bool) -> Vec<f32> {
        self.rounds.iter_mut().fold(samples.to_vec(), |samples, round| {
            let ready = round.push(&self.correction, self.pad, mel, &samples);
            if is_last { [ready, std::mem::take(round).output].concat() } else { ready }
        })
    }
}

impl Round {
    fn push(&mut self, correction: &Correction, pad: usize, mel: &[f32], samples: &[f32]) -> Vec<f32> {
        let Transform { n_fft, hop, mel_bands, .. } = &correction.transform;
        let mels = mel_bands.len();
        self.mel.extend_from_slice(mel);
        self.input.extend_from_slice(samples);
        self.output.extend_from_slice(samples);
        let fits = |frame: &usize| frame * hop + n_fft <= pad + self.done + self.input.len();
        let count = (self.frame..).take(self.mel.len() / mels).take_while(fits).count();
        let change = |index: usize| {
            let start = ((self.frame + index) * hop).checked_sub(pad)? - self.done;
            Some((start, correction.of(&self.input[start..][..*n_fft], &self.mel[index * mels..][..mels])))
        };
        let changes: Vec<_> = (0..count).into_par_iter().with_min_len(32).filter_map(change).collect();
        for (start, change) in changes {
            self.output[start..].iter_mut().zip(change).for_each(|(sample, change)| *sample += change);
        }
        self.frame += count;
        let settled = ((self.frame * hop).saturating_sub(pad) - self.done).min(self.input.len());
        self.done += settled;
        self.mel.drain(..count * mels);
        self.input.drain(..settled);
        self.output.drain(..settled).collect()
    }
}

impl Correction {
    /// What one frame adds to the signal under its window.
    fn of(&self, samples: &[f32], column: &[f32]) -> Vec<f32> {
        let transform = &self.transform;
        let mut frame: Vec<f32> =
            samples.iter().zip(&transform.window).map(|(sample, weight)| sample * weight).collect();
        let mut spectrum = self.forward.make_output_vec();
        self.forward.process(&mut frame, &mut spectrum).expect("planned sizes");
        let powers = spectrum.iter().map(|bin| bin.norm_sqr() + MODULUS_EPSILON);
        let levels: Vec<f32> = if transform.squared { powers.collect() } else { powers.map(f32::sqrt).collect() };
        let ratio = |(index, band): (usize, &MelBand)| {
            let got: f32 =
                levels[band.bins.clone()].iter().zip(&band.weights).map(|(level, weight)| level * weight).sum();
            transform.linear(index, column[index]) / (got + transform.gain_epsilon)
        };
        let ratios: Vec<f32> = transform.mel_bands.iter().enumerate().map(ratio).collect();
        for (value, bin) in spectrum.iter_mut().zip(&transform.bins) {
            let gain = ratios[bin.bands[0]] * bin.spread[0] + ratios[bin.bands[1]] * bin.spread[1];
            *value *= (if transform.squared { gain.sqrt() } else { gain } - 1.0) / transform.n_fft as f32;
        }
        spectrum[transform.bins.len()] = 0.0.into();
        spectrum[0].im = 0.0;
        self.inverse.process(&mut spectrum, &mut frame).expect("a real signal");
        frame.iter_mut().zip(&transform.synthesis).for_each(|(sample, weight)| *sample *= weight);
        frame
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::log_mel;
    use crate::model::testing::relative_error;
    use melwave_core::testing::{recipe, voiced};
    use melwave_kernels::random::Random;

    fn projected(config: &MelConfig, rounds: usize, mel: &[f32], samples: &[f32]) -> Vec<f32> {
        Projector::new(config, rounds).push(mel, samples, true)
    }

    #[test]
    fn a_signal_of_the_wrong_level_gets_that_of_its_mel() {
        for name in ["tacotron2", "hifigan", "whisper"] {
            let config = MelConfig::named(name).unwrap();
            let real = voiced(29 * config.hop + config.n_fft, &mut Random::new("example", &[0]));
            let mel = log_mel(&real, &config);
            let loud = Vec::from_iter(real.iter().map(|sample| 3.0 * sample));
            let inner = 2 * config.n_fft..real.len() - 2 * config.n_fft;
            let error = relative_error(&projected(&config, 1, &mel, &loud)[inner.clone()], &real[inner]);
            assert!(error < 0.03, "{name}: {error}");
            assert_eq!(projected(&config, 0, &mel, &loud), loud);
        }
    }

    #[test]
    fn pieces_of_any_size_give_the_same_bits_for_any_framing() {
        let mut random = Random::new("projection", &[]);
        for _ in 0..60 {
            let n_fft = 16 + random.below(100);
            let frames = 1 + random.below(30);
            let rounds = 1 + random.below(3);
            let config = MelConfig { pad: random.below(2 * n_fft), ..recipe(n_fft, 1 + random.below(n_fft)) };
            let mel: Vec<f32> = (0..frames * config.mels).map(|_| random.within(30.0)).collect();
            let samples: Vec<f32> = (0..frames * config.hop).map(|_| random.within(1.0)).collect();
            let whole = projected(&config, rounds, &mel, &samples);
            assert!(whole.len() == samples.len() && whole.iter().all(|sample| sample.is_finite()));
            let mut projector = Projector::new(&config, rounds);
            let mut joined = Vec::new();
            let mut columns = mel.chunks(config.mels * (1 + random.below(5)));
            let mut parts = samples.chunks(1 + random.below(3 * config.hop));
            while columns.len() + parts.len() > 0 {
                joined.extend(projector.push(columns.next().unwrap_or(&[]), parts.next().unwrap_or(&[]), false));
            }
            assert_eq!([joined, projector.push(&[], &[], true)].concat(), whole);
        }
    }
}
