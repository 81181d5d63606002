//! Noise on a model's input codes, which teaches it to recover from its own mistakes when it generates.

use bytemuck::{Pod, Zeroable};

use melwave_kernels::random::hash32;

/// The standard deviation of the sum of four random bytes.
const BYTE_SUM_DEVIATION: f64 = 147.8;

/// One item's noise. It is nearly normal, and made of integers alone so that every device adds the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Noise {
    key: u32,
    /// In 65,536ths.
    scale: i32,
}

impl Noise {
    /// `deviation` is in classes, before rounding to whole ones.
    pub fn new(key: u32, deviation: f64) -> Self {
        Self { key, scale: (deviation / BYTE_SUM_DEVIATION * 65536.0).round() as i32 }
    }

    pub(super) fn add_to(self, codes: &mut [u32], classes: usize) {
        for (time, code) in (0..).zip(codes) {
            let sum: i32 = hash32(self.key, time).to_le_bytes().map(i32::from).iter().sum();
            *code = (*code as i32 + (((sum - 510) * self.scale + 0x8000) >> 16)).clamp(0, classes as i32 - 1) as u32;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_has_no_bias_and_the_deviation_asked_for() {
        let mut codes = vec![128; 40_000];
        Noise::new(5, 3.0).add_to(&mut codes, 256);
        let moment = |power| codes.iter().map(|&code| (f64::from(code) - 128.0).powi(power)).sum::<f64>() / 40_000.0;
        assert!(moment(1).abs() < 0.05 && (moment(2) - 9.0 - 1.0 / 12.0).abs() < 0.2);
    }
}
