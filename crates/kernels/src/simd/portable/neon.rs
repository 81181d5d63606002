//! A quad in a NEON register. `quad.rs` says what each function computes.

use std::arch::aarch64::*;

pub type Quad = float32x4_t;

pub const REGISTERS: usize = 32;

/// Functions whose bodies are intrinsics that work on registers alone.
macro_rules! on_registers {
    ($(fn $name:ident $(<$bits:ident>)? ($($arguments:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        pub fn $name $(<const $bits: i32>)? ($($arguments)*) -> $result {
            // SAFETY: this file is compiled only for targets that have NEON.
            unsafe { $body }
        }
    )*};
}

on_registers! {
    fn unsigned(a: Quad) -> uint32x4_t { vreinterpretq_u32_f32(a) }
    fn from_bits(a: uint32x4_t) -> Quad { vreinterpretq_f32_u32(a) }

    fn add(a: Quad, b: Quad) -> Quad { vaddq_f32(a, b) }
    fn sub(a: Quad, b: Quad) -> Quad { vsubq_f32(a, b) }
    fn mul(a: Quad, b: Quad) -> Quad { vmulq_f32(a, b) }
    fn div(a: Quad, b: Quad) -> Quad { vdivq_f32(a, b) }
    fn mul_add(a: Quad, b: Quad, addend: Quad) -> Quad { vfmaq_f32(addend, a, b) }
    fn neg(a: Quad) -> Quad { vnegq_f32(a) }
    fn sqrt(a: Quad) -> Quad { vsqrtq_f32(a) }
    fn max(a: Quad, b: Quad) -> Quad { vmaxq_f32(a, b) }
    fn min(a: Quad, b: Quad) -> Quad { vminq_f32(a, b) }
    fn is_positive(a: Quad) -> Quad { from_bits(vcgtzq_f32(a)) }
    fn and(a: Quad, b: Quad) -> Quad { from_bits(vandq_u32(unsigned(a), unsigned(b))) }
    fn or(a: Quad, b: Quad) -> Quad { from_bits(vorrq_u32(unsigned(a), unsigned(b))) }
    fn add_integers(a: Quad, b: Quad) -> Quad { from_bits(vaddq_u32(unsigned(a), unsigned(b))) }
    fn sub_integers(a: Quad, b: Quad) -> Quad { from_bits(vsubq_u32(unsigned(a), unsigned(b))) }
    fn dot_words(a: Quad, b: Quad) -> Quad {
        let [a, b] = [vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b)];
        vreinterpretq_f32_s32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
    }
    fn from_integers(a: Quad) -> Quad { vcvtq_f32_s32(vreinterpretq_s32_f32(a)) }
    fn shift_left<BITS>(a: Quad) -> Quad { from_bits(vshlq_n_u32::<BITS>(unsigned(a))) }
    fn shift_right<BITS>(a: Quad) -> Quad { from_bits(vshrq_n_u32::<BITS>(unsigned(a))) }
    fn shift_right_signed<BITS>(a: Quad) -> Quad {
        vreinterpretq_f32_s32(vshrq_n_s32::<BITS>(vreinterpretq_s32_f32(a)))
    }

    fn splat(value: f32) -> Quad { vdupq_n_f32(value) }
    fn lanes(a: Quad) -> [f32; 4] {
        [vgetq_lane_f32::<0>(a), vgetq_lane_f32::<1>(a), vgetq_lane_f32::<2>(a), vgetq_lane_f32::<3>(a)]
    }
    fn lanes_from(a: Quad, b: Quad, first: usize) -> Quad {
        match first {
            1 => vextq_f32::<1>(a, b),
            2 => vextq_f32::<2>(a, b),
            _ => vextq_f32::<3>(a, b),
        }
    }
    fn interleave(a: Quad, b: Quad) -> [Quad; 2] { [vzip1q_f32(a, b), vzip2q_f32(a, b)] }
    fn widen_to_high_halves(a: Quad) -> [Quad; 2] {
        let halves = vreinterpretq_u16_f32(a);
        [from_bits(vshll_n_u16::<16>(vget_low_u16(halves))), from_bits(vshll_high_n_u16::<16>(halves))]
    }
    fn high_halves(quads: [Quad; 2]) -> Quad {
        vreinterpretq_f32_u16(vuzp2q_u16(vreinterpretq_u16_f32(quads[0]), vreinterpretq_u16_f32(quads[1])))
    }
}
