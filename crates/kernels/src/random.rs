//! Seeded random numbers. A stream is a pure function of its key, so no generator state is ever stored or shared.

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64. It is written out here because resumed runs need the same numbers from every release.
#[derive(Clone, Debug)]
pub struct Random(u64);

#[inline]
fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Random {
    /// The stream for one `purpose` at one place, such as `Random::new("item", &[seed, step, slot])`.
    pub fn new(purpose: &str, key: &[u64]) -> Self {
        let words = purpose.bytes().map(u64::from).chain(key.iter().copied());
        Self(words.fold(0, |state: u64, word| mix(state.wrapping_add(GOLDEN_GAMMA) ^ word)))
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        mix(self.0)
    }

    /// Uniform in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.bits()) * count as u128) >> 64) as usize
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(&mut self) -> f32 {
        (self.bits() >> 40) as f32 / (1 << 24) as f32
    }

    /// Uniform in `[-bound, bound)`.
    pub fn within(&mut self, bound: f32) -> f32 {
        (2.0 * self.unit() - 1.0) * bound
    }

    /// Standard normal, by Box and Muller.
    pub fn normal(&mut self) -> f32 {
        let radius = (-2.0 * f64::from(1.0 - self.unit()).ln()).sqrt();
        (radius * (std::f64::consts::TAU * f64::from(self.unit())).cos()) as f32
    }
}

/// A hash of `counter` under `key`, in 32-bit arithmetic that SIMD and CUDA kernels repeat cheaply.
#[inline]
pub fn hash32(key: u32, counter: u32) -> u32 {
    let mut x = counter.wrapping_mul(0x9e37_79b1) ^ key;
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

/// The [`hash32`] below which a value is dropped, and what the others are multiplied by.
pub fn dropout_rule(probability: f64) -> (u32, f32) {
    ((probability * 2f64.powi(32)) as u32, (1.0 - probability).recip() as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_is_splitmix64() {
        let mut random = Random(1_234_567);
        assert_eq!([random.bits(), random.bits()], [6_457_827_717_110_365_317, 3_203_168_211_198_807_973]);
    }

    #[test]
    fn every_part_of_a_key_matters() {
        let first = |purpose, key: &[u64]| Random::new(purpose, key).bits();
        assert_eq!(first("a", &[1, 2]), first("a", &[1, 2]));
        assert_ne!(first("a", &[1, 2]), first("a", &[2, 1]));
        assert_ne!(first("a", &[1, 2]), first("b", &[1, 2]));
    }

    #[test]
    fn normal_draws_have_zero_mean_and_unit_variance() {
        let mut random = Random::new("test", &[]);
        let draws: Vec<f32> = (0..40_000).map(|_| random.normal()).collect();
        let moment = |power| draws.iter().map(|x| x.powi(power)).sum::<f32>() / draws.len() as f32;
        assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.03);
    }
}
