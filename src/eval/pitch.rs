//! The pitch of a waveform by autocorrelation, after Boersma (1993) and with Praat's settings. It shares nothing with
//! the pitch source's own tracker, which it has to judge.

use std::f32::consts::PI;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use super::align::excerpt;
use super::levels::peak;
use crate::audio::resample;

const RATE: u32 = 16_000;
/// 10 ms.
const HOP: usize = 160;
const LOWEST_HZ: f32 = 60.0;
const HIGHEST_HZ: f32 = 1_100.0;
/// Three of the longest periods.
const WINDOW: usize = 800;
/// With room for the longest lag.
const FFT: usize = 1_152;
/// Lags are this much finer than samples, so that a parabola fits the sharpest peak.
const FINER: usize = 2;
const MOST_CANDIDATES: usize = 14;
const SILENCE_THRESHOLD: f32 = 0.03;
const VOICING_THRESHOLD: f32 = 0.45;
const OCTAVE_COST: f32 = 0.01;
const OCTAVE_JUMP_COST: f32 = 0.35;
const VOICING_CHANGE_COST: f32 = 0.14;

/// A pitch as the logarithm of hertz to base 2, if there is one.
pub type Octaves = Option<f32>;

struct Candidate {
    pitch: Octaves,
    strength: f32,
}

struct Correlator {
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
}

impl Correlator {
    fn new() -> Self {
        let mut planner = RealFftPlanner::new();
        Self { forward: planner.plan_fft_forward(FFT), inverse: planner.plan_fft_inverse(FINER * FFT) }
    }

    /// It is 1 at lag 0.
    fn autocorrelation(&self, mut frame: Vec<f32>) -> Vec<f32> {
        frame.resize(FFT, 0.0);
        let mut powers = self.inverse.make_input_vec();
        let mut lags = self.inverse.make_output_vec();
        self.forward.process(&mut frame, &mut powers[..=FFT / 2]).expect("buffers have the plan's sizes");
        powers.iter_mut().for_each(|bin| *bin = Complex32::from(bin.norm_sqr()));
        self.inverse.process(&mut powers, &mut lags).expect("the spectrum is real");
        let energy = lags[0].max(f32::MIN_POSITIVE);
        lags[..FINER * WINDOW / 3 + 2].iter().map(|lag| lag / energy).collect()
    }
}

fn mean(samples: &[f32]) -> f32 {
    samples.iter().sum::<f32>() / samples.len().max(1) as f32
}

/// The strongest peaks of a frame's autocorrelation.
fn voiced_candidates(lags: &[f32]) -> Vec<Candidate> {
    let candidate = |(before, around): (usize, &[f32; 3])| {
        let [left, middle, right] = *around;
        if middle <= left || middle < right || middle < VOICING_THRESHOLD / 2.0 {
            return None;
        }
        let shift = (right - left) / (2.0 * (2.0 * middle - left - right));
        let height = middle + (right - left) * shift / 4.0;
        let hz = (FINER as u32 * RATE) as f32 / (before as f32 + 1.0 + shift);
        let strength = height.min(1.0 / height) - OCTAVE_COST * (HIGHEST_HZ / hz).log2();
        (hz <= HIGHEST_HZ).then_some(Candidate { pitch: Some(hz.log2()), strength })
    };
    let mut candidates: Vec<Candidate> = lags.array_windows().enumerate().filter_map(candidate).collect();
    candidates.sort_by(|a, b| b.strength.total_cmp(&a.strength));
    candidates.truncate(MOST_CANDIDATES);
    candidates
}

