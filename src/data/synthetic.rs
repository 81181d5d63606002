//! Synthetic sounds among the training items. Speech has few held notes, none as low as 60 Hz, and no pause that stands
//! as still as a TTS model's.

use std::f32::consts::TAU;
use std::f64::consts::PI;

use melwave_kernels::random::Random;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex;

use crate::config::{MelConfig, TrainConfig};
use crate::features::{Batch, MelSource, emphasise};

/// Of the first sample, in hertz. Half of the tones are low, where a semitone is a small part of a bin.
const PITCHES: [[f32; 2]; 2] = [[50.0, 140.0], [50.0, 1400.0]];
const MOST_OVERTONES: usize = 12;
/// Basses, everyone, and high sopranos.
const VOWEL_PITCHES: [[f32; 2]; 3] = [[55.0, 110.0], [110.0, 550.0], [550.0, 1300.0]];
const FORMANTS: [[f32; 2]; 4] = [[250.0, 900.0], [900.0, 2400.0], [2400.0, 3500.0], [3500.0, 5000.0]];

#[derive(Clone, Copy, PartialEq)]
enum Sound {
    Tone,
    Vowel,
    Pause,
}

/// What becomes of an item depends on its key alone.
fn sound_of(key: u32, train: &TrainConfig) -> Option<(Sound, Random)> {
    let mut random = Random::new("tone", &[key.into()]);
    let mut left = f64::from(random.unit());
    let is_drawn = |&(_, share): &(Sound, f64)| {
        left -= share;
        left < 0.0
    };
    let shares = [(Sound::Tone, train.tones), (Sound::Vowel, train.vowels), (Sound::Pause, train.pauses)];
    shares.into_iter().find(is_drawn).map(|(sound, _)| (sound, random))
}

/// Replaces some of the items, which are equally long and have the mels of their own wave.
pub fn add_synthetic_items(batch: &mut Batch, train: &TrainConfig, recipe: &MelConfig) {
    let MelSource::Audio { samples, .. } = &mut batch.mel else { return };
    let length = batch.wave.len() / batch.keys.len().max(1);
    for (item, &key) in batch.keys.iter().enumerate() {
        let Some((sound, mut random)) = sound_of(key, train) else { continue };
        let wave = &mut batch.wave[item * length..][..length];
        match sound {
            Sound::Tone => tone(wave, recipe, &mut random),
            Sound::Vowel => vowel(wave, recipe.rate as f32, &mut random),
            Sound::Pause => steady_noise(wave, recipe.rate as f32, &mut random),
        }
        let analysed = &mut samples[item * length..][..length];
        analysed.copy_from_slice(wave);
        emphasise(recipe, analysed);
    }
}

/// Gives every frame of each pause its mean frame. `columns` are those of the items with these `keys`.
pub fn hold_pauses(columns: &mut [f32], keys: &[u32], train: &TrainConfig, mels: usize) {
    let is_pause = |key: u32| sound_of(key, train).is_some_and(|(sound, _)| sound == Sound::Pause);
    let frames = columns.len() / keys.len().max(1) / mels;
    for (item, _) in keys.iter().enumerate().filter(|&(_, &key)| is_pause(key)) {
        let own = &mut columns[item * frames * mels..][..frames * mels];
        let mean: Vec<f32> =
            (0..mels).map(|band| own[band..].iter().step_by(mels).sum::<f32>() / frames as f32).collect();
        own.chunks_mut(mels).for_each(|frame| frame.copy_from_slice(&mean));
    }
}

/// Even in the logarithm.
fn between([low, high]: [f32; 2], random: &mut Random) -> f32 {
    low * (high / low).powf(random.unit())
}

fn scale_to(wave: &mut [f32], rms: f32) {
    let gain = rms / (wave.iter().map(|sample| sample * sample).sum::<f32>() / wave.len() as f32).sqrt();
    wave.iter_mut().for_each(|sample| *sample *= gain);
}

/// A held tone at the centre of a bin leaks into no distant ones, so its mel is unlike that of a tone half a hertz
/// away. This draws pitches toward the centres, which would otherwise be too rare to learn.
fn toward_a_bin(pitch: f32, recipe: &MelConfig) -> f32 {
    let spacing = recipe.rate as f32 / recipe.n_fft as f32;
    let bin = (pitch / spacing).round().max(1.0);
    spacing * (bin + 4.0 * (pitch / spacing - bin).powi(3))
}

