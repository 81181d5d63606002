//! The check on a mel's scale against recordings, in the states in which people have them.

use std::path::{Path, PathBuf};

use melwave_core::mel::{ScaleCheck, Tally};
use melwave_kernels::random::Random;
use rayon::prelude::*;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use crate::config::{MelConfig, RECIPES};
use crate::features::log_mel;

const FFT: usize = 512;

fn test_clips() -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new("../shared/speech").into_iter().map(|entry| entry.unwrap().into_path());
    all.filter(|path| path.is_file() && path.iter().any(|part| part == "test")).collect()
}

fn rms(samples: &[f32]) -> f32 {
    (samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32).sqrt()
}

/// Without the bins of its short-time spectrum that `keeps` turns down, by their frequency in cycles a sample and their
/// magnitude.
fn masked(samples: &[f32], keeps: impl Fn(f32, f32) -> bool) -> Vec<f32> {
    let mut planner = FftPlanner::new();
    let forward = planner.plan_fft_forward(FFT);
    let inverse = planner.plan_fft_inverse(FFT);
    let window: Vec<f32> = (0..FFT).map(|time| (std::f32::consts::PI * time as f32 / FFT as f32).sin()).collect();
    let mut sum = vec![0.0; samples.len()];
    for start in (0..samples.len().saturating_sub(FFT)).step_by(FFT / 2) {
        let mut bins: Vec<Complex32> = samples[start..].iter().zip(&window).map(|(a, b)| (a * b).into()).collect();
        forward.process(&mut bins);
        for (index, bin) in bins.iter_mut().enumerate() {
            *bin *= f32::from(keeps(index.min(FFT - index) as f32 / FFT as f32, bin.norm_sqr().sqrt()));
        }
        inverse.process(&mut bins);
        for ((sum, bin), weight) in sum[start..].iter_mut().zip(bins).zip(&window) {
            *sum += bin.re * weight / FFT as f32;
        }
    }
    sum
}

fn states(clip: &[f32], rate: u32) -> [(&'static str, Vec<f32>); 11] {
    let level = rms(clip);
    let second = rate as usize;
    let mut random = Random::new("noise", &[]);
    let gained = |gain: f32| clip.iter().map(|sample| (gain * sample).clamp(-1.0, 1.0)).collect();
    let gate = |block: &[f32]| if rms(block) < 0.3 * level { vec![0.0; block.len()] } else { block.to_vec() };
    let dither: Vec<f32> = (0..second).map(|_| (0.65 * random.normal()).round() / 32768.0).collect();
    [
        ("as it is", clip.to_vec()),
        ("at -20 dB", gained(0.1)),
        ("at -40 dB", gained(0.01)),
        ("gated", clip.chunks(second / 50).flat_map(gate).collect()),
        ("denoised", masked(clip, |_, magnitude| magnitude > 4.0 * level)),
        ("in noise", clip.iter().map(|sample| sample + level / 10f32.sqrt() * random.normal()).collect()),
        ("on the telephone", masked(clip, |cycles, _| (300.0..3400.0).contains(&(cycles * rate as f32)))),
        ("after silence", [&vec![0.0; second], clip].concat()),
        ("after dither", [&dither, clip].concat()),
        ("clipped", gained(1.0 / level)),
        ("clipped to a square", gained(1e3 / level)),
    ]
}

fn is_accepted(samples: &[f32], recipe: &MelConfig, check: &ScaleCheck) -> anyhow::Result<()> {
    let mel = log_mel(samples, recipe);
    check.whole(&mel, "the whole")?;
    let push = |tally, frame| check.push(tally, frame, "the stream");
    check.finish(mel.chunks(recipe.mels).try_fold(Tally::default(), push)?, "the stream")?;
    check.whole(&log_mel(&samples[..samples.len().min(3 * recipe.rate as usize / 10)], recipe), "the opening")?;
    mel.chunks(recipe.frames_in(0.3) * recipe.mels).try_for_each(|cut| check.whole(cut, "a cut"))
}

#[test]
#[ignore = "reads ../shared"]
fn no_recording_is_refused_under_any_recipe() {
    let clips = test_clips();
    let mut recipes = RECIPES.map(|name| MelConfig::named(name).unwrap());
    assert!(clips.len() > 60);
    recipes.sort_by_key(|recipe| recipe.rate);
    for alike in recipes.chunk_by(|a, b| a.rate == b.rate) {
        let rate = alike[0].rate;
        let checks = Vec::from_iter(alike.iter().map(ScaleCheck::new));
        let try_clip = |path: &Path| {
            for (state, samples) in states(&crate::audio::read(path, rate).unwrap().0, rate) {
                for (recipe, check) in alike.iter().zip(&checks) {
                    is_accepted(&samples, recipe, check).unwrap_or_else(|error| panic!("{path:?} {state}: {error}"));
                }
            }
        };
        clips.par_iter().for_each(|path| try_clip(path));
    }
}
