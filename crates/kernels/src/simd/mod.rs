//! Vectors of f32 on whichever instruction set the processor has.
//!
//! A kernel is written once against [`Simd`] and entered through [`dispatch!`]. Whatever it calls must be
//! `#[inline(always)]`, and should loop with `for` rather than with closures: code that is not inlined into the
//! dispatched function is compiled without the instruction set, which is correct but many times slower.

#[cfg(target_arch = "x86_64")]
pub(super) mod amx;
mod isa;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};
use std::ops::{Add, Div, Mul, Sub};

use bytemuck::Pod;
use half::bf16;

pub use isa::{F32Isa, Isa, UnknownLimit, dispatch, dispatch_f32};
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

pub const MOST_LANES: usize = 16;
/// Adding 1.5 × 2²³ rounds to a whole number.
const ROUNDER: f32 = 12_582_912.0;
/// The bits of `√½`, the least mantissa of [`Vector::split_exponent`].
const LEAST_MANTISSA: i32 = FRAC_1_SQRT_2.to_bits() as i32;

/// [`Simd::LANES`] values of f32. Where a method speaks of *pairs*, each lane holds two bf16, the first in its low half.
pub trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// `self × factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// `self × factor − subtrahend`.
    fn mul_sub(self, factor: Self, subtrahend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// `1 / self` and `1 / sqrt(self)`, to 3e-7 of themselves, for normal numbers. The last bits depend on the processor.
    fn recip(self) -> Self;
    fn rsqrt(self) -> Self;
    /// `(e, m)` such that `self = 2^e × m` and `√½ ≤ m < √2`, for positive normal numbers.
    fn split_exponent(self) -> (Self, Self);
    /// The lanes of `self` from the `first` on, followed by those of `next`. `first` should be a constant.
    fn lanes_from(self, next: Self, first: usize) -> Self;
    /// A NaN in `self` comes through, so that a run that has diverged is noticed.
    fn max(self, other: Self) -> Self;
    /// A NaN in `self` comes through.
    fn min(self, other: Self) -> Self;
    /// `self` in the lanes where `test` is above zero, and zero in the others.
    fn where_positive(self, test: Self) -> Self;
    fn sum_lanes(self) -> f32;
    fn max_lane(self) -> f32;
    /// Moves each lane's lowest bits into its exponent.
    fn bits_to_exponent(self) -> Self;
    /// The first and the second value of each pair.
    fn unpair(self) -> (Self, Self);
    /// The nearest values that bf16 can hold.
    fn round_to_bf16(self) -> Self;
    /// Makes pairs of two vectors whose values bf16 can hold.
    fn pair(self, second: Self) -> Self;
}

/// Proof that an instruction set is present, and the way to make its vectors.
pub trait Simd: Copy + Send + Sync {
    type Vector: Vector;
    /// 8 or 16.
    const LANES: usize;
    /// How many vectors fit in registers.
    const REGISTERS: usize;

    /// Runs `kernel`, which must be an `#[inline(always)]` closure, with the instruction set enabled.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    #[inline(always)]
    fn lanes(self) -> usize {
        Self::LANES
    }

    fn splat(self, value: f32) -> Self::Vector;

    /// Swaps the rows and columns of the first [`Self::LANES`] vectors. Every bit pattern comes through.
    fn transpose(self, square: &mut [Self::Vector; MOST_LANES]);

    /// # Safety
    /// `from` must be readable for [`Self::LANES`] values. It need not be aligned, here or below.
    unsafe fn read_f32(self, from: *const f32) -> Self::Vector;
    /// # Safety
    /// `from` must be readable for [`Self::LANES`] values.
    unsafe fn read_bf16(self, from: *const bf16) -> Self::Vector;
    /// # Safety
    /// `to` must be writable for [`Self::LANES`] values.
    unsafe fn write_f32(self, to: *mut f32, values: Self::Vector);
    /// # Safety
    /// `to` must be writable for [`Self::LANES`] values.
    unsafe fn write_bf16(self, to: *mut bf16, values: Self::Vector);

