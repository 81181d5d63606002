//! Whether a copy is in step with its recording, and how late. A vocoder keeps no phase, so this goes by the spectra.

use std::array;
use std::ops::Range;

use super::analysis;
use crate::config::MelConfig;
use crate::features::log_mel;

/// Either way. It allows for a pause that was trimmed or added.
const LONGEST_DELAY_SECONDS: f64 = 2.0;
/// Few and low, so that neither harmonics nor a copy's rate matter.
const BANDS: usize = 32;
const HIGHEST_HZ: f64 = 4000.0;
/// 50 dB. Whatever is fainter counts as silence.
const RANGE_NATS: f32 = 5.75;
/// A copy may miss by this share of how much the recording varies. Another utterance misses by more than all of it.
const LARGEST_MISFIT: f32 = 0.8;
/// A steady sound varies by little, and a copy may always miss by this much. Two stretches of one noise miss by 0.4.
const SLIGHT_NATS: f32 = 0.5;
/// A copy drifts if another delay leaves half of it with only this share of a misfit that was over so much.
const DRIFT: f32 = 0.7;
const DRIFT_NATS: f32 = 0.35;
/// A delay counts if it leaves only this share of the misfit.
const WORTHWHILE: f32 = 0.97;
/// Vocoders drop a frame or two at the ends. Beyond those, a copy may lack this share of the recording's energy.
const DROPPED_HOPS: usize = 4;
const MOST_LOST: f32 = 0.01;

type Frame = [f32; BANDS];

/// `length` samples from `start` on, with silence beyond the ends.
pub fn excerpt(samples: &[f32], start: isize, length: usize) -> Vec<f32> {
    let mut excerpt = vec![0.0; length];
    let covered = covered(length, start, samples.len());
    let source = &samples[(start.max(0) as usize).min(samples.len())..][..covered.len()];
    excerpt[covered].copy_from_slice(source);
    excerpt
}

/// The part of such an excerpt that lies within the `available` samples.
pub fn covered(length: usize, start: isize, available: usize) -> Range<usize> {
    let place = |sample: usize| (sample as isize - start).clamp(0, length as isize) as usize;
    place(0)..place(available)
}

fn frames(samples: &[f32], config: &MelConfig) -> Vec<Frame> {
    let mel = log_mel(samples, config);
    let floor = mel.iter().copied().fold(f32::MIN, f32::max) - RANGE_NATS;
    mel.as_chunks().0.iter().map(|frame: &Frame| frame.map(|value| value.max(floor))).collect()
}

/// The deviation of the differences within each band, which no gain or filter changes.
fn misfit(recording: &[Frame], copy: &[Frame]) -> f32 {
    let mut sums = [0.0; BANDS];
    let mut squares = [0.0; BANDS];
    for (own, other) in recording.iter().zip(copy) {
        for band in 0..BANDS {
            let difference = own[band] - other[band];
            sums[band] += difference;
            squares[band] += difference * difference;
        }
    }
    let count = recording.len().max(1) as f32;
    let variances: Frame = array::from_fn(|band| squares[band] / count - (sums[band] / count).powi(2));
    (variances.iter().sum::<f32>().max(0.0) / BANDS as f32).sqrt()
}

#[derive(Clone, Copy)]
struct Fit {
    delay: isize,
    misfit: f32,
}

/// Of equals, the least delay.
fn best(fits: impl IntoIterator<Item = Fit>) -> Fit {
    let order = |a: &Fit, b: &Fit| a.misfit.total_cmp(&b.misfit).then(a.delay.abs().cmp(&b.delay.abs()));
    fits.into_iter().min_by(order).expect("there is always a delay to try")
}

