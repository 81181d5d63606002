//! Subframes side by side. Each sample is predicted from those before it, so only separate subframes can share a vector.

use melwave_kernels::simd::dispatch;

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

    /// Turns the first `count` rows into samples of at most `depth` bits.
    pub fn restore(&mut self, count: usize, depth: u32) {
        let order = self.predictors.iter().map(|predictor| predictor.order).max().unwrap_or(0);
        let gain = |predictor: &Predictor| predictor.weights.iter().map(|&weight| i64::from(weight.abs())).sum::<i64>();
        let is_narrow = self.predictors.iter().all(|predictor| gain(predictor) << (depth - 1) <= i32::MAX.into());
        dispatch!(Isa::best(), |_simd| match (order, is_narrow) {
            (0..=8, true) => self.restore_with::<8, true>(count),
            (9..=12, true) => self.restore_with::<12, true>(count),
            (0..=8, false) => self.restore_with::<8, false>(count),
            (9..=12, false) => self.restore_with::<12, false>(count),
            _ => self.restore_with::<LONGEST_PREDICTOR, false>(count),
        });
    }

    /// `NARROW` says that the sums fit in 32 bits.
    #[inline(always)]
    fn restore_with<const TAPS: usize, const NARROW: bool>(&mut self, count: usize) {
        let weights: [Row; TAPS] = std::array::from_fn(|tap| self.predictors.map(|own| own.weights[TAPS - 1 - tap]));
        let (orders, shifts) = (self.predictors.map(|own| own.order as i32), self.predictors.map(|own| own.shift % 32));
        // The latest row would take longer to come back from memory than to compute.
        let mut latest = [0; LANES];
        for time in 0..count {
            let (earlier, rest) = self.rows[LONGEST_PREDICTOR + time - TAPS..].split_at_mut(TAPS);
            let (mut narrow, mut wide) = ([0i32; LANES], [0; LANES]);
            for (samples, weights) in earlier[..TAPS - 1].iter().chain([&latest]).zip(&weights) {
                for lane in 0..LANES {
                    narrow[lane] = narrow[lane].wrapping_add(samples[lane].wrapping_mul(weights[lane]));
                    wide[lane] += i64::from(samples[lane]) * i64::from(weights[lane]);
                }
            }
            let mut row = rest[0];
            for lane in 0..LANES {
                let residual = (row[lane] as u32 >> 1) as i32 ^ -(row[lane] & 1);
                let predicted = if NARROW { narrow[lane] >> shifts[lane] } else { (wide[lane] >> shifts[lane]) as i32 };
                row[lane] = residual.wrapping_add(predicted & -i32::from(time as i32 >= orders[lane]));
            }
            (rest[0], latest) = (row, row);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_on_either_side_of_32_bits_are_exact() {
        for depth in 16..=19 {
            // One and a half times a sample, less half of the one before, repeats a constant.
            let mut predictor = Predictor { order: 2, shift: 14, ..Predictor::default() };
            predictor.weights[..2].copy_from_slice(&[3 << 13, -1 << 13]);
            let (mut lanes, sample) = (Lanes { predictors: [predictor; LANES], ..Lanes::default() }, 1 << (depth - 1));
            lanes.rows(5)[..2].fill([2 * (sample - 1); LANES]);
            lanes.restore(5, depth);
            assert_eq!(lanes.rows(5), [[sample - 1; LANES]; 5], "{depth}");
        }
    }
}
