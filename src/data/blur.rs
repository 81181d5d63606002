//! Makes true mels look like those of a TTS model, so that a vocoder learns to restore what those lack.
//!
//! A good TTS model keeps the harmonics and loses the random texture of fricatives, pauses and top bands. A weak one
//! blurs everything. The vocoder is told neither the kind nor the strength.

use crate::config::MelConfig;
use crate::mel_array::{blurred_rows, transposed};
use melwave_kernels::random::Random;

/// The widest Gaussians' deviations, in bands and in frames: over everything, and over texture alone.
const EVERYTHING: [f32; 2] = [1.1, 1.6];
const TEXTURE: [f32; 2] = [1.6, 2.2];
/// Harmonics are resolved in this share of the bands.
const RESOLVED: f32 = 0.3;

pub struct Blur<'a> {
    pub recipe: &'a MelConfig,
    /// Of all items.
    pub share: f64,
}

impl Blur<'_> {
    /// Each of `items` is a count of `columns` and a key. What happens to one depends on its key alone.
    pub fn apply(&self, mut columns: &mut [f32], items: impl IntoIterator<Item = (usize, u32)>) {
        for (count, key) in items {
            let mel = columns.split_off_mut(..count * self.recipe.mels).unwrap_or_default();
            let mut random = Random::new("mel blur", &[key.into()]);
            if random.unit() < self.share as f32 {
                self.degrade(mel, &mut random);
            }
        }
    }

    fn degrade(&self, mel: &mut [f32], random: &mut Random) {
        let mels = self.recipe.mels;
        let kind = random.below(4);
        let mut widths = |widest: [f32; 2]| widest.map(|width| width * (0.3 + 0.7 * random.unit()));
        let [texture, everything] = [widths(TEXTURE), widths(EVERYTHING)];
        if kind < 2 {
            let smooth = gaussian(mel, mels, texture);
            let strength = 0.5 + 0.5 * random.unit();
            for (frame, smooth) in mel.chunks_mut(mels).zip(smooth.chunks(mels)) {
                let voicing = self.voicing(frame);
                for (band, (value, smooth)) in frame.iter_mut().zip(smooth).enumerate() {
                    let height = ((band as f32 / mels as f32 - RESOLVED) / (1.0 - RESOLVED)).max(0.0);
                    *value += strength * (1.0 - voicing * (1.0 - height)) * (smooth - *value);
                }
            }
        }
        if kind > 0 {
            mel.copy_from_slice(&gaussian(mel, mels, everything));
        }
    }

    /// From 0 to 1, by the contrast between neighbouring low bands, which harmonics raise far above that of noise.
    fn voicing(&self, frame: &[f32]) -> f32 {
        let low = (frame.len() as f32 * RESOLVED) as usize;
        let step =
            |band: usize| (self.recipe.nats(band, frame[band]) - self.recipe.nats(band - 2, frame[band - 2])).abs();
        let contrast = (2..low).map(step).sum::<f32>() / low.saturating_sub(2).max(1) as f32;
        ((contrast - 0.6) / 0.5).clamp(0.0, 1.0)
    }
}

/// Blurs `[frames, mels]` over bands and over frames. Beyond the edges they repeat.
fn gaussian(mel: &[f32], mels: usize, [in_bands, in_frames]: [f32; 2]) -> Vec<f32> {
    let over_rows = |values: &[f32], width: usize, deviation: f32| {
        let weight = |distance: isize| (-0.5 * (distance as f32 / deviation).powi(2)).exp();
        blurred_rows(values, width, (3.0 * deviation).ceil() as isize, weight)
    };
    let frames = mel.len() / mels;
    let by_band = over_rows(&transposed(mel, mels), frames, in_bands);
    over_rows(&transposed(&by_band, frames), mels, in_frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_spreads_by_the_deviations_and_keeps_its_sum() {
        let mut mel = [0.0; 15 * 11];
        mel[7 * 11 + 5] = 1.0;
        let blurred = gaussian(&mel, 11, [0.8, 1.5]);
        let moment = |of: fn(usize) -> f32| blurred.iter().enumerate().map(|(at, value)| of(at) * value).sum::<f32>();
        assert!((moment(|_| 1.0) - 1.0).abs() < 1e-5);
        assert!((moment(|at| ((at % 11) as f32 - 5.0).powi(2)) - 0.64).abs() < 0.01);
        assert!((moment(|at| ((at / 11) as f32 - 7.0).powi(2)) - 2.25).abs() < 0.03);
    }

    #[test]
    fn the_share_of_items_loses_texture_each_by_its_own_key() {
        let recipe = MelConfig::default();
        let mut random = Random::new("texture", &[]);
        let mel: Vec<f32> = (0..12 * 80).map(|_| random.within(0.5) - 5.0).collect();
        let blurred = |keys: std::ops::Range<u32>| {
            let mut columns = mel.repeat(keys.len());
            Blur { recipe: &recipe, share: 0.25 }.apply(&mut columns, keys.map(|key| (12, key)));
            columns
        };
        let all = blurred(0..400);
        let roughness = |mel: &[f32]| mel.iter().map(|value| (value + 5.0).abs()).sum::<f32>();
        let changed: Vec<_> = all.chunks(mel.len()).filter(|own| *own != mel).collect();
        assert!(changed.len().abs_diff(100) < 25 && changed.iter().all(|own| roughness(own) < roughness(&mel)));
        assert!(blurred(350..400) == all[350 * mel.len()..]);
    }
}
