//! `peer/check_inspect.py` draws many more settings, and makes their mels with PyTorch.

use super::*;
use crate::audio;
use crate::config::{LogBase, MelNorm, MelScale, PadMode, Window};
use melwave_kernels::random::Random;

const RATE: u32 = 22050;

fn speech(number: usize) -> Vec<f32> {
    audio::read(format!("data/demo/synthetic-0{number}.flac").as_ref(), RATE).unwrap().0[..24_000].into()
}

fn mel_of(samples: &[f32], recipe: &MelConfig) -> Vec<f32> {
    log_mel(&resample(samples, RATE, recipe.rate), recipe)
}

fn identify(mel: &[f32], mels: usize, samples: &[f32]) -> Option<Identified> {
    Pair { mel, mels, samples, rate: RATE }.identify(&MelConfig::default())
}

#[test]
fn settings_that_no_recipe_has_are_recovered_key_by_key() {
    let base = MelConfig { mels: 40, ..MelConfig::default() };
    let framed =
        MelConfig { rate: 16000, n_fft: 512, win: 400, hop: 160, pad: 176, fmin: 55.0, fmax: 7200.0, ..base.clone() };
    let decibels = MelConfig { log: LogBase::Log10, factor: 10.0, floor: 1e-10, dynamic_range: 6.0, ..framed };
    let torchaudio = MelConfig { scale: MelScale::Htk, norm: MelNorm::None, power: 2, ..decibels };
    let bent =
        MelConfig { window: Window::Symmetric, pad_mode: PadMode::Zeros, floor: 0.0, offset: 1e-3, shift: 0.7, ..base };
    for recipe in [torchaudio, bent] {
        let found = identify(&mel_of(&speech(1), &recipe), 40, &speech(1)).unwrap();
        assert!(found.is_exact && !found.is_blurred && found.doubt.is_none());
        assert_eq!(found.recipe.differences(&recipe), [""; 0]);
    }
}

#[test]
fn a_standardised_mel_gives_its_statistics() {
    let stats = Vec::from([-3.0, 0.4].map(|first| (0..80).map(|band| first + 0.01 * f64::from(band % 17)).collect()));
    let recipe = MelConfig { stats, ..MelConfig::named("parallel-wavegan").unwrap() };
    let Identified { recipe: found, doubt, .. } = identify(&mel_of(&speech(2), &recipe), 80, &speech(2)).unwrap();
    assert!(doubt.is_none());
    assert_eq!(MelConfig { stats: recipe.stats.clone(), ..found.clone() }, recipe);
    assert!(found.stats.concat().iter().zip(recipe.stats.concat()).all(|(found, own)| (found - own).abs() < 1e-3));
}

#[test]
fn a_smooth_and_noisy_mel_in_a_padded_batch_keeps_its_recipe() {
    let recipe = MelConfig::named("hifigan").unwrap();
    let mut random = Random::new("prediction", &[]);
    let sharp = mel_of(&speech(3), &recipe);
    let around = |at: usize| [-80, -1, 0, 1, 80].map(|step| sharp[at.saturating_add_signed(step).min(sharp.len() - 1)]);
    let mut mel: Vec<f32> =
        (0..sharp.len()).map(|at| around(at).iter().sum::<f32>() / 5.0 + 0.2 * random.normal()).collect();
    mel.extend([0.0; 30 * 80]);
    let found = identify(&mel, 80, &speech(3)).unwrap();
    assert!(found.recipe == recipe && found.is_blurred && !found.is_exact, "{:?}", found.recipe);
    assert!(found.doubt.is_none());
}

#[test]
fn what_another_resampler_leaves_in_the_top_bands_is_no_other_recipe() {
    let recipe = MelConfig::named("vocos").unwrap();
    let narrow = resample(&speech(1), RATE, 12_000);
    let mut mel = log_mel(&resample(&narrow, 12_000, recipe.rate), &recipe);
    mel.chunks_mut(100).for_each(|column| column[80..].iter_mut().for_each(|value| *value += 3.0));
    let pair = Pair { mel: &mel, mels: 100, samples: &narrow, rate: 12_000 };
    assert!(pair.distance(&recipe).unwrap() < 1e-3);
    assert_eq!(pair.identify(&MelConfig::default()).unwrap().recipe, recipe);
}