fn tone(wave: &mut [f32], recipe: &MelConfig, random: &mut Random) {
    let rate = recipe.rate as f32;
    let pitches = PITCHES[random.below(2)];
    let pitch = between(pitches, random);
    let level = between([0.01, 0.7], random);
    let noise = between([1e-6, 1e-2], random);
    let (pitch, octaves_a_second) = match random.below(3) {
        0 => (pitch, random.within(2.0)),
        1 => (pitch, 0.0),
        _ => (toward_a_bin(pitch, recipe), 0.0),
    };
    // Half are pure, and in the others each partial is so much weaker than the one below.
    let falloff = 0.3 + 0.5 * random.unit();
    let overtones = random.below(2) * (1 + random.below(MOST_OVERTONES));
    let mut phase = random.unit();
    for (time, sample) in wave.iter_mut().enumerate() {
        let step = pitch * (octaves_a_second * time as f32 / rate).exp2() / rate;
        phase = (phase + step).fract();
        let heard = (1..=overtones + 1).take_while(|&partial| partial as f32 * step < 0.45);
        let sum: f32 =
            heard.map(|partial| falloff.powi(partial as i32 - 1) * (TAU * phase * partial as f32).sin()).sum();
        *sample = level * (sum / (1.0 + overtones.min(2) as f32) + noise * random.within(1.0));
    }
}

/// Band-limited pulses through formants. Half hold their pitch, and the others glide with a vibrato.
fn vowel(wave: &mut [f32], rate: f32, random: &mut Random) {
    let pitch = between(VOWEL_PITCHES[random.below(3)], random);
    let moves = random.below(2) as f32;
    let [glide, depth] = [random.within(0.5), 0.05 * random.unit()].map(|octaves| moves * octaves);
    let vibrato = TAU * between([4.0, 7.0], random);
    let seconds = wave.len() as f32 / rate;
    let harmonics = f64::from(0.49 * rate / (pitch * (glide.abs() * seconds / 2.0 + depth).exp2())).floor().max(1.0);
    let mut turn = f64::from(random.unit());
    // An eighth more at the start lets the filters settle.
    let mut sound: Vec<f32> = Vec::with_capacity(wave.len() * 9 / 8);
    for at in -(wave.len() as isize / 8)..wave.len() as isize {
        let time = at as f32 / rate - seconds / 2.0;
        turn = (turn + f64::from(pitch * (glide * time + depth * (vibrato * time).sin()).exp2() / rate)).fract();
        let half = PI * turn.max(1e-9);
        sound.push((((2.0 * harmonics + 1.0) * half).sin() / half.sin() - 1.0) as f32);
    }
    // The glottis's slope. A little of it passes the formants by, above which they would leave nothing.
    let tilt = (-TAU * between([100.0, 1000.0], random) / rate).exp();
    resonate(&mut sound, [tilt, 0.0]);
    let mut treble = sound.clone();
    for formant in &FORMANTS[..3 + random.below(2)] {
        let radius = (-TAU / 2.0 * between([60.0, 200.0], random) / rate).exp();
        resonate(&mut sound, [2.0 * radius * (TAU * between(*formant, random) / rate).cos(), -radius * radius]);
    }
    let settled = sound.len() - wave.len();
    scale_to(&mut sound[settled..], 1.0);
    scale_to(&mut treble[settled..], between([1e-3, 0.1], random));
    let level = between([0.01, 0.2], random);
    let noise = between([3e-4, 3e-2], random);
    for (sample, (voice, treble)) in wave.iter_mut().zip(sound.iter().zip(&treble).skip(settled)) {
        *sample = level * (voice + treble + noise * random.within(1.0));
    }
}

/// Adds these multiples of the last two results to each sample, with a gain of 1 at 0 Hz.
fn resonate(sound: &mut [f32], feedback: [f32; 2]) {
    let [first, second] = feedback.map(f64::from);
    let mut past = [0.0; 2];
    for sample in sound {
        past = [(1.0 - first - second) * f64::from(*sample) + first * past[0] + second * past[1], past[0]];
        *sample = past[0] as f32;
    }
}