    /// `sum` plus the dot product of each lane's two pairs.
    #[inline(always)]
    fn dot_pairs(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector {
        dot_pairs_by_halves(left, right, sum)
    }

    /// The first [`Self::LANES`] values of `from`.
    #[inline(always)]
    fn load<E: Element>(self, from: &[E]) -> Self::Vector {
        // SAFETY: the slice has just been cut to that many values.
        unsafe { E::read(self, from[..Self::LANES].as_ptr()) }
    }

    /// Overwrites the first [`Self::LANES`] values of `to`.
    #[inline(always)]
    fn store<E: Element>(self, to: &mut [E], values: Self::Vector) {
        // SAFETY: the slice has just been cut to that many values.
        unsafe { E::write(self, to[..Self::LANES].as_mut_ptr(), values) }
    }

    /// Rounds both to bf16, and makes pairs of them.
    #[inline(always)]
    fn round_and_pair(self, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        first.round_to_bf16().pair(second.round_to_bf16())
    }

    /// `values`, which must be aligned for that, as whole vectors.
    #[inline(always)]
    fn vectors(self, values: &[f32]) -> &[Self::Vector] {
        let first = values.as_ptr().cast::<Self::Vector>();
        assert!(first.is_aligned());
        // SAFETY: a vector is `LANES` f32 with any bits, and `self` proves that it may exist.
        unsafe { std::slice::from_raw_parts(first, values.len() / Self::LANES) }
    }

    #[inline(always)]
    fn vectors_mut(self, values: &mut [f32]) -> &mut [Self::Vector] {
        let first = values.as_mut_ptr().cast::<Self::Vector>();
        assert!(first.is_aligned());
        // SAFETY: as in `vectors`.
        unsafe { std::slice::from_raw_parts_mut(first, values.len() / Self::LANES) }
    }

    /// 1 in the first so many lanes, and 0 in any others.
    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::Vector {
        static STEP: [[f32; MOST_LANES]; 2] = [[1.0; MOST_LANES], [0.0; MOST_LANES]];
        self.load(&STEP.as_flattened()[MOST_LANES.saturating_sub(count)..])
    }

    /// `magnitude` with the sign of `x`, and 0 where that is 0.
    #[inline(always)]
    fn with_sign(self, magnitude: Self::Vector, x: Self::Vector) -> Self::Vector {
        magnitude.where_positive(x) - magnitude.where_positive(self.splat(0.0) - x)
    }

    /// For positive normal numbers, by the series of `atanh`.
    #[inline(always)]
    fn log2(self, x: Self::Vector) -> Self::Vector {
        let ((exponent, mantissa), one) = (x.split_exponent(), self.splat(1.0));
        let ratio = (mantissa - one) * (mantissa + one).recip();
        let square = ratio * ratio;
        let series = self.splat(2.0 * LOG2_E / 7.0).mul_add(square, self.splat(2.0 * LOG2_E / 5.0));
        let series = series.mul_add(square, self.splat(2.0 * LOG2_E / 3.0)).mul_add(square, self.splat(2.0 * LOG2_E));
        series.mul_add(ratio, exponent)
    }

    /// `2^x`, to 3e-7 of itself, for `x` within ±60; beyond that it stays level. So the product of two results is
    /// neither infinite nor subnormal, which would be slow.
    #[inline(always)]
    fn exp2(self, x: Self::Vector) -> Self::Vector {
        // This leaves the whole part, with the exponent's bias, in the lowest bits.
        let rounder = self.splat(ROUNDER + 127.0);
        let x = x.max(self.splat(-60.0)).min(self.splat(60.0));
        let whole = x + rounder;
        let fraction = x - (whole - rounder);
        let power = self.splat(1.327_647_2e-3).mul_add(fraction, self.splat(9.675_541e-3));
        let power = power.mul_add(fraction, self.splat(5.550_713e-2)).mul_add(fraction, self.splat(0.240_221_2));
        let power = power.mul_add(fraction, self.splat(0.693_146_97)).mul_add(fraction, self.splat(1.0));
        power * whole.bits_to_exponent()
    }

    /// To the nearest whole number, for `x` within ±2²².
    #[inline(always)]
    fn round(self, x: Self::Vector) -> Self::Vector {
        x + self.splat(ROUNDER) - self.splat(ROUNDER)
    }

    /// `sin(2π × turns)`, to 1e-6, and near 0 to 1e-6 of itself.
    #[inline(always)]
    fn sin_turns(self, turns: Self::Vector) -> Self::Vector {
        let half = self.splat(0.5);
        let x = turns - self.round(turns);
        let x = x.min(half - x).max(self.splat(-0.5) - x);
        let square = x * x;
        let mut series = self.splat(-15.094_643);
        for term in [42.058_693, -76.705_86, 81.605_25, -41.341_7, TAU] {
            series = series.mul_add(square, self.splat(term));
        }
        series * x
    }

    #[inline(always)]
    fn cos_turns(self, turns: Self::Vector) -> Self::Vector {
        self.sin_turns(turns - self.round(turns) + self.splat(0.25))
    }

    /// Lane `i` is the sum of the lanes of `vectors[i]`.
    #[inline(always)]
    fn lane_sums(self, mut vectors: [Self::Vector; MOST_LANES]) -> Self::Vector {
        self.transpose(&mut vectors);
        let mut sum = vectors[0];
        for &vector in &vectors[1..Self::LANES] {
            sum = sum + vector;
        }
        sum
    }

    /// Level beyond ±41.
    #[inline(always)]
    fn exp(self, x: Self::Vector) -> Self::Vector {
        self.exp2(x * self.splat(LOG2_E))
    }

    #[inline(always)]
    fn sigmoid(self, x: Self::Vector) -> Self::Vector {
        self.splat(1.0) / (self.splat(1.0) + self.exp2(x * self.splat(-LOG2_E)))
    }

    #[inline(always)]
    fn tanh(self, x: Self::Vector) -> Self::Vector {
        let decay = self.exp2(x * self.splat(-2.0 * LOG2_E));
        (self.splat(1.0) - decay) / (self.splat(1.0) + decay)
    }

    /// `tanh(signal) × sigmoid(gate)` and `sigmoid(gate)`, for one division.
    #[inline(always)]
    fn gated_tanh(self, signal: Self::Vector, gate: Self::Vector) -> (Self::Vector, Self::Vector) {
        let one = self.splat(1.0);
        let decay = self.exp2(signal * self.splat(-2.0 * LOG2_E));
        let scale = one / ((one + decay) * (one + self.exp2(gate * self.splat(-LOG2_E))));
        ((one - decay) * scale, (one + decay) * scale)
    }
}

#[inline(always)]
fn dot_pairs_by_halves<V: Vector>(left: V, right: V, sum: V) -> V {
    let left = left.unpair();
    let right = right.unpair();
    left.0.mul_add(right.0, left.1.mul_add(right.1, sum))
}

/// A type in which matrix operands are stored. Vectors are always f32.
pub trait Element: Pod + Default + Send + Sync {
    /// How many fit in a *word*, which is one lane of a vector.
    const PER_WORD: usize = 4 / size_of::<Self>();