/// One candidate of each frame, for the most strength less the costs of changes.
fn best_path(frames: &[Vec<Candidate>]) -> Vec<Octaves> {
    let cost = |from: Octaves, to: Octaves| match (from, to) {
        (Some(from), Some(to)) => OCTAVE_JUMP_COST * (from - to).abs(),
        (None, None) => 0.0,
        _ => VOICING_CHANGE_COST,
    };
    let highest = |scores: &mut dyn Iterator<Item = f64>| {
        scores.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    };
    let mut scores: Vec<f64> = Vec::new();
    let mut previous: &[Candidate] = &[];
    let mut sources: Vec<Vec<usize>> = Vec::new();
    for frame in frames {
        let arrive = |to: &Candidate| {
            let mut ways =
                previous.iter().zip(&scores).map(|(from, score)| score - f64::from(cost(from.pitch, to.pitch)));
            let (source, score) = highest(&mut ways);
            (source, score + f64::from(to.strength))
        };
        let own;
        (own, scores) = frame.iter().map(arrive).unzip();
        sources.push(own);
        previous = frame;
    }
    let mut chosen = highest(&mut scores.into_iter()).0;
    let mut path = Vec::new();
    for (frame, sources) in frames.iter().zip(&sources).rev() {
        path.push(frame[chosen].pitch);
        chosen = sources[chosen];
    }
    path.reverse();
    path
}

/// The pitch at every 10 ms.
pub fn track(samples: &[f32], rate: u32) -> Vec<Octaves> {
    let mut samples = resample(samples, rate, RATE);
    let offset = mean(&samples);
    samples.iter_mut().for_each(|sample| *sample -= offset);
    let loudest = peak(&samples).max(f32::MIN_POSITIVE);
    let correlator = Correlator::new();
    let window: Vec<f32> = (0..WINDOW).map(|n| (PI * (n as f32 + 0.5) / WINDOW as f32).sin().powi(2)).collect();
    let window_lags = correlator.autocorrelation(window.clone());
    let period = (RATE as f32 / LOWEST_HZ) as usize;
    let candidates = |centre: usize| {
        let mut frame = excerpt(&samples, centre as isize - WINDOW as isize / 2, WINDOW);
        let offset = mean(&frame[WINDOW / 2 - period..WINDOW / 2 + period]);
        frame.iter_mut().zip(&window).for_each(|(sample, weight)| *sample = (*sample - offset) * weight);
        let intensity = peak(&frame[(WINDOW - period) / 2..][..period]) / loudest;
        let quietness = (2.0 - intensity * (1.0 + VOICING_THRESHOLD) / SILENCE_THRESHOLD).max(0.0);
        let mut lags = correlator.autocorrelation(frame);
        lags.iter_mut().zip(&window_lags).for_each(|(lag, taper)| *lag /= taper);
        let mut candidates = voiced_candidates(&lags);
        candidates.push(Candidate { pitch: None, strength: VOICING_THRESHOLD + quietness });
        candidates
    };
    best_path(&Vec::from_iter((0..samples.len()).step_by(HOP).map(candidates)))
}

#[cfg(test)]
mod tests {
    use melwave_kernels::random::Random;

    use super::*;

    #[test]
    fn tones_of_any_pitch_are_tracked_to_two_cents_without_their_fundamental() {
        let mut random = Random::new("tones", &[]);
        for rate in [16_000, 22_050, 44_100].repeat(4) {
            let hz = 62.0 * 16f64.powf(random.unit().into());
            let turn = std::f64::consts::TAU * hz / f64::from(rate);
            let sample =
                |n: u32| (2..7).map(|k| (turn * f64::from(n * k)).sin() / f64::from(4 * k)).sum::<f64>() as f32;
            let track = track(&Vec::from_iter((0..rate / 5).map(sample)), rate);
            for pitch in &track[3..17] {
                assert!(1200.0 * (pitch.unwrap() - hz.log2() as f32).abs() < 2.0, "{pitch:?} for {hz} Hz");
            }
        }
    }

    #[test]
    fn noise_and_silence_have_no_pitch() {
        let mut random = Random::new("hiss", &[]);
        let noise: Vec<f32> = (0..8_000).map(|_| 0.3 + random.within(0.2)).collect();
        assert_eq!(track(&noise, RATE), [None; 50]);
        assert_eq!(track(&[0.0; 800], RATE), [None; 5]);
        assert_eq!(track(&[], RATE), []);
    }
}
