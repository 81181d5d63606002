//! Subframes side by side. Each sample is predicted from those before it, so only separate subframes can share a vector.

use crate::kernels::cpu::simd::dispatch;

/// Also the most channels that a frame can have.
pub const LANES: usize = 8;
pub const LONGEST_PREDICTOR: usize = 32;

pub type Row = [i32; LANES];

#[derive(Clone, Copy, Default)]
pub struct Predictor {
    /// The first is for the latest sample.
    pub weights: [i32; LONGEST_PREDICTOR],
    /// So many samples at the start are not predicted.
    pub order: usize,
    pub shift: u32,
}

#[derive(Default)]
pub struct Lanes {
    pub predictors: [Predictor; LANES],
    /// Zeros for the longest predictor to start on, and then a row for each sample.
    rows: Vec<Row>,
}

impl Lanes {
    /// The first `count`. They hold what the prediction misses, with the sign in the lowest bit, until they are restored.
    pub fn rows(&mut self, count: usize) -> &mut [Row] {
        self.rows.resize(self.rows.len().max(LONGEST_PREDICTOR + count), [0; LANES]);
        &mut self.rows[LONGEST_PREDICTOR..][..count]
    }

    /// Turns the first `count` rows into samples.
    pub fn restore(&mut self, count: usize) {
        let order = self.predictors.iter().map(|predictor| predictor.order).max().unwrap_or(0);
        dispatch!(Isa::best(), |_simd| match order {
            0..=8 => self.restore_with::<8>(count),
            9..=12 => self.restore_with::<12>(count),
            _ => self.restore_with::<LONGEST_PREDICTOR>(count),
        });
    }

    #[inline(always)]
    fn restore_with<const TAPS: usize>(&mut self, count: usize) {
        let weights: [Row; TAPS] = std::array::from_fn(|tap| self.predictors.map(|own| own.weights[TAPS - 1 - tap]));
        let (orders, shifts) = (self.predictors.map(|own| own.order), self.predictors.map(|own| own.shift));
        for time in 0..count {
            let (earlier, rest) = self.rows[LONGEST_PREDICTOR + time - TAPS..].split_at_mut(TAPS);
            let mut sums = [0; LANES];
            for (samples, weights) in earlier.iter().zip(&weights) {
                for lane in 0..LANES {
                    sums[lane] += i64::from(samples[lane]) * i64::from(weights[lane]);
                }
            }
            let mut row = rest[0];
            for lane in 0..LANES {
                let residual = (row[lane] as u32 >> 1) as i32 ^ -(row[lane] & 1);
                let predicted = (sums[lane] >> shifts[lane]) as i32 & -i32::from(time >= orders[lane]);
                row[lane] = residual.wrapping_add(predicted);
            }
            rest[0] = row;
        }
    }
}