    /// # Safety
    /// `from` must be readable for [`Simd::LANES`] values.
    unsafe fn read<S: Simd>(simd: S, from: *const Self) -> S::Vector;
    /// # Safety
    /// `to` must be writable for [`Simd::LANES`] values.
    unsafe fn write<S: Simd>(simd: S, to: *mut Self, values: S::Vector);
}

macro_rules! element {
    ($type:ty, $read:ident, $write:ident) => {
        impl Element for $type {
            #[inline(always)]
            unsafe fn read<S: Simd>(simd: S, from: *const Self) -> S::Vector {
                // SAFETY: the caller's promise is the same.
                unsafe { simd.$read(from) }
            }

            #[inline(always)]
            unsafe fn write<S: Simd>(simd: S, to: *mut Self, values: S::Vector) {
                // SAFETY: the caller's promise is the same.
                unsafe { simd.$write(to, values) }
            }
        }
    };
}
element!(f32, read_f32, write_f32);
element!(bf16, read_bf16, write_bf16);

/// Of a positive, normal number, without the library call that would keep a loop scalar.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let square = ratio * ratio;
    let series = (2.0 + square * (2.0 / 3.0)) + square * square * (2.0 / 5.0 + square * (2.0 / 7.0));
    exponent as f32 * LN_2 + ratio * series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    /// Applies an expression of two vectors along two slices.
    macro_rules! apply {
        ($isa:expr, $xs:expr, $ys:expr, |$simd:ident, $x:ident, $y:ident| $body:expr) => {{
            let mut results = vec![0.0f32; $xs.len()];
            dispatch!($isa, |$simd| for at in (0..results.len()).step_by($simd.lanes()) {
                let ($x, $y) = ($simd.load(&$xs[at..]), $simd.load(&$ys[at..]));
                $simd.store(&mut results[at..], $body);
            });
            results
        }};
    }