/// By how many samples `copy` is late, where `recording` would lie from `start` on in it. `None` if it says something
/// else, at another pace, or only some of it.
pub fn delay(recording: &[f32], copy: &[f32], start: usize, rate: u32) -> Option<isize> {
    let config = &analysis(rate, BANDS, HIGHEST_HZ);
    let hop = config.hop;
    let reach = config.frames_in(LONGEST_DELAY_SECONDS);
    let own = frames(recording, config);
    let copy_frames = |delay: isize, length| frames(&excerpt(copy, start as isize + delay, length), config);

    let around = copy_frames(-((reach * hop) as isize), recording.len() + 2 * reach * hop);
    let total = energy(recording);
    let holds_the_sound = |delay: isize| {
        let covered = covered(recording.len(), start as isize + delay, copy.len());
        let before = &recording[..covered.start.saturating_sub(DROPPED_HOPS * hop)];
        let after = &recording[(covered.end + DROPPED_HOPS * hop).min(recording.len())..];
        !covered.is_empty() && energy(before) + energy(after) <= MOST_LOST * total
    };
    let delay_at = |shift: usize| (shift as isize - reach as isize) * hop as isize;
    // A steady noise is more like the silence beyond its copy than like the copy.
    let shifts: Vec<usize> = (0..=2 * reach).filter(|&shift| holds_the_sound(delay_at(shift))).collect();
    if shifts.is_empty() {
        return None;
    }
    let search = |range: Range<usize>| {
        let misfit_at = |shift: usize| misfit(&own[range.clone()], &around[range.start + shift..]);
        best(shifts.iter().map(|&shift| Fit { delay: delay_at(shift), misfit: misfit_at(shift) }))
    };

    let in_samples = |delay| Fit { delay, misfit: misfit(&own, &copy_frames(delay, recording.len())) };
    let mut fit = in_samples(search(0..own.len()).delay);
    for step in (0..hop.ilog2()).rev().map(|power| 1 << power) {
        fit = best([fit, in_samples(fit.delay - step), in_samples(fit.delay + step)]);
    }
    let undelayed = in_samples(0);
    if fit.misfit >= WORTHWHILE * undelayed.misfit {
        fit = undelayed;
    }

    let variation = misfit(&own, &vec![[0.0; BANDS]; own.len()]);
    let is_alike = fit.misfit <= SLIGHT_NATS.max(LARGEST_MISFIT * variation);
    let aligned = copy_frames(fit.delay, recording.len());
    let drifts = [0..own.len() / 2, own.len() / 2..own.len()].into_iter().any(|half| {
        let misfit = misfit(&own[half.clone()], &aligned[half.clone()]);
        misfit > DRIFT_NATS && search(half).misfit < DRIFT * misfit
    });
    (is_alike && !drifts && holds_the_sound(fit.delay)).then_some(fit.delay)
}

fn energy(samples: &[f32]) -> f32 {
    samples.iter().map(|sample| sample * sample).sum()
}

#[cfg(test)]
mod tests {
    use melwave_kernels::random::Random;

    use super::*;
    use crate::audio::resample;
    use crate::eval::demo_speech;

    const RATE: u32 = 22_050;

    #[test]
    fn any_delay_is_found_at_any_level_and_length() {
        let speech = excerpt(&demo_speech("02"), -8_000, 38_000);
        let mut random = Random::new("delays", &[]);
        for late in
            [0, 1, -128].into_iter().chain((0..5).map(|_| random.below(30_000) as isize - 7_000).collect::<Vec<_>>())
        {
            let gain = 10f32.powf(random.within(1.0));
            let length = (speech.len() as isize + late) as usize - 300 + random.below(9_000);
            let copy: Vec<f32> = excerpt(&speech, -late, length).iter().map(|sample| gain * sample).collect();
            let found = delay(&speech, &copy, 0, RATE).unwrap();
            assert!(found.abs_diff(late) <= 2, "{found} for {late}");
        }
    }

    #[test]
    fn a_part_is_looked_for_where_it_should_be() {
        let speech = demo_speech("02");
        let copy = [vec![0.0; 100_700], speech.clone()].concat();
        assert_eq!(delay(&speech[..30_000], &copy, 100_000, RATE), Some(700));
    }

    #[test]
    fn other_words_another_pace_or_half_of_the_speech_are_not_in_step() {
        let speech = demo_speech("02");
        let slower = resample(&speech, 100, 103);
        for copy in [&demo_speech("03")[..], &slower, &speech[..speech.len() * 3 / 4], &[0.0; 9], &[]] {
            assert_eq!(delay(&speech, copy, 0, RATE), None, "{} samples", copy.len());
        }
    }

    #[test]
    fn steady_sounds_and_silence_are_in_step() {
        let mut random = Random::new("steady", &[]);
        let [noise, other] = [(); 2].map(|()| Vec::from_iter((0..20_000).map(|_| random.within(0.2))));
        assert!(delay(&noise, &other, 0, RATE).is_some());
        assert_eq!(delay(&[0.0; 300], &[0.0; 256], 0, RATE), Some(0));
    }
}
