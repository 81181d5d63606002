//! A logarithm without the library call that would keep a loop scalar.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

/// `x` must be positive and normal.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    let series = (2.0 + square * (2.0 / 3.0)) + square * square * (2.0 / 5.0 + square * (2.0 / 7.0));
    exponent as f32 * LN_2 + ratio * series
}