    fn noise(key: u64, bound: f32) -> Vec<f32> {
        let mut random = Random::new("simd", &[key]);
        (0..4096).map(|_| random.within(bound) * random.unit()).collect()
    }

    #[test]
    fn activations_match_f64_and_saturate() {
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        for (isa, bound) in Isa::available().into_iter().flat_map(|isa| [(isa, 8.0), (isa, 1e4)]) {
            let xs = noise(0, bound);
            let ys = noise(1, bound);
            let check = |got: Vec<f32>, expected: &dyn Fn(f64, f64) -> f64| {
                for ((got, &x), &y) in got.into_iter().zip(&xs).zip(&ys) {
                    assert!((f64::from(got) - expected(x.into(), y.into())).abs() < 5e-7, "{isa:?} at {x}, {y}");
                }
            };
            check(apply!(isa, xs, ys, |simd, x, y| simd.tanh(x) * simd.sigmoid(y)), &|x, y| x.tanh() * sigmoid(y));
            check(apply!(isa, xs, ys, |simd, x, y| simd.gated_tanh(x, y).0), &|x, y| x.tanh() * sigmoid(y));
            check(apply!(isa, xs, ys, |simd, x, y| simd.gated_tanh(x, y).1), &|_, y| sigmoid(y));
            check(apply!(isa, xs, ys, |simd, x, y| simd.exp(x.min(y) - y)), &|x, y| (x.min(y) - y).exp());
        }
    }

    #[test]
    fn reciprocals_and_logarithms_match_f64() {
        let xs: Vec<f32> = noise(4, 50.0).into_iter().map(f32::exp2).collect();
        for isa in Isa::available() {
            let ones = [
                apply!(isa, xs, xs, |simd, x, y| x.recip() * y),
                apply!(isa, xs, xs, |simd, x, y| x.rsqrt() * y.sqrt()),
            ];
            assert!(ones.concat().iter().all(|one| (one - 1.0).abs() < 4e-7), "{isa:?}");
            for (got, &x) in apply!(isa, xs, xs, |simd, x, _y| simd.log2(x)).into_iter().zip(&xs) {
                let expected = f64::from(x).log2();
                assert!((f64::from(got) - expected).abs() < 2e-7 * expected.abs().max(1.0), "{isa:?} at {x}");
            }
        }
    }

    #[test]
    fn sines_and_cosines_match_f64() {
        let xs = noise(5, 30.0);
        for isa in Isa::available() {
            let sines = apply!(isa, xs, xs, |simd, x, _y| simd.sin_turns(x));
            let cosines = apply!(isa, xs, xs, |simd, x, _y| simd.cos_turns(x));
            for ((sine, cosine), &x) in sines.into_iter().zip(cosines).zip(&xs) {
                let (sin, cos) = (std::f64::consts::TAU * f64::from(x)).sin_cos();
                assert!((f64::from(sine) - sin).abs().max((f64::from(cosine) - cos).abs()) < 1e-6, "{isa:?} at {x}");
            }
        }
    }

