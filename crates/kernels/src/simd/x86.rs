//! AVX2 and AVX-512. A token can only come from `detect`, and a vector only from a token, so holding either proves
//! that the processor has the instructions.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Sub};

use half::bf16;

use super::{LEAST_MANTISSA, MOST_LANES, Simd, Vector, dot_pairs_by_halves};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

#[derive(Clone, Copy, Debug)]
pub struct Avx512<const BF16: bool>(());

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ymm(__m256);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Zmm(__m512);

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let vectors = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        (vectors && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("lzcnt")).then_some(Self(()))
    }
}

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let base = Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        (base && (!BF16 || is_x86_feature_detected!("avx512bf16"))).then_some(Self(()))
    }

    pub fn without_bf16(self) -> Avx512<false> {
        Avx512(())
    }
}

/// Methods whose bodies are intrinsics that work on registers alone.
macro_rules! on_registers {
    ($(fn $name:ident($($arguments:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($($arguments)*) -> $result {
            // SAFETY: `self` proves that the processor has the instructions.
            unsafe { $body }
        }
    )*};
}

macro_rules! operators {
    ($vector:ident: $($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl $trait for $vector {
            type Output = Self;
            on_registers! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}
operators!(Ymm: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(Zmm: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for Ymm {
    on_registers! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn mul_sub(self, factor: Self, less: Self) -> Self { Self(_mm256_fmsub_ps(self.0, factor.0, less.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn recip(self) -> Self {
            let guess = _mm256_rcp_ps(self.0);
            Self(_mm256_fmadd_ps(guess, _mm256_fnmadd_ps(guess, self.0, _mm256_set1_ps(1.0)), guess))
        }
        fn rsqrt(self) -> Self {
            let guess = _mm256_rsqrt_ps(self.0);
            let error = _mm256_fnmadd_ps(_mm256_mul_ps(guess, self.0), guess, _mm256_set1_ps(1.0));
            Self(_mm256_fmadd_ps(_mm256_mul_ps(guess, _mm256_set1_ps(0.5)), error, guess))
        }
        fn split_exponent(self) -> (Self, Self) {
            let bits = _mm256_castps_si256(self.0);
            let exponent = _mm256_srai_epi32::<23>(_mm256_sub_epi32(bits, _mm256_set1_epi32(LEAST_MANTISSA)));
            let mantissa = _mm256_sub_epi32(bits, _mm256_slli_epi32::<23>(exponent));
            (Self(_mm256_cvtepi32_ps(exponent)), Self(_mm256_castsi256_ps(mantissa)))
        }
        fn lanes_from(self, next: Self, first: usize) -> Self {
            let lanes = _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(first as i32));
            let is_next = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(lanes));
            let own = _mm256_permutevar8x32_ps(self.0, lanes);
            let next = _mm256_permutevar8x32_ps(next.0, lanes);
            Self(_mm256_blendv_ps(own, next, is_next))
        }
        fn max(self, other: Self) -> Self { Self(_mm256_max_ps(other.0, self.0)) }
        fn min(self, other: Self) -> Self { Self(_mm256_min_ps(other.0, self.0)) }
        fn where_positive(self, test: Self) -> Self {
            Self(_mm256_and_ps(self.0, _mm256_cmp_ps::<_CMP_GT_OQ>(test.0, _mm256_setzero_ps())))
        }
        fn sum_lanes(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn max_lane(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        fn bits_to_exponent(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))))
        }
        fn unpair(self) -> (Self, Self) {
            let bits = _mm256_castps_si256(self.0);
            let second = _mm256_and_si256(bits, _mm256_set1_epi32(!0xffff));
            (Self(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits))), Self(_mm256_castsi256_ps(second)))
        }
        fn round_to_bf16(self) -> Self {
            let bits = _mm256_castps_si256(self.0);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let raised = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7fff));
            Self(_mm256_castsi256_ps(_mm256_and_si256(raised, _mm256_set1_epi32(!0xffff))))
        }
        fn pair(self, second: Self) -> Self {
            let first = _mm256_srli_epi32::<16>(_mm256_castps_si256(self.0));
            Self(_mm256_or_ps(_mm256_castsi256_ps(first), second.0))
        }
    }
}

impl Vector for Zmm {
    on_registers! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn mul_sub(self, factor: Self, less: Self) -> Self { Self(_mm512_fmsub_ps(self.0, factor.0, less.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn recip(self) -> Self {
            let guess = _mm512_rcp14_ps(self.0);
            Self(_mm512_fmadd_ps(guess, _mm512_fnmadd_ps(guess, self.0, _mm512_set1_ps(1.0)), guess))
        }
        fn rsqrt(self) -> Self {
            let guess = _mm512_rsqrt14_ps(self.0);
            let error = _mm512_fnmadd_ps(_mm512_mul_ps(guess, self.0), guess, _mm512_set1_ps(1.0));
            Self(_mm512_fmadd_ps(_mm512_mul_ps(guess, _mm512_set1_ps(0.5)), error, guess))
        }
        fn split_exponent(self) -> (Self, Self) {
            let bits = _mm512_castps_si512(self.0);
            let exponent = _mm512_srai_epi32::<23>(_mm512_sub_epi32(bits, _mm512_set1_epi32(LEAST_MANTISSA)));
            let mantissa = _mm512_sub_epi32(bits, _mm512_slli_epi32::<23>(exponent));
            (Self(_mm512_cvtepi32_ps(exponent)), Self(_mm512_castsi512_ps(mantissa)))
        }
        fn lanes_from(self, next: Self, first: usize) -> Self {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            Self(_mm512_permutex2var_ps(self.0, _mm512_add_epi32(lanes, _mm512_set1_epi32(first as i32)), next.0))
        }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(other.0, self.0)) }
        fn min(self, other: Self) -> Self { Self(_mm512_min_ps(other.0, self.0)) }
        fn where_positive(self, test: Self) -> Self {
            Self(_mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(test.0, _mm512_setzero_ps()), self.0))
        }
        fn sum_lanes(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn max_lane(self) -> f32 { _mm512_reduce_max_ps(self.0) }
        fn bits_to_exponent(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))))
        }
        fn unpair(self) -> (Self, Self) {
            let bits = _mm512_castps_si512(self.0);
            let second = _mm512_and_si512(bits, _mm512_set1_epi32(!0xffff));
            (Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits))), Self(_mm512_castsi512_ps(second)))
        }
        fn round_to_bf16(self) -> Self {
            let bits = _mm512_castps_si512(self.0);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let raised = _mm512_add_epi32(_mm512_add_epi32(bits, odd), _mm512_set1_epi32(0x7fff));
            Self(_mm512_castsi512_ps(_mm512_and_si512(raised, _mm512_set1_epi32(!0xffff))))
        }
        fn pair(self, second: Self) -> Self {
            let first = _mm512_srli_epi32::<16>(_mm512_castps_si512(self.0));
            Self(_mm512_or_ps(_mm512_castsi512_ps(first), second.0))
        }
    }
}