/// With a slope, broad swells, and in half of the draws the ripple that a single frame of noise has.
fn steady_noise(wave: &mut [f32], rate: f32, random: &mut Random) {
    const KNOTS: usize = 400;
    let size = wave.len().next_power_of_two();
    let slope = -6.0 + 7.5 * random.unit();
    let swells = [1.0, 2.0, 3.0, 4.0].map(|count| [count / 2.0, 3.0 * random.unit(), random.within(TAU)]);
    let ripple = random.below(2) as f32 * 4.0 * random.unit();
    let mut gain = |knot: usize| {
        let octaves = (1.0 + knot as f32 / KNOTS as f32 * rate / 2.0 / 100.0).log2();
        let swell: f32 = swells.iter().map(|[speed, height, phase]| height * (speed * octaves + phase).cos()).sum();
        10_f32.powf((slope * octaves + swell + random.within(ripple)) / 20.0)
    };
    let gains: Vec<f32> = (0..=KNOTS).map(&mut gain).collect();
    // Evenly drawn parts add up to Gaussian samples.
    let bin = |bin: usize| Complex::new(random.within(1.0), random.within(1.0)) * gains[bin * KNOTS / (size / 2)];
    let mut spectrum: Vec<Complex<f32>> = (0..=size / 2).map(bin).collect();
    spectrum[0].im = 0.0;
    spectrum[size / 2].im = 0.0;
    let mut noise = vec![0.0; size];
    RealFftPlanner::new().plan_fft_inverse(size).process(&mut spectrum, &mut noise).expect("the sizes fit");
    wave.copy_from_slice(&noise[..wave.len()]);
    scale_to(wave, between([3e-4, 0.05], random));
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::features::Item;

    const LENGTH: usize = 2048;

    fn waves(keys: Range<u32>, train: &TrainConfig) -> Vec<f32> {
        let items = vec![Item { slot: 0, frames: 2 }; keys.len()];
        let wave = vec![0.0; LENGTH * keys.len()];
        let mel = MelSource::Audio { samples: wave.clone(), starts: Vec::new(), floors: Vec::new() };
        let mut batch = Batch { items, keys: keys.collect(), wave, mel, recipe: 0 };
        add_synthetic_items(&mut batch, train, &MelConfig::default());
        assert!(matches!(batch.mel, MelSource::Audio { samples, .. } if samples == batch.wave));
        batch.wave
    }

    #[test]
    fn the_shares_of_items_become_synthetic_each_by_its_own_key() {
        let train = TrainConfig { tones: 0.1, vowels: 0.1, pauses: 0.05, ..TrainConfig::default() };
        let all = waves(0..400, &train);
        let peaks = all.chunks(LENGTH).map(|wave| wave.iter().fold(0.0, |peak, sample| sample.abs().max(peak)));
        let peaks: Vec<f32> = peaks.filter(|&peak| peak > 0.0).collect();
        assert!(peaks.len().abs_diff(100) < 25 && peaks.iter().all(|peak| (5e-4..2.0).contains(peak)), "{peaks:?}");
        assert!(waves(350..400, &train) == all[350 * LENGTH..]);
    }

    #[test]
    fn vowels_repeat_themselves() {
        let likeness = |wave: &[f32]| {
            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
            let first = &wave[..800];
            let at = |lag: usize| {
                dot(first, &wave[lag..]) / (dot(first, first) * dot(&wave[lag..][..800], &wave[lag..])).sqrt()
            };
            (200..420).map(at).fold(0.0, f32::max)
        };
        let vowels = waves(0..20, &TrainConfig { vowels: 1.0, ..TrainConfig::default() });
        let likenesses: Vec<f32> = vowels.chunks(LENGTH).map(likeness).collect();
        assert!(likenesses.iter().filter(|&&own| own > 0.9).count() >= 15, "{likenesses:?}");
    }

    #[test]
    fn only_pauses_are_held_at_their_mean_frame() {
        let train = TrainConfig { tones: 0.3, pauses: 0.3, ..TrainConfig::default() };
        let keys = Vec::from_iter(0..40);
        let mut columns = [1.0, 10.0, 3.0, 20.0].repeat(keys.len());
        hold_pauses(&mut columns, &keys, &train, 2);
        for (own, key) in columns.chunks(4).zip(keys) {
            let is_pause = sound_of(key, &train).is_some_and(|(sound, _)| sound == Sound::Pause);
            assert_eq!(own, if is_pause { [2.0, 15.0, 2.0, 15.0] } else { [1.0, 10.0, 3.0, 20.0] });
        }
        assert!(columns.contains(&15.0));
    }
}
