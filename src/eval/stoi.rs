//! Short-time objective intelligibility, after Taal, Hendriks, Heusdens and Jensen (2011).

use std::array;
use std::f32::consts::PI;

use realfft::RealFftPlanner;

use super::metrics::equally_long;
use crate::audio::resample;

const RATE: u32 = 10_000;
const FRAME: usize = 256;
const HOP: usize = FRAME / 2;
const FFT: usize = 512;
/// Thirds of an octave.
const BANDS: usize = 15;
const LOWEST_CENTRE_HZ: f64 = 150.0;
/// Envelopes are compared over this many frames: 384 ms.
const SEGMENT: usize = 30;
/// Frames further than this below the loudest are silence.
const SPEECH_RANGE_DB: f32 = 40.0;
/// The copy's error in one frame counts up to this far above the original.
const WORST_DISTORTION_DB: f64 = 15.0;

fn frames(samples: &[f32]) -> impl Iterator<Item = [f32; FRAME]> {
    let window: [f32; FRAME] = array::from_fn(|n| (PI * (n + 1) as f32 / (FRAME + 1) as f32).sin().powi(2));
    (0..samples.len().saturating_sub(FRAME))
        .step_by(HOP)
        .map(move |start| array::from_fn(|n| samples[start + n] * window[n]))
}

fn speech_frames(samples: &[f32]) -> Vec<bool> {
    let energies: Vec<f32> = frames(samples).map(|frame| frame.iter().map(|x| x * x).sum()).collect();
    let threshold = energies.iter().copied().fold(0.0, f32::max) * 10f32.powf(-SPEECH_RANGE_DB / 10.0);
    energies.iter().map(|&energy| energy > threshold).collect()
}

fn join_frames(samples: &[f32], keep: &[bool]) -> Vec<f32> {
    let mut joined = vec![0.0; HOP];
    for (frame, _) in frames(samples).zip(keep).filter(|(_, keep)| **keep) {
        let overlap = joined.len() - HOP;
        joined[overlap..].iter_mut().zip(frame).for_each(|(sum, sample)| *sum += sample);
        joined.extend(&frame[HOP..]);
    }
    joined
}

fn envelopes(samples: &[f32]) -> Vec<[f64; BANDS]> {
    let edge_hz = |band: usize| LOWEST_CENTRE_HZ * 2f64.powf((band as f64 - 0.5) / 3.0);
    let edges: [usize; BANDS + 1] =
        array::from_fn(|band| (edge_hz(band) * FFT as f64 / f64::from(RATE)).round() as usize);
    let fft = RealFftPlanner::<f64>::new().plan_fft_forward(FFT);
    let mut spectrum = fft.make_output_vec();
    let envelope = |frame: [f32; FRAME]| {
        let mut padded: [f64; FFT] = array::from_fn(|n| frame.get(n).map_or(0.0, |&sample| sample.into()));
        fft.process(&mut padded, &mut spectrum).expect("buffers have the plan's sizes");
        array::from_fn(|band| {
            spectrum[edges[band]..edges[band + 1]].iter().map(|bin| bin.norm_sqr()).sum::<f64>().sqrt()
        })
    };
    frames(samples).map(envelope).collect()
}

fn norm(values: &[f64; SEGMENT]) -> f64 {
    values.iter().map(|value| value * value).sum::<f64>().sqrt() + f64::EPSILON
}

fn correlation(original: [f64; SEGMENT], copy: [f64; SEGMENT]) -> f64 {
    let gain = norm(&original) / norm(&copy);
    let limit = 1.0 + 10f64.powf(WORST_DISTORTION_DB / 20.0);
    let limited = array::from_fn(|n| (copy[n] * gain).min(original[n] * limit));
    let [first, second] = [original, limited].map(|values| {
        let mean = values.iter().sum::<f64>() / SEGMENT as f64;
        values.map(|value| value - mean)
    });
    first.iter().zip(&second).map(|(a, b)| a * b).sum::<f64>() / (norm(&first) * norm(&second))
}

/// About 0 for noise and 1 for the original itself. `None` if the original has under 0.4 s of speech.
pub fn stoi(original: &[f32], copy: &[f32], rate: u32) -> Option<f64> {
    let clips = equally_long(original, copy).map(|clip| resample(clip, rate, RATE));
    let keep = speech_frames(&clips[0]);
    let [original, copy] = clips.map(|clip| envelopes(&join_frames(&clip, &keep)));
    let segments = original.len().checked_sub(SEGMENT)? + 1;
    let score = |start: usize, band: usize| {
        correlation(array::from_fn(|n| original[start + n][band]), array::from_fn(|n| copy[start + n][band]))
    };
    let sum: f64 = (0..segments).flat_map(|start| (0..BANDS).map(move |band| score(start, band))).sum();
    Some(sum / (segments * BANDS) as f64)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn speech() -> Vec<f32> {
        crate::audio::read(Path::new("data/demo/synthetic-02.flac"), 22_050).unwrap().0
    }

    /// The values are pystoi 0.4's for `x` and `x + gain * numpy.roll(x[::-1], 999)`.
    #[test]
    fn scores_agree_with_pystoi() {
        let speech = speech();
        let mut babble: Vec<f32> = speech.iter().rev().copied().collect();
        babble.rotate_right(999);
        for (gain, expected) in [(0.0, 1.0), (0.1, 0.98768), (0.5, 0.87083), (3.0, 0.47677)] {
            let noisy: Vec<f32> = speech.iter().zip(&babble).map(|(x, babble)| x + gain * babble).collect();
            let score = stoi(&speech, &noisy, 22_050).unwrap();
            assert!((score - expected).abs() < 2e-4, "{score} at gain {gain}");
        }
    }

    #[test]
    fn silence_and_short_clips_have_no_score() {
        let speech = speech();
        assert_eq!(stoi(&speech[..8_000], &speech, 22_050), None);
        assert_eq!(stoi(&[], &[], 22_050), None);
        assert_eq!(stoi(&[0.0; 30_000], &speech, 22_050), None);
        assert_eq!(stoi(&speech, &[0.0; 30_000], 22_050), Some(0.0));
    }
}
