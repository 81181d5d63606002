//! Drawing a class from logits.

use std::f32::consts::LOG2_E;

use melwave_kernels::Isa;
use melwave_kernels::simd::{Simd, Vector, dispatch};

/// The unnormalized probabilities are summed in groups of this many classes, so that the search takes two short walks.
const GROUP: usize = 32;
const MOST_GROUPS: usize = 32;

#[derive(Clone, Copy)]
pub struct Sampling {
    pub temperature: f32,
    /// Classes less likely than this share of the likeliest one are never drawn.
    pub tail_cut: f32,
}

impl Sampling {
    /// The first class whose cumulative probability exceeds `draw`. The logits are overwritten.
    pub fn pick(self, isa: Isa, logits: &mut [f32], draw: f32) -> u32 {
        let masses = &mut [0.0; MOST_GROUPS][..logits.len() / GROUP];
        dispatch!(isa, |simd| self.weigh(simd, logits, masses));
        let (group, rest) = walk(masses, draw * masses.iter().sum::<f32>());
        (group * GROUP + walk(&logits[group * GROUP..][..GROUP], rest).0) as u32
    }

    /// Turns logits into unnormalized probabilities, and sums each group's.
    #[inline(always)]
    fn weigh<S: Simd>(self, simd: S, logits: &mut [f32], masses: &mut [f32]) {
        let mut largest = simd.load(logits);
        for lanes in logits.chunks_exact(S::LANES) {
            largest = largest.max(simd.load(lanes));
        }
        let largest = simd.splat(largest.max_lane());
        let scale = simd.splat((LOG2_E / self.temperature).min(1e30));
        let just_below_cut = simd.splat(self.tail_cut * (1.0 - f32::EPSILON));
        for (group, mass) in logits.chunks_exact_mut(GROUP).zip(masses) {
            let mut sum = simd.splat(0.0);
            for lanes in group.chunks_exact_mut(S::LANES) {
                let odds = simd.exp2((simd.load(lanes) - largest) * scale);
                let odds = odds.where_positive(odds - just_below_cut);
                simd.store(lanes, odds);
                sum = sum + odds;
            }
            *mass = sum.sum_lanes();
        }
    }
}

/// The mass in which `rest` runs out, and how far into it. Should rounding leave some over, the last that is not zero.
fn walk(masses: &[f32], mut rest: f32) -> (usize, f32) {
    for (index, &mass) in masses.iter().enumerate() {
        if rest < mass {
            return (index, rest);
        }
        rest -= mass;
    }
    (masses.iter().rposition(|&mass| mass > 0.0).unwrap_or(0), f32::INFINITY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    #[test]
    fn frequencies_match_probabilities() {
        const DRAWS: usize = 40_000;
        let mut random = Random::new("frequencies", &[]);
        for (isa, classes) in Isa::available().into_iter().zip([64, 1024, 256, 128]) {
            let logits: Vec<f32> = (0..classes).map(|_| random.within(2.0)).collect();
            for (temperature, tail_cut) in [(1.0, 0.0), (0.6, 0.05)] {
                let mut counts = vec![0.0; classes];
                for _ in 0..DRAWS {
                    let class = Sampling { temperature, tail_cut }.pick(isa, &mut logits.clone(), random.unit());
                    counts[class as usize] += 1.0;
                }
                let largest = logits.iter().copied().fold(f32::MIN, f32::max);
                let odds = logits.iter().map(|logit| ((logit - largest) / temperature).exp());
                let odds: Vec<f32> = odds.map(|odds| if odds < tail_cut { 0.0 } else { odds }).collect();
                let per_odds = DRAWS as f32 / odds.iter().sum::<f32>();
                let mut chi_square = 0.0;
                let mut freedom = -1.0_f32;
                for (count, expected) in counts.into_iter().zip(odds.iter().map(|odds| odds * per_odds)) {
                    if expected == 0.0 {
                        assert_eq!(count, 0.0);
                    } else {
                        (chi_square, freedom) = (chi_square + (count - expected).powi(2) / expected, freedom + 1.0);
                    }
                }
                assert!(chi_square < freedom + 4.0 * (2.0 * freedom).sqrt(), "{isa:?}: {chi_square} on {freedom}");
            }
        }
    }

    #[test]
    fn extreme_settings_and_broken_logits_still_give_a_class() {
        let logits: Vec<f32> = (0..64).map(|class| -(class as f32 - 40.0).abs()).collect();
        for (isa, draw) in Isa::available().into_iter().flat_map(|isa| [(isa, 1e-7), (isa, 1_f32.next_down())]) {
            for (temperature, tail_cut) in [(1e-44, 0.0), (1.0, 1.0)] {
                assert_eq!(Sampling { temperature, tail_cut }.pick(isa, &mut logits.clone(), draw), 40);
            }
            assert!(Sampling { temperature: 1.0, tail_cut: 0.0 }.pick(isa, &mut [f32::NAN; 64], draw) < 64);
        }
    }
}
