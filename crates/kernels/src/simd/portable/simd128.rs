//! A quad as WebAssembly's `v128`. `quad.rs` says what each function computes.
//!
//! There is no fused multiply-add: only relaxed SIMD has one, and an engine without that refuses the whole module.

use std::arch::wasm32::*;
// The "pseudo" minimum and maximum are one instruction on x86, where the plain ones are several.
pub use std::arch::wasm32::{
    f32x4_add as add, f32x4_convert_i32x4 as from_integers, f32x4_div as div, f32x4_mul as mul, f32x4_neg as neg,
    f32x4_pmax as max, f32x4_pmin as min, f32x4_splat as splat, f32x4_sqrt as sqrt, f32x4_sub as sub,
    i32x4_add as add_integers, i32x4_dot_i16x8 as dot_words, i32x4_sub as sub_integers, v128 as Quad, v128_and as and,
    v128_or as or,
};

/// The engine chooses them, and on x86 has no more.
pub const REGISTERS: usize = 16;

#[inline(always)]
pub fn mul_add(a: Quad, b: Quad, addend: Quad) -> Quad {
    add(mul(a, b), addend)
}

#[inline(always)]
pub fn is_positive(a: Quad) -> Quad {
    f32x4_gt(a, splat(0.0))
}

#[inline(always)]
pub fn shift_left<const BITS: u32>(a: Quad) -> Quad {
    u32x4_shl(a, BITS)
}

#[inline(always)]
pub fn shift_right<const BITS: u32>(a: Quad) -> Quad {
    u32x4_shr(a, BITS)
}

#[inline(always)]
pub fn shift_right_signed<const BITS: u32>(a: Quad) -> Quad {
    i32x4_shr(a, BITS)
}

#[inline(always)]
pub fn lanes(a: Quad) -> [f32; 4] {
    [f32x4_extract_lane::<0>(a), f32x4_extract_lane::<1>(a), f32x4_extract_lane::<2>(a), f32x4_extract_lane::<3>(a)]
}

#[inline(always)]
pub fn lanes_from(a: Quad, b: Quad, first: usize) -> Quad {
    match first {
        1 => u32x4_shuffle::<1, 2, 3, 4>(a, b),
        2 => u32x4_shuffle::<2, 3, 4, 5>(a, b),
        _ => u32x4_shuffle::<3, 4, 5, 6>(a, b),
    }
}

#[inline(always)]
pub fn interleave(a: Quad, b: Quad) -> [Quad; 2] {
    [u32x4_shuffle::<0, 4, 1, 5>(a, b), u32x4_shuffle::<2, 6, 3, 7>(a, b)]
}

#[inline(always)]
pub fn widen_to_high_halves(a: Quad) -> [Quad; 2] {
    [shift_left::<16>(u32x4_extend_low_u16x8(a)), shift_left::<16>(u32x4_extend_high_u16x8(a))]
}

#[inline(always)]
pub fn high_halves(quads: [Quad; 2]) -> Quad {
    u16x8_narrow_i32x4(shift_right::<16>(quads[0]), shift_right::<16>(quads[1]))
}