impl Simd for Avx2 {
    type Vector = Ymm;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,bmi2,lzcnt")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` saw these features.
        unsafe { with_avx2(kernel) }
    }

    on_registers! {
        fn splat(self, value: f32) -> Ymm { Ymm(_mm256_set1_ps(value)) }
        fn transpose(self, square: &mut [Ymm; MOST_LANES]) -> () {
            // The corners of 4 × 4 change places, and then two perfect shuffles turn each.
            for row in 0..4 {
                let upper = square[row].0;
                let lower = square[row + 4].0;
                square[row] = Ymm(_mm256_permute2f128_ps::<0x20>(upper, lower));
                square[row + 4] = Ymm(_mm256_permute2f128_ps::<0x31>(upper, lower));
            }
            for _ in 0..2 {
                let before = *square;
                for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
                    square[to] = Ymm(_mm256_unpacklo_ps(before[from].0, before[from + 2].0));
                    square[to + 1] = Ymm(_mm256_unpackhi_ps(before[from].0, before[from + 2].0));
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> Ymm {
        // SAFETY: the caller promises 8 readable values.
        unsafe { Ymm(_mm256_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> Ymm {
        // SAFETY: the caller promises 8 readable values.
        unsafe {
            Ymm(_mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))))
        }
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, values: Ymm) {
        // SAFETY: the caller promises 8 writable values.
        unsafe { _mm256_storeu_ps(to, values.0) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, values: Ymm) {
        // SAFETY: the caller promises 8 writable values.
        unsafe {
            let bits = _mm256_srli_epi32::<16>(_mm256_castps_si256(values.round_to_bf16().0));
            let halves = _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256::<1>(bits));
            _mm_storeu_si128(to.cast(), halves);
        }
    }
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type Vector = Zmm;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2,lzcnt")]
        fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,bmi2,lzcnt")]
        fn with_avx512_bf16<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `detect` saw these features.
        unsafe { if BF16 { with_avx512_bf16(kernel) } else { with_avx512(kernel) } }
    }

    on_registers! {
        fn splat(self, value: f32) -> Zmm { Zmm(_mm512_set1_ps(value)) }
        fn transpose(self, square: &mut [Zmm; MOST_LANES]) -> () {
            let first_halves = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let second_halves = _mm512_add_epi32(first_halves, _mm512_set1_epi32(8));
            // Each perfect shuffle rotates a word's index by one bit, so four of them swap its row and column.
            for _ in 0..4 {
                let before = *square;
                for row in 0..8 {
                    let upper = before[row].0;
                    let lower = before[row + 8].0;
                    square[2 * row] = Zmm(_mm512_permutex2var_ps(upper, first_halves, lower));
                    square[2 * row + 1] = Zmm(_mm512_permutex2var_ps(upper, second_halves, lower));
                }
            }
        }
        fn round_and_pair(self, first: Zmm, second: Zmm) -> Zmm {
            if BF16 {
                let halves = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second.0, first.0));
                let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                let partners = _mm512_slli_epi32::<16>(_mm512_add_epi32(lanes, _mm512_set1_epi32(16)));
                Zmm(_mm512_castsi512_ps(_mm512_permutexvar_epi16(_mm512_or_si512(lanes, partners), halves)))
            } else {
                first.round_to_bf16().pair(second.round_to_bf16())
            }
        }
        fn dot_pairs(self, left: Zmm, right: Zmm, sum: Zmm) -> Zmm {
            if BF16 {
                let (left, right) = (transmute::<__m512, __m512bh>(left.0), transmute::<__m512, __m512bh>(right.0));
                Zmm(_mm512_dpbf16_ps(sum.0, left, right))
            } else {
                dot_pairs_by_halves(left, right, sum)
            }
        }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> Zmm {
        // SAFETY: the caller promises 16 readable values.
        unsafe { Zmm(_mm512_loadu_ps(from)) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> Zmm {
        // SAFETY: the caller promises 16 readable values.
        unsafe {
            Zmm(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))))
        }
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, values: Zmm) {
        // SAFETY: the caller promises 16 writable values.
        unsafe { _mm512_storeu_ps(to, values.0) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, values: Zmm) {
        // SAFETY: the caller promises 16 writable values, and `detect` saw the conversion where it is used.
        unsafe {
            let halves = if BF16 {
                transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(values.0))
            } else {
                _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(_mm512_castps_si512(values.round_to_bf16().0)))
            };
            _mm256_storeu_si256(to.cast(), halves);
        }
    }
}
