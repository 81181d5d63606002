//! Plain arrays, which the compiler turns into whatever vectors the target always has, such as NEON or SSE2.

use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

use super::{LEAST_MANTISSA, MOST_LANES, Simd, Vector};

const LANES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Portable;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array([f32; LANES]);

/// The array whose every lane is given by an expression of its index.
macro_rules! lanewise {
    (|$lane:ident| $value:expr) => {{
        let mut lanes = [0.0; LANES];
        let mut $lane = 0;
        while $lane < LANES {
            lanes[$lane] = $value;
            $lane += 1;
        }
        Array(lanes)
    }};
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Array {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanewise!(|lane| self.0[lane].$method(other.0[lane]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Array {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // Where the instruction may be missing, `f32::mul_add` is a slow library call.
        if cfg!(target_arch = "aarch64") {
            lanewise!(|lane| self.0[lane].mul_add(factor.0[lane], addend.0[lane]))
        } else {
            self * factor + addend
        }
    }

    #[inline(always)]
    fn mul_sub(self, factor: Self, subtrahend: Self) -> Self {
        self.mul_add(factor, lanewise!(|lane| -subtrahend.0[lane]))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        lanewise!(|lane| self.0[lane].sqrt())
    }

    #[inline(always)]
    fn recip(self) -> Self {
        lanewise!(|lane| 1.0 / self.0[lane])
    }

    #[inline(always)]
    fn rsqrt(self) -> Self {
        self.sqrt().recip()
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let exponent = |lane: usize| (self.0[lane].to_bits() as i32).wrapping_sub(LEAST_MANTISSA) >> 23;
        let mantissa = |lane: usize| f32::from_bits(self.0[lane].to_bits().wrapping_sub((exponent(lane) << 23) as u32));
        (lanewise!(|lane| exponent(lane) as f32), lanewise!(|lane| mantissa(lane)))
    }

    #[inline(always)]
    fn lanes_from(self, next: Self, first: usize) -> Self {
        lanewise!(|lane| if lane + first < LANES { self.0[lane + first] } else { next.0[lane + first - LANES] })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        lanewise!(|lane| if other.0[lane] > self.0[lane] { other.0[lane] } else { self.0[lane] })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        lanewise!(|lane| if other.0[lane] < self.0[lane] { other.0[lane] } else { self.0[lane] })
    }

    #[inline(always)]
    fn where_positive(self, test: Self) -> Self {
        lanewise!(|lane| if test.0[lane] > 0.0 { self.0[lane] } else { 0.0 })
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        self.0.iter().sum()
    }

    #[inline(always)]
    fn max_lane(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline(always)]
    fn bits_to_exponent(self) -> Self {
        lanewise!(|lane| f32::from_bits(self.0[lane].to_bits() << 23))
    }

    #[inline(always)]
    fn unpair(self) -> (Self, Self) {
        (
            lanewise!(|lane| f32::from_bits(self.0[lane].to_bits() << 16)),
            lanewise!(|lane| f32::from_bits(self.0[lane].to_bits() & 0xffff_0000)),
        )
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        lanewise!(|lane| {
            let bits = self.0[lane].to_bits();
            f32::from_bits(bits.wrapping_add(0x7fff + ((bits >> 16) & 1)) & 0xffff_0000)
        })
    }

    #[inline(always)]
    fn pair(self, second: Self) -> Self {
        lanewise!(|lane| f32::from_bits((self.0[lane].to_bits() >> 16) | second.0[lane].to_bits()))
    }
}

impl Simd for Portable {
    type Vector = Array;
    const LANES: usize = LANES;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 16 } else { 8 };

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Array {
        Array([value; LANES])
    }

    #[inline(always)]
    fn transpose(self, square: &mut [Array; MOST_LANES]) {
        let rows = *square;
        for (column, vector) in square[..LANES].iter_mut().enumerate() {
            *vector = lanewise!(|lane| rows[lane].0[column]);
        }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> Array {
        // SAFETY: the caller promises `LANES` readable values.
        Array(unsafe { from.cast::<[f32; LANES]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> Array {
        // SAFETY: the caller promises `LANES` readable values.
        let halves = unsafe { from.cast::<[u16; LANES]>().read_unaligned() };
        lanewise!(|lane| f32::from_bits(u32::from(halves[lane]) << 16))
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, values: Array) {
        // SAFETY: the caller promises `LANES` writable values.
        unsafe { to.cast::<[f32; LANES]>().write_unaligned(values.0) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, values: Array) {
        let halves = values.round_to_bf16().0.map(|value| (value.to_bits() >> 16) as u16);
        // SAFETY: the caller promises `LANES` writable values.
        unsafe { to.cast::<[u16; LANES]>().write_unaligned(halves) }
    }
}