    #[test]
    fn nan_survives_clamps_and_rounding() {
        for isa in Isa::available() {
            let results = apply!(isa, [f32::NAN; 16], [0.0f32; 16], |simd, x, y| simd.tanh(x.max(y)).round_to_bf16());
            assert!(results.iter().all(|value| value.is_nan()), "{isa:?}");
        }
    }

    #[test]
    fn bf16_rounds_to_nearest_even_and_multiplies_in_pairs() {
        let mut xs = noise(2, 3.0);
        let ys = noise(3, 3.0);
        xs[..2].copy_from_slice(&[0x3f80_8000, 0x3f81_8000].map(f32::from_bits));
        let rounded = |values: &[f32]| values.iter().map(|&value| bf16::from_f32(value)).collect::<Vec<_>>();
        for isa in Isa::available() {
            let mut stored = vec![bf16::ZERO; xs.len()];
            dispatch!(isa, |simd| for at in (0..xs.len()).step_by(simd.lanes()) {
                simd.store(&mut stored[at..], simd.load(&xs[at..]));
            });
            assert_eq!(stored, rounded(&xs), "{isa:?}");
            let dots = apply!(isa, stored, ys, |simd, x, y| {
                simd.dot_pairs(x.pair(y.round_to_bf16()), simd.splat(2.0).pair(x), simd.splat(1.0))
            });
            for ((dot, x), y) in dots.into_iter().zip(stored).zip(rounded(&ys)) {
                assert!((dot - (1.0 + x.to_f32() * (2.0 + y.to_f32()))).abs() < 2e-6, "{isa:?}");
            }
        }
    }

    #[test]
    fn a_square_is_transposed() {
        let values: Vec<f32> = (0..256u16).map(f32::from).collect();
        for isa in Isa::available() {
            dispatch!(isa, |simd| {
                let mut square = std::array::from_fn(|row| simd.load(&values[16 * row..]));
                simd.transpose(&mut square);
                for (column, &vector) in square[..simd.lanes()].iter().enumerate() {
                    let mut got = vec![0.0f32; simd.lanes()];
                    simd.store(&mut got, vector);
                    assert!(got.iter().eq(values[column..].iter().step_by(16).take(simd.lanes())), "{isa:?}");
                }
            });
        }
    }

    #[test]
    fn lanes_slide_from_one_vector_into_the_next() {
        let values: Vec<f32> = (0..32u8).map(f32::from).collect();
        for isa in Isa::available() {
            dispatch!(isa, |simd| for first in 0..simd.lanes() {
                let mut got = vec![0.0f32; simd.lanes()];
                simd.store(&mut got, simd.load(&values).lanes_from(simd.load(&values[simd.lanes()..]), first));
                assert_eq!(got, values[first..][..simd.lanes()], "{isa:?}");
            });
        }
    }

    #[test]
    fn reductions_see_every_lane() {
        for isa in Isa::available() {
            dispatch!(isa, |simd| for lane in 0..simd.lanes() {
                let mut values = [-1.0f32; 16];
                values[lane] = 3.0;
                let vector = simd.load(&values);
                assert_eq!((vector.sum_lanes(), vector.max_lane()), (4.0 - simd.lanes() as f32, 3.0));
                let mut vectors = [simd.splat(0.0); MOST_LANES];
                vectors[lane] = vector;
                simd.store(&mut values, simd.lane_sums(vectors));
                assert_eq!((values[lane], values[(lane + 1) % simd.lanes()]), (4.0 - simd.lanes() as f32, 0.0));
                assert_eq!(simd.splat(5.0).where_positive(vector).sum_lanes(), 5.0);
            });
        }
    }
}
