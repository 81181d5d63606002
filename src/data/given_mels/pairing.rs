//! Whether a given mel is that of its own clip, frame for frame. It is cheap enough to ask of every clip.

use crate::config::MelConfig;
use crate::mel_array::unpadded_frames;
use crate::wording::counted;

/// Judged in blocks of at least this many frames, so that a mel which falls behind halfway is noticed.
const BLOCK: usize = 128;
const FEWEST_FRAMES: usize = 16;
const LONGEST_LAG: isize = 8;
const RELATED: f32 = 0.7;
/// In natural logarithms of magnitudes. Where little happens, as in a pause, a faint noise hides the correlation.
const FAR: f32 = 1.2;
/// The share of the misfit that may be left at a lag, for the lag to count.
const BETTER: f32 = 0.85;

/// The lowest so many `bands` as natural logarithms of magnitudes, less each band's mean, and the mean of all.
fn centred(mel: &[f32], recipe: &MelConfig, bands: usize) -> (Vec<f32>, f32) {
    let lines: Vec<(f32, f32)> = (0..bands).map(|band| recipe.nats_line(band)).collect();
    let values = mel.chunks(recipe.mels).flat_map(|column| column.iter().zip(&lines));
    let mut nats: Vec<f32> =
        values.map(|(value, (slope, intercept))| (slope * value + intercept) / recipe.power as f32).collect();
    let share = recipe.mels as f32 / mel.len() as f32;
    let mut means = vec![0.0; bands];
    for column in nats.chunks(bands) {
        means.iter_mut().zip(column).for_each(|(mean, value)| *mean += share * value);
    }
    nats.iter_mut().zip(means.iter().cycle()).for_each(|(value, mean)| *value -= mean);
    (nats, means.iter().sum::<f32>() / bands as f32)
}

/// The correlation, and the root of the mean squared difference, over as many values as both have.
fn agreement(left: &[f32], right: &[f32]) -> (f32, f32) {
    let [ll, lr, rr] =
        left.iter().zip(right).fold([1e-6; 3], |[ll, lr, rr], (l, r)| [ll + l * l, lr + l * r, rr + r * r]);
    (lr / (ll * rr).sqrt(), ((ll - 2.0 * lr + rr).max(0.0) / left.len().min(right.len()) as f32).sqrt())
}

/// What is wrong with `given`, if anything. Both are `[frames, mels]`, and `own` was computed from the clip.
pub fn compare(given: &[f32], own: &[f32], recipe: &MelConfig) -> Option<String> {
    // The upper bands may hold nothing but what a resampler left there.
    let mels = recipe.mels;
    let bands = (recipe.mels * 3).div_ceil(5);
    let frames = unpadded_frames(given, mels).unwrap_or(usize::MAX).min(given.len().min(own.len()) / mels);
    let blocks = (frames / BLOCK).max(1);
    let mut level = 0.0;
    for block in (0..blocks).filter(|_| frames >= FEWEST_FRAMES) {
        let first = block * frames / blocks;
        let end = (block + 1) * frames / blocks;
        let [(given, given_mean), (own, own_mean)] =
            [given, own].map(|mel| centred(&mel[first * mels..end * mels], recipe, bands));
        let correlation =
            |lag: isize| agreement(&given[lag.max(0) as usize * bands..], &own[(-lag).max(0) as usize * bands..]).0;
        let (aligned, distance) = agreement(&given, &own);
        let mut lag = 0;
        let mut best = aligned;
        for direction in [1, -1] {
            for next in (1..=LONGEST_LAG).map(|steps| (direction * steps, correlation(direction * steps))) {
                if next.1 <= best {
                    break;
                }
                (lag, best) = next;
            }
        }
        let seconds = (first * recipe.hop) as f64 / f64::from(recipe.rate);
        if lag != 0 && best > RELATED && 1.0 - best < BETTER * (1.0 - aligned) - 1e-3 {
            let (lag, side) = (counted(lag.unsigned_abs(), "frame"), if lag > 0 { "behind" } else { "ahead of" });
            return Some(format!("runs {lag} {side} its clip from {seconds:.1} s on"));
        }
        if aligned < RELATED && distance > FAR {
            return Some(format!("does not follow its clip from {seconds:.1} s on, and may be another clip's"));
        }
        level += (given_mean - own_mean) / blocks as f32;
    }
    let decibels = level * 20.0 * std::f32::consts::LOG10_E;
    (level.abs() > FAR).then(|| format!("is at another level than its clip, by {decibels:+.0} dB"))
}
