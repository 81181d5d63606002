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
    let period = (2 * (samples.len() - 1)).max(1);
    for index in (0..before).chain(before + inside..out.len()) {
        let phase = (start + index as isize).rem_euclid(period as isize) as usize;
        out[index] = samples[phase.min(period - phase)];
    }
}

/// Under `pad_mode = "zeros"`, silences what [`copy_reflected`] put beyond the ends of a clip of `length` samples.
pub fn silence_padding(config: &MelConfig, start: isize, length: usize, out: &mut [f32]) {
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
