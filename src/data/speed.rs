//! Playing a clip faster or slower, which moves its pitch and formants too.

use std::f64::consts::PI;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::Result;

use melwave_kernels::simd::{Simd, Vector, dispatch};

const PHASES: usize = 256;
const TAPS: usize = 32;

type Filters = Vec<[f32; TAPS]>;

/// A windowed sinc for each place between two samples, which ends at `PHASES / step` times the recording's Nyquist
/// frequency and is flat up to 80% of that. What a higher speed takes past the Nyquist frequency folds back, which does
/// no harm, as the mel is computed from the result.
fn filters(step: usize) -> &'static Filters {
    static BY_STEP: [OnceLock<Filters>; PHASES + 1] = [const { OnceLock::new() }; PHASES + 1];
    let cutoff = PHASES as f64 / step as f64;
    let weight = |distance: f64| {
        let angle = PI * distance;
        let turn = 2.0 * PI * distance / TAPS as f64;
        let blackman = 0.42 + 0.5 * turn.cos() + 0.08 * (2.0 * turn).cos();
        (if distance == 0.0 { cutoff } else { blackman * (cutoff * angle).sin() / angle }) as f32
    };
    let centre = |phase: usize| (TAPS / 2 - 1) as f64 + phase as f64 / PHASES as f64;
    let filter = |phase| std::array::from_fn(|tap| weight(tap as f64 - centre(phase)));
    BY_STEP[step].get_or_init(|| (0..PHASES).map(filter).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speed {
    /// How far each sample moves on in the recording, in 256ths of a sample.
    step: usize,
    fills_top: bool,
}

impl Speed {
    pub const NORMAL: Self = Self { step: PHASES, fills_top: false };

    pub fn nearest(factor: f32) -> Self {
        Self { step: (factor * PHASES as f32).round() as usize, fills_top: false }
    }

    /// Slowing a clip empties the top of its spectrum, from which a model would learn to leave deep voices dull. This
    /// speed fills it with the mirror image of what lies below.
    pub fn filling_top(self) -> Self {
        Self { fills_top: self.step < PHASES, ..self }
    }

    /// The whole samples or frames, counted at this speed, that lie within those of the recording.
    pub fn apply_to(self, range: &Range<usize>) -> Range<usize> {
        (range.start * PHASES).div_ceil(self.step)..range.end * PHASES / self.step
    }

    /// Fills `out` from position `start`, counted at this speed. `read` does so at the recording's own.
    pub fn read(self, read: impl Fn(isize, &mut [f32]) -> Result<()>, start: isize, out: &mut [f32]) -> Result<()> {
        if self == Self::NORMAL {
            return read(start, out);
        }
        let position = start * self.step as isize;
        let whole = position.div_euclid(PHASES as isize);
        let phase = position.rem_euclid(PHASES as isize) as usize;
        let mut source = vec![0.0; (phase + out.len() * self.step) / PHASES + TAPS];
        read(whole - (TAPS / 2 - 1) as isize, &mut source)?;
        dispatch!(Isa::best(), |simd| self.interpolate(simd, &source, phase, out));
        Ok(())
    }

    #[inline(always)]
    fn interpolate<S: Simd>(self, simd: S, source: &[f32], mut position: usize, out: &mut [f32]) {
        let filters = &filters(if self.fills_top { self.step } else { PHASES })[..PHASES];
        for sample in out {
            let near = &source[position / PHASES..][..TAPS];
            let filter = &filters[position % PHASES];
            let mut sum = simd.load(near) * simd.load(filter);
            for part in 1..TAPS / S::LANES {
                sum = simd.load(&near[part * S::LANES..]).mul_add(simd.load(&filter[part * S::LANES..]), sum);
            }
            (*sample, position) = (sum.sum_lanes(), position + self.step);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tone_changes_its_pitch_and_nothing_else() {
        for (factor, radians) in [(0.75, 0.3), (1.0, 1.0), (1.1, 2.4), (0.93, 2.5)] {
            let tone: Vec<f32> = (0..3000).map(|time| (radians * f64::from(time)).cos() as f32).collect();
            let speed = Speed::nearest(factor);
            let mut out = [0.0; 2000];
            let read = |start, out: &mut [f32]| {
                crate::features::copy_reflected(&tone, start, out);
                Ok(())
            };
            speed.read(read, -77, &mut out).unwrap();
            for (time, sample) in (-77..).zip(out) {
                let expected = (radians * f64::from(time) * speed.step as f64 / 256.0).cos();
                assert!((f64::from(sample) - expected).abs() < 1e-3, "{factor} at {time}");
            }
        }
    }

    #[test]
    fn the_top_is_filled_with_a_mirror_image_and_the_rest_is_unchanged() {
        let speed = Speed::nearest(0.75).filling_top();
        for (radians, image) in [(0.4, 0.0), (2.8, 1.0)] {
            let read = |start: isize, out: &mut [f32]| {
                (start..).zip(out).for_each(|(time, sample)| *sample = (radians * time as f64).cos() as f32);
                Ok(())
            };
            let mut out = [0.0; 500];
            speed.read(read, 0, &mut out).unwrap();
            for (time, sample) in (0..).map(|time| 0.75 * f64::from(time)).zip(out) {
                let expected = (radians * time).cos() + image * ((2.0 * PI - radians) * time).cos();
                assert!((f64::from(sample) - expected).abs() < 2e-3, "{radians} at {time}");
            }
        }
    }
}
