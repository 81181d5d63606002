//! Timing the work that a speaker repeats.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use melwave_core::speaker::{Frames, Speaker};

use super::open::open_generator;
use super::{Compute, Model, Opened, Sampling, open_speaker};
use crate::config::{Architecture, MelConfig};
use crate::device::Device;

/// Ten seconds of the default recipe.
const CLIP_FRAMES: usize = 861;
/// As many as one launch on a GPU takes. A CPU speaks one clip after another.
const MOST_GPU_CLIPS: usize = 9;
const TIMED: Duration = Duration::from_secs(3);

/// Samples a second over so many independent streams, timed for a few seconds at most.
pub fn time_speech(model: &Model, device: &Device, compute: Compute, streams: usize) -> Result<Opened<f64>> {
    if !matches!(model.spec.model, Architecture::Spectral(_)) {
        let generator = open_generator(model, device, compute, Sampling::default())?;
        return generator.map(|mut generator| generator.samples_per_second(streams).map(Box::new));
    }
    let clips = if matches!(device, Device::Cpu(_)) { 1 } else { streams.min(MOST_GPU_CLIPS) };
    let speaker = open_speaker(model, device, compute, Sampling::default(), &OnceLock::new())?;
    speaker.map(|mut speaker| time_clips(&mut *speaker, &model.spec.mel, clips).map(Box::new))
}

/// The median over calls, after one to warm up.
fn time_clips(speaker: &mut dyn Speaker, recipe: &MelConfig, clips: usize) -> Result<f64> {
    let energy = |at: usize| 0.02 * (1.5 + (at as f32 * 0.37).sin());
    let mel: Vec<f32> = (0..CLIP_FRAMES * recipe.mels).map(|at| recipe.value(at % recipe.mels, energy(at))).collect();
    let clips = vec![Frames::from(&mel[..]); clips];
    speaker.speak(&clips[..1], &mut vec![Vec::new()])?;
    let began = Instant::now();
    let mut times = Vec::new();
    while times.is_empty() || began.elapsed() < TIMED {
        let started = Instant::now();
        speaker.speak(&clips, &mut vec![Vec::new(); clips.len()])?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    Ok((clips.len() * CLIP_FRAMES * recipe.hop) as f64 / times[times.len() / 2].as_secs_f64())
}
