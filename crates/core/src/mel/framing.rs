//! Cutting a clip into the frames of a short-time Fourier transform.

use std::f64::consts::TAU;

use super::{MelConfig, PadMode};

/// A Hann window of `win` samples, in the middle of `n_fft`.
pub fn window(config: &MelConfig) -> Vec<f32> {
    precise_window(config).into_iter().map(|weight| weight as f32).collect()
}

pub fn precise_window(config: &MelConfig) -> Vec<f64> {
    let mut window = vec![0.0; config.n_fft];
    let period = config.window_period();
    for (index, weight) in window[(config.n_fft - config.win) / 2..][..config.win].iter_mut().enumerate() {
        *weight = 0.5 - 0.5 * (TAU * index as f64 / period as f64).cos();
    }
    window
}

/// Fills `out` from position `start` of a clip that is mirrored at both ends, as often as it takes.
pub fn copy_reflected<T: Copy>(samples: &[T], start: isize, out: &mut [T]) {
    let before = (-start).clamp(0, out.len() as isize) as usize;
    let first = (start.max(0) as usize).min(samples.len());
    let inside = (samples.len() - first).min(out.len() - before);
    out[before..][..inside].copy_from_slice(&samples[first..][..inside]);
    for index in (0..before).chain(before + inside..out.len()) {
        let phase = mirror_phase(start + index as isize, samples.len());
        out[index] = samples[phase.min(2 * (samples.len() - 1) - phase)];
    }
}

/// The place of `position` in one round through a clip of `length` samples and back.
fn mirror_phase(position: isize, length: usize) -> usize {
    position.rem_euclid((2 * (length as isize - 1)).max(1)) as usize
}

/// Applies `preemphasis` to samples that have silence before them.
pub fn emphasise(config: &MelConfig, samples: &mut [f32]) {
    emphasise_mirrored(config.preemphasis, 0, samples.len(), samples);
}

/// Makes what [`copy_reflected`] took from a clip of `length` samples that of the pre-emphasised clip.
fn emphasise_mirrored(preemphasis: f64, start: isize, length: usize, out: &mut [f32]) {
    let Some(&first) = out.first().filter(|_| preemphasis != 0.0) else { return };
    // Beyond the ends of `out` a sample is taken to repeat, where a window is at or next to its zero.
    let mut left = first;
    for index in 0..out.len() {
        let sample = out[index];
        let earlier = match mirror_phase(start + index as isize, length) {
            0 => 0.0,
            phase if phase < length => left,
            _ => out.get(index + 1).copied().unwrap_or(sample),
        };
        out[index] = (f64::from(sample) - preemphasis * f64::from(earlier)) as f32;
        left = sample;
    }
}

/// Readies for the STFT what [`copy_reflected`] took from a clip of `length` samples: the clip gets its pre-emphasis,
/// and beyond its ends lies the mirror image of that, or under `pad_mode = "zeros"` silence.
pub fn emphasise_and_pad(config: &MelConfig, start: isize, length: usize, out: &mut [f32]) {
    emphasise_mirrored(config.preemphasis, start, length, out);
    if config.pad_mode == PadMode::Zeros {
        let [first, end] =
            [0, length as isize].map(|position| (position - start).clamp(0, out.len() as isize) as usize);
        out[..first].fill(0.0);
        out[end..].fill(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pre_emphasis_comes_before_the_padding() {
        let config = MelConfig { preemphasis: 0.5, ..MelConfig::default() };
        let clip = [2.0, 8.0, 4.0, 16.0];
        let mut emphasised = clip;
        emphasise(&config, &mut emphasised);
        assert_eq!(emphasised, [2.0, 7.0, 0.0, 14.0]);
        for start in -9..9 {
            let [mut got, mut expected] = [[0.0; 12]; 2];
            copy_reflected(&clip, start, &mut got);
            emphasise_and_pad(&config, start, clip.len(), &mut got);
            copy_reflected(&emphasised, start, &mut expected);
            assert_eq!(got[1..11], expected[1..11], "{start}");
        }
    }

    #[test]
    fn short_clips_are_reflected_repeatedly() {
        let from = |samples: &[u8], start| {
            let mut out = [0; 9];
            copy_reflected(samples, start, &mut out);
            out
        };
        assert_eq!(from(&[1, 2, 3], -5), [2, 1, 2, 3, 2, 1, 2, 3, 2]);
        assert_eq!(from(&[1, 2, 3], 4), [1, 2, 3, 2, 1, 2, 3, 2, 1]);
        assert_eq!(from(&[1, 2, 3], -20), [1, 2, 3, 2, 1, 2, 3, 2, 1]);
        assert_eq!(from(&[7], -2), [7; 9]);
    }
}
