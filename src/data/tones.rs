//! Synthetic tones and glides among the training items. Speech has few held notes, and none as low as 60 Hz.

use std::f32::consts::TAU;

use crate::config::MelConfig;
use crate::features::{Batch, MelSource};
use melwave_kernels::random::Random;

/// Of the first sample, in hertz. Half of the tones are low, where a semitone is a small part of a bin.
const PITCHES: [[f32; 2]; 2] = [[50.0, 140.0], [50.0, 1400.0]];
const MOST_OVERTONES: usize = 12;

/// Replaces `share` of the items, which are equally long and have the mels of their own wave. What becomes of an item
/// depends on its key alone.
pub fn add_tones(batch: &mut Batch, share: f64, recipe: &MelConfig) {
    let MelSource::Audio { samples, .. } = &mut batch.mel else { return };
    let length = batch.wave.len() / batch.keys.len().max(1);
    for (item, &key) in batch.keys.iter().enumerate() {
        let mut random = Random::new("tone", &[key.into()]);
        if f64::from(random.unit()) < share {
            let wave = &mut batch.wave[item * length..][..length];
            tone(wave, recipe, &mut random);
            samples[item * length..][..length].copy_from_slice(wave);
        }
    }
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
    let mut between = |[low, high]: [f32; 2]| low * (high / low).powf(random.unit());
    let pitch = between(pitches);
    let level = between([0.01, 0.7]);
    let noise = between([1e-6, 1e-2]);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::features::Item;

    #[test]
    fn the_share_of_items_becomes_tones_each_by_its_own_key() {
        let waves = |keys: std::ops::Range<u32>| {
            let items = vec![Item { slot: 0, frames: 2 }; keys.len()];
            let wave = vec![0.0; 512 * keys.len()];
            let mel = MelSource::Audio { samples: wave.clone(), starts: Vec::new(), floors: Vec::new() };
            let mut batch = Batch { items, keys: keys.collect(), wave, mel, recipe: 0 };
            add_tones(&mut batch, 0.25, &MelConfig::named("tacotron2").unwrap());
            assert!(matches!(batch.mel, MelSource::Audio { samples, .. } if samples == batch.wave));
            batch.wave
        };
        let all = waves(0..400);
        let peaks = all.chunks(512).map(|wave| wave.iter().fold(0.0, |peak, sample| sample.abs().max(peak)));
        let peaks: Vec<f32> = peaks.filter(|&peak| peak > 0.0).collect();
        assert!(peaks.len().abs_diff(100) < 25 && peaks.iter().all(|peak| (1e-3..1.0).contains(peak)));
        assert!(waves(350..400) == all[350 * 512..]);
    }
}
