//! Seeded weights and voiced sounds, on the host.

use std::f64::consts::TAU;

use realfft::RealFftPlanner;

use crate::architecture::Parameter;
use crate::config::MelConfig;
use crate::model::spectral::plan::Plan;
use crate::model::spectral::transform::Transform;
use melwave_kernels::random::Random;

/// Larger than initial weights and with no zeros, so that every term shows in the result.
pub fn weights(plan: &Plan, seed: u64) -> Vec<f32> {
    let tensor = |Parameter { name, shape, .. }: &Parameter| {
        let mut random = Random::new(name, &[seed]);
        let fan = if shape.len() == 1 { 16 } else { shape[1..].iter().product() };
        let bound = if name.contains("write") { 0.3 } else { 1.5 } / (fan as f32).sqrt();
        (0..shape.iter().product()).map(move |_: usize| random.within(bound))
    };
    plan.layout.parameters.iter().flat_map(tensor).collect()
}

/// One micro-batch, as in `MicroBatch`.
pub struct Example {
    pub keys: Vec<u32>,
    pub frames: usize,
    pub mel: Vec<f32>,
    pub recipe: usize,
    pub real: Vec<f32>,
    /// What the previous group gave.
    pub input: Option<Vec<f32>>,
}

impl Example {
    pub fn new(mel: &MelConfig, items: usize, frames: usize, seed: u64) -> Self {
        let (transform, mut random) = (Transform::new(mel), Random::new("example", &[seed]));
        let samples = transform.samples(frames);
        let real: Vec<f32> = (0..items).flat_map(|_| voiced(samples, &mut random)).collect();
        // The first key wraps around within its item.
        let keys = (0..items).map(|item| if item == 0 { u32::MAX - 2 } else { random.bits() as u32 }).collect();
        let mel = real.chunks(samples).flat_map(|item| log_mel(&transform, item)).collect();
        Self { keys, frames, mel, recipe: 0, real, input: None }
    }

    pub fn loss_scale(&self) -> f32 {
        0.7 / self.real.len() as f32
    }
}

/// Gliding harmonics that swell and fade, over noise.
fn voiced(samples: usize, random: &mut Random) -> Vec<f32> {
    let (pitch, level) = (0.008 + 0.004 * f64::from(random.unit()), 0.02 + 0.1 * random.unit());
    let sample = |at: usize| {
        let turns = pitch * (at as f64 + 60.0 * (at as f64 / 900.0).sin());
        let tone: f64 = (1..12).map(f64::from).map(|harmonic| (TAU * harmonic * turns).sin() / harmonic).sum();
        level * (tone as f32 * (1.2 + (at as f32 / 400.0).sin()) + 0.3 * random.normal())
    };
    (0..samples).map(sample).collect()
}

fn log_mel(transform: &Transform, signal: &[f32]) -> Vec<f32> {
    let fft = RealFftPlanner::new().plan_fft_forward(transform.n_fft);
    let (mut spectrum, mut mel) = (fft.make_output_vec(), Vec::new());
    for frame in signal.windows(transform.n_fft).step_by(transform.hop) {
        let mut frame: Vec<f32> = frame.iter().zip(&transform.window).map(|(sample, weight)| sample * weight).collect();
        fft.process(&mut frame, &mut spectrum).unwrap();
        mel.extend(transform.mel_bands.iter().map(|band| {
            let sizes = spectrum[band.bins.clone()].iter().map(|bin| bin.norm().powi(1 + i32::from(transform.squared)));
            let sum: f32 = sizes.zip(&band.weights).map(|(size, weight)| size * weight).sum();
            ((sum.max(transform.least) + transform.offset).ln() - band.shift) / band.scale
        }));
    }
    mel
}
