//! Frames at the recipe's floor, and frames of zeros (a batch's padding), are spoken as silence.
//!
//! No model can be trusted with that: few have heard digital silence, and to all of them zeros are a loud noise.

use std::borrow::Cow;
use std::ops::Range;

use super::MelConfig;

/// Of the floor's size: more than storing it as bf16 changes.
pub const ROUNDING: f32 = 0.005;
/// Far beyond any recipe, and too little to overflow a model.
const LARGEST_VALUE: f32 = 1e4;

pub struct Silence {
    floor: Vec<f32>,
    hop: usize,
}

pub struct SilentFrame {
    pub frame: usize,
    /// 1 if the frame on that side sounds, and else 0.
    pub before: f32,
    pub after: f32,
}

impl Silence {
    pub fn new(recipe: &MelConfig) -> Self {
        Self { floor: (0..recipe.mels).map(|band| recipe.floor_value(band)).collect(), hop: recipe.hop }
    }

    pub fn is_silent(&self, frame: &[f32]) -> bool {
        let at_floor = |(value, floor): (&f32, &f32)| (value - floor).abs() <= ROUNDING * floor.abs();
        is_padding(frame) || frame.iter().zip(&self.floor).all(at_floor)
    }

    /// What a model should hear in place of `mel`: the floor for padding, and no wild values.
    pub fn tamed<'a>(&self, mel: &'a [f32]) -> Cow<'a, [f32]> {
        let frames = || mel.chunks(self.floor.len());
        if !frames().any(|frame| {
            is_padding(frame) || frame.iter().fold(false, |any, value| any | (value.abs() > LARGEST_VALUE))
        }) {
            return mel.into();
        }
        let values = frames().flat_map(|frame| if is_padding(frame) { &self.floor } else { frame });
        values.map(|value| value.clamp(-LARGEST_VALUE, LARGEST_VALUE)).collect()
    }

    /// The silent ones of these `frames` of `mel`.
    pub fn among(&self, mel: &[f32], frames: Range<usize>) -> impl Iterator<Item = SilentFrame> {
        let mels = self.floor.len();
        let sounds =
            move |frame: usize| mel.get(frame * mels..(frame + 1) * mels).is_some_and(|own| !self.is_silent(own));
        let silent = move |frame: usize| SilentFrame {
            frame,
            before: (frame > 0 && sounds(frame - 1)).into(),
            after: sounds(frame + 1).into(),
        };
        frames.filter(move |&frame| !sounds(frame)).map(silent)
    }

    /// Mutes `samples`, which begin at sample `start` of `mel`. A silent frame beside a sounding one fades, so that
    /// nothing clicks. `mel` includes the frames on either side of the samples, where the clip has them.
    pub fn mute(&self, mel: &[f32], start: usize, samples: &mut [f32]) {
        let hop = self.hop;
        let end = start + samples.len();
        for SilentFrame { frame, before, after } in self.among(mel, start / hop..end.div_ceil(hop)) {
            for time in (frame * hop).max(start)..((frame + 1) * hop).min(end) {
                let [out, into] = fade(time % hop, hop);
                samples[time - start] *= out * before + into * after;
            }
        }
    }
}

/// What is left of a silent frame's sample if the frame before it sounds, and if the one after it does.
pub fn fade(time: usize, hop: usize) -> [f32; 2] {
    let position = 2.0 * (time as f32 + 0.5) / hop as f32 - 1.0;
    [position.min(0.0).powi(2), position.max(0.0).powi(2)]
}

fn is_padding(frame: &[f32]) -> bool {
    frame.iter().all(|&value| value == 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mel::{RECIPES, log_mel};

    #[test]
    fn digital_silence_is_known_in_every_recipe_and_in_half_precision() {
        for recipe in RECIPES.into_iter().filter_map(MelConfig::named) {
            let silence = Silence::new(&recipe);
            let mut frame = log_mel(&[0.0; 4096], &recipe)[..recipe.mels].to_vec();
            frame.iter_mut().for_each(|value| *value = f32::from_bits((value.to_bits() + 0x8000) & 0xffff_0000));
            assert!(silence.is_silent(&frame), "{}", recipe.recipe);
            frame[3] += 0.2;
            assert!(!silence.is_silent(&frame), "{}", recipe.recipe);
        }
    }

    #[test]
    fn only_silent_frames_change_and_they_fade_however_the_samples_are_cut() {
        let recipe = MelConfig { mels: 1, hop: 100, ..MelConfig::default() };
        let silence = Silence::new(&recipe);
        let floor = recipe.floor_value(0);
        let mel = [floor, -3.0, 0.0, floor, 0.0, -2.0];
        assert_eq!(*silence.tamed(&mel), [floor, -3.0, floor, floor, floor, -2.0]);
        let mut whole = [1.0; 600];
        let mut pieces = [1.0; 600];
        silence.mute(&mel, 0, &mut whole);
        pieces.chunks_mut(37).enumerate().for_each(|(index, piece)| silence.mute(&mel, 37 * index, piece));
        assert_eq!(whole, pieces);
        assert!([100..200, 500..600].into_iter().flatten().all(|time| whole[time] == 1.0));
        assert!([0..50, 250..450].into_iter().flatten().all(|time| whole[time] == 0.0));
        assert!(whole.windows(2).all(|pair| (pair[1] - pair[0]).abs() < 0.05));
    }
}
