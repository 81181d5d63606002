//! The vectors that every processor of the target has, with no need to ask: NEON on ARM, SIMD128 in WebAssembly, and
//! elsewhere plain arrays, which the compiler vectorises as it can.
//!
//! Each of the three gives the same operations on a *quad* of four lanes. A vector is two quads, which also keeps two
//! independent instructions in flight.

#[cfg_attr(all(target_arch = "aarch64", target_feature = "neon"), path = "neon.rs")]
#[cfg_attr(all(target_arch = "wasm32", target_feature = "simd128"), path = "simd128.rs")]
mod quad;

use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

use self::quad::Quad;
use super::{LEAST_MANTISSA, MOST_LANES, ROUNDER, Simd, Vector};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Quads([Quad; 2]);

/// The vector whose halves are each given by an expression of the operands' halves.
macro_rules! by_halves {
    ($($half:ident = $vector:expr),+ => $value:expr) => {
        Quads([{ $(let $half = $vector.0[0];)+ $value }, { $(let $half = $vector.0[1];)+ $value }])
    };
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Quads {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                by_halves!(left = self, right = other => quad::$method(left, right))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

/// The bits of an f32 that a bf16 keeps.
const HIGH_HALF: u32 = 0xffff_0000;

#[inline(always)]
fn bits(pattern: u32) -> Quad {
    quad::splat(f32::from_bits(pattern))
}

/// The four lanes from the `first` on, of `quads` laid end to end.
#[inline(always)]
fn window(quads: &[Quad; 4], first: usize) -> Quad {
    match first % 4 {
        0 => quads[first / 4],
        lane => quad::lanes_from(quads[first / 4], quads[first / 4 + 1], lane),
    }
}

/// Two perfect shuffles swap the rows and columns of 4 × 4.
#[inline(always)]
fn transposed(mut rows: [Quad; 4]) -> [Quad; 4] {
    for _ in 0..2 {
        let [first, second] = quad::interleave(rows[0], rows[2]);
        let [third, fourth] = quad::interleave(rows[1], rows[3]);
        rows = [first, second, third, fourth];
    }
    rows
}

/// For `matmul::integer`, where a lane is a word of two i16, or one i32.
impl Quads {
    #[inline(always)]
    pub(crate) fn words(first: Self, second: Self) -> Self {
        // The whole numbers are then the lowest bits, which takes fewer instructions than a conversion that saturates.
        let rounder = Portable.splat(ROUNDER);
        let [first, second] = [first + rounder, second + rounder];
        by_halves!(low = first, high = second => quad::or(quad::and(low, bits(!HIGH_HALF)), quad::shift_left::<16>(high)))
    }

    #[inline(always)]
    pub(crate) fn add_dot_of_words(self, left: Self, right: Self) -> Self {
        by_halves!(sum = self, left = left, right = right => quad::add_integers(sum, quad::dot_words(left, right)))
    }

    #[inline(always)]
    pub(crate) fn integers_to_floats(self) -> Self {
        by_halves!(x = self => quad::from_integers(x))
    }
}

impl Vector for Quads {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        by_halves!(x = self, factor = factor, addend = addend => quad::mul_add(x, factor, addend))
    }

    #[inline(always)]
    fn mul_sub(self, factor: Self, subtrahend: Self) -> Self {
        self.mul_add(factor, by_halves!(x = subtrahend => quad::neg(x)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        by_halves!(x = self => quad::sqrt(x))
    }

    #[inline(always)]
    fn recip(self) -> Self {
        Portable.splat(1.0) / self
    }

    #[inline(always)]
    fn rsqrt(self) -> Self {
        self.sqrt().recip()
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let least = bits(LEAST_MANTISSA as u32);
        let exponent = by_halves!(x = self => quad::shift_right_signed::<23>(quad::sub_integers(x, least)));
        let mantissa = by_halves!(x = self, power = exponent => quad::sub_integers(x, quad::shift_left::<23>(power)));
        (by_halves!(power = exponent => quad::from_integers(power)), mantissa)
    }

    #[inline(always)]
    fn lanes_from(self, next: Self, first: usize) -> Self {
        let quads = [self.0[0], self.0[1], next.0[0], next.0[1]];
        Self([window(&quads, first), window(&quads, first + 4)])
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        by_halves!(x = self, other = other => quad::max(x, other))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        by_halves!(x = self, other = other => quad::min(x, other))
    }

    #[inline(always)]
    fn where_positive(self, test: Self) -> Self {
        by_halves!(x = self, test = test => quad::and(x, quad::is_positive(test)))
    }

    #[inline(always)]
    fn sum_lanes(self) -> f32 {
        let lanes = quad::lanes(quad::add(self.0[0], self.0[1]));
        (lanes[0] + lanes[2]) + (lanes[1] + lanes[3])
    }

    #[inline(always)]
    fn max_lane(self) -> f32 {
        let four = quad::max(self.0[0], self.0[1]);
        let two = quad::max(four, quad::lanes_from(four, four, 2));
        quad::lanes(quad::max(two, quad::lanes_from(two, two, 1)))[0]
    }

    #[inline(always)]
    fn bits_to_exponent(self) -> Self {
        by_halves!(x = self => quad::shift_left::<23>(x))
    }

    #[inline(always)]
    fn unpair(self) -> (Self, Self) {
        (by_halves!(x = self => quad::shift_left::<16>(x)), by_halves!(x = self => quad::and(x, bits(HIGH_HALF))))
    }

    #[inline(always)]
    fn round_to_bf16(self) -> Self {
        by_halves!(x = self => {
            let odd = quad::and(quad::shift_right::<16>(x), bits(1));
            quad::and(quad::add_integers(quad::add_integers(x, odd), bits(0x7fff)), bits(HIGH_HALF))
        })
    }

    #[inline(always)]
    fn pair(self, second: Self) -> Self {
        by_halves!(first = self, second = second => quad::or(quad::shift_right::<16>(first), second))
    }
}

impl Simd for Portable {
    type Vector = Quads;
    const LANES: usize = 8;
    const REGISTERS: usize = quad::REGISTERS / 2;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Quads {
        Quads([quad::splat(value); 2])
    }

    #[inline(always)]
    fn transpose(self, square: &mut [Quads; MOST_LANES]) {
        let before = *square;
        // Each corner of 4 × 4 is turned, and the two off the diagonal change places.
        for (rows, columns) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let corner = &before[4 * rows..];
            let turned =
                transposed([corner[0].0[columns], corner[1].0[columns], corner[2].0[columns], corner[3].0[columns]]);
            for (row, quad) in turned.into_iter().enumerate() {
                square[4 * columns + row].0[rows] = quad;
            }
        }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> Quads {
        let from = from.cast::<Quad>();
        // SAFETY: the caller promises 8 readable values, and a quad is any four.
        unsafe { Quads([from.read_unaligned(), from.add(1).read_unaligned()]) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> Quads {
        // SAFETY: the caller promises 8 readable values, which are the bytes of one quad.
        Quads(quad::widen_to_high_halves(unsafe { from.cast::<Quad>().read_unaligned() }))
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, values: Quads) {
        let to = to.cast::<Quad>();
        // SAFETY: the caller promises 8 writable values.
        unsafe {
            to.write_unaligned(values.0[0]);
            to.add(1).write_unaligned(values.0[1]);
        }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, values: Quads) {
        // SAFETY: the caller promises 8 writable values, which are the bytes of one quad.
        unsafe { to.cast::<Quad>().write_unaligned(quad::high_halves(values.round_to_bf16().0)) }
    }
}
