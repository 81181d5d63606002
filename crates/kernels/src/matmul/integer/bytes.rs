//! 16-bit integers as a high and a low byte, for ARM's `sdot`, which multiplies only bytes.
//!
//! The product of the two low bytes is left out, so three instructions do the work of four in f32. To keep that product
//! small, a row is scaled by its peak, and fills the high byte.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::{Form, LEAST_LENGTH, VECTORS};
use crate::simd::{Portable, Simd};

/// Of a scaled row.
const PEAK: f32 = 127.0 * 256.0;
/// So many values lie as four words of high bytes, then four of low bytes.
const GROUP: usize = 16;
const WIDTH: usize = VECTORS * Portable::LANES;

/// Proof that the processor has `sdot`.
#[derive(Clone, Copy)]
pub(super) struct Bytes(());

impl Bytes {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

impl Form<Portable> for Bytes {
    const TALLEST: usize = 2;

    fn round_rows(self, _: Portable, values: &[f32], len: usize, words: &mut [f32], scales: &mut [f32]) {
        for ((row, words), scale) in values.chunks_exact(len).zip(words.chunks_exact_mut(len / 2)).zip(scales) {
            // SAFETY: `self` proves that the processor has NEON.
            *scale = unsafe { round_row(row, words) };
        }
    }

    #[inline(always)]
    unsafe fn sums<const HEIGHT: usize>(
        self,
        simd: Portable,
        left: *const f32,
        right: *const f32,
        depth: usize,
    ) -> [[<Portable as Simd>::Vector; VECTORS]; HEIGHT] {
        // SAFETY: `self` proves that the processor has `sdot`, and the caller answers for the pointers.
        let sums = unsafe { sums::<HEIGHT>(left, right, depth) };
        sums.map(|row| std::array::from_fn(|vector| simd.load(&row[vector * Portable::LANES..])))
    }
}

/// Gives the row's scale.
#[target_feature(enable = "neon")]
fn round_row(row: &[f32], words: &mut [f32]) -> f32 {
    // SAFETY: the slice has just been cut to a register's length.
    let load = |values: &[f32]| unsafe { vld1q_f32(values[..4].as_ptr()) };
    // Unlike `f32::max`, these keep a NaN.
    let mut peaks = vdupq_n_f32(LEAST_LENGTH);
    for four in row.chunks_exact(4) {
        peaks = vmaxq_f32(peaks, vabsq_f32(load(four)));
    }
    let peak = vmaxvq_f32(peaks);
    let factor = PEAK / peak;
    let round = |four: &[f32]| vmovn_s32(vcvtnq_s32_f32(vmulq_n_f32(load(four), factor)));
    for (group, words) in row.chunks_exact(GROUP).zip(words.chunks_exact_mut(GROUP / 2)) {
        let first = vcombine_s16(round(group), round(&group[4..]));
        let second = vcombine_s16(round(&group[8..]), round(&group[12..]));
        // The high byte is rounded, since the low one counts with its sign.
        let high = vcombine_s8(vqrshrn_n_s16::<8>(first), vqrshrn_n_s16::<8>(second));
        let low = vcombine_s8(vmovn_s16(first), vmovn_s16(second));
        // SAFETY: `words` has the length of two registers.
        unsafe { vst1q_s8_x2(words.as_mut_ptr().cast(), int8x16x2_t(high, low)) };
    }
    peak / PEAK
}

/// Adds to each lane of `sum` the dot product of its four bytes of `right` with one word of `left`. The intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const WORD: usize>(sum: &mut int32x4_t, left: int8x16_t, right: int8x16_t) {
    // SAFETY: it works on registers alone.
    unsafe {
        asm!(
            "sdot {sum:v}.4s, {right:v}.16b, {left:v}.4b[{word}]",
            sum = inout(vreg) *sum, right = in(vreg) right, left = in(vreg) left, word = const WORD,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
}

/// # Safety
/// As for [`Form::sums`].
#[target_feature(enable = "dotprod")]
#[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the sums in registers")]
unsafe fn sums<const HEIGHT: usize>(left: *const f32, right: *const f32, depth: usize) -> [[f32; WIDTH]; HEIGHT] {
    // SAFETY: the caller answers for these rows and steps.
    let read = |from: *const f32, at: usize| unsafe { vld1q_s8(from.add(at).cast()) };
    // Of high bytes with high ones, and of high bytes with low ones.
    let [mut highs, mut mixed] = [[[vdupq_n_s32(0); WIDTH / 4]; HEIGHT]; 2];
    for step in (0..depth).step_by(GROUP / 2) {
        let mut tokens = [[vdupq_n_s8(0); 2]; HEIGHT];
        for row in 0..HEIGHT {
            tokens[row] = [read(left, row * depth + step), read(left, row * depth + step + 4)];
        }
        macro_rules! add_words {
            ($($word:literal)*) => {$(
                for quad in 0..WIDTH / 4 {
                    let at = (step + $word) * WIDTH + 4 * quad;
                    let [high, low] = [read(right, at), read(right, at + 4 * WIDTH)];
                    for row in 0..HEIGHT {
                        sdot::<$word>(&mut mixed[row][quad], tokens[row][0], low);
                        sdot::<$word>(&mut highs[row][quad], tokens[row][0], high);
                        sdot::<$word>(&mut mixed[row][quad], tokens[row][1], high);
                    }
                }
            )*};
        }
        add_words!(0 1 2 3);
    }
    let mut sums = [[0.0; WIDTH]; HEIGHT];
    for row in 0..HEIGHT {
        for (quad, out) in sums[row].chunks_exact_mut(4).enumerate() {
            let sum = vfmaq_n_f32(vcvtq_f32_s32(mixed[row][quad]), vcvtq_f32_s32(highs[row][quad]), 256.0);
            // SAFETY: `out` has a register's length.
            unsafe { vst1q_f32(out.as_mut_ptr(), vmulq_n_f32(sum, 256.0)) };
        }
    }
    sums
}