#[test]
fn a_filter_bank_for_another_rate_is_recovered() {
    let base = MelConfig { mels: 40, hop: 200, ..MelConfig::default() };
    let torchaudio = MelConfig { bank_rate: 16000, scale: MelScale::Htk, norm: MelNorm::None, ..base.clone() };
    for recipe in [torchaudio, MelConfig { bank_rate: 24000, ..base }] {
        let found = identify(&mel_of(&speech(1), &recipe), 40, &speech(1)).unwrap();
        assert!(found.is_exact && found.doubt.is_none(), "{:?}", found.recipe);
        assert_eq!(found.recipe.differences(&recipe), [""; 0]);
    }
}

#[test]
fn pre_emphasis_is_recovered_also_under_statistics() {
    let base = MelConfig { mels: 40, fmin: 55.0, ..MelConfig::default() };
    let stats = vec![(0..40).map(|band| -3.0 - 0.1 * f64::from(band % 7)).collect(), vec![2.0; 40]];
    for recipe in [MelConfig { preemphasis: 0.85, ..base.clone() }, MelConfig { preemphasis: 0.97, stats, ..base }] {
        let found = identify(&mel_of(&speech(2), &recipe), 40, &speech(2)).unwrap();
        assert!(found.is_exact && found.doubt.is_none(), "{:?}", found.recipe);
        assert_eq!(found.recipe.preemphasis, recipe.preemphasis);
        assert_eq!(found.recipe.stats.len(), recipe.stats.len());
    }
}

#[test]
fn an_echo_is_a_missing_step_and_noise_is_none() {
    let recipe = MelConfig { mels: 40, fmin: 55.0, ..MelConfig::default() };
    let clip = speech(2);
    let echoed: Vec<f32> = [&[0.0; 60], &clip[..]].concat().windows(61).map(|run| run[60] + 0.5 * run[0]).collect();
    let doubt = identify(&mel_of(&echoed, &recipe), 40, &clip).unwrap().doubt;
    assert!(matches!(doubt, Some(Doubt::MissingStep)), "{doubt:?}");

    let recipe = MelConfig { mels: 80, ..recipe };
    let mut random = Random::new("noise", &[]);
    let noisy: Vec<f32> = mel_of(&clip, &recipe).iter().map(|value| value + 0.1 * random.normal()).collect();
    let found = identify(&noisy, 80, &clip).unwrap();
    assert!(found.doubt.is_none() && found.recipe.n_fft == 1024, "{:?}", found.doubt);
}

#[test]
fn a_prediction_may_be_a_little_louder_than_its_recipe_but_not_twice_as_loud() {
    for recipe in ["tacotron2", "parallel-wavegan"].map(|name| MelConfig::named(name).unwrap()) {
        let distance = |gain: f32| {
            let mel = mel_of(&speech(1).iter().map(|sample| gain * sample).collect::<Vec<_>>(), &recipe);
            Pair { mel: &mel, mels: 80, samples: &speech(1), rate: RATE }.distance(&recipe).unwrap()
        };
        assert!(distance(0.7) < 0.03 && distance(1.4) < 0.03 && distance(2.0) > 0.05);
    }
}

#[test]
fn nothing_fits_another_clip_silence_a_linear_mel_or_a_few_frames() {
    let mel = mel_of(&speech(1), &MelConfig::default());
    let linear: Vec<f32> = mel.iter().map(|value| value.exp()).collect();
    for (mel, samples) in [
        (&mel[..], &speech(4)[..]),
        (&mel, &[0.0; 24_000]),
        (&mel, &[0.5]),
        (&linear, &speech(1)),
        (&[-11.5; 94 * 80], &speech(1)),
        (&mel[..10 * 80], &speech(1)[..2400]),
    ] {
        assert!(identify(mel, 80, samples).is_none());
    }
}
