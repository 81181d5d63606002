//! Products of 16-bit integers, of which AVX2 and WebAssembly do twice as many as of f32 in the same time.
//!
//! Each token and each output's weights are scaled to the same length by themselves. So no sum can overflow, a token's
//! result depends on no other, and the rounding is about 75 dB down, where that of bf16 is 53.
//! ARM takes them apart into bytes.

#[cfg(target_arch = "aarch64")]
mod bytes;

use super::Start;
use crate::Floats;
#[cfg(target_arch = "x86_64")]
use crate::simd::Avx2;
use crate::simd::{Isa, MOST_LANES, Portable, Simd, Vector};

/// Of a scaled row. Every value of one fits in an i16, and the dot product of two in an i32.
const LENGTH: f32 = 32_000.0;
/// A row that is shorter is scaled as if it had this length.
const LEAST_LENGTH: f32 = 1e-15;
/// The vectors of outputs that the kernel takes at once, and the most tokens.
const VECTORS: usize = 2;
const ROWS: usize = 6;

/// How a row's integers lie in its words, and so how two rows are multiplied.
trait Form<S: Simd>: Copy {
    /// The most tokens whose sums fit in registers.
    const TALLEST: usize;

    fn round_rows(self, simd: S, values: &[f32], len: usize, words: &mut [f32], scales: &mut [f32]);

    /// The dot products of `HEIGHT` tokens with a panel's outputs.
    ///
    /// # Safety
    /// `left` must be readable for `HEIGHT` rows of `depth` words, and `right` for a panel of that depth.
    unsafe fn sums<const HEIGHT: usize>(
        self,
        simd: S,
        left: *const f32,
        right: *const f32,
        depth: usize,
    ) -> [[S::Vector; VECTORS]; HEIGHT];
}

/// A vector's lanes as words of two i16, or as one i32.
trait Integers: Simd {
    /// Rounds both to i16, and makes words of them in any fixed order.
    fn to_words(self, first: Self::Vector, second: Self::Vector) -> Self::Vector;
    /// The i32 of `sum` plus the dot product of each lane's two words.
    fn dot_words(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector;
    fn to_floats(self, sum: Self::Vector) -> Self::Vector;
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Avx2, Integers, Simd};

    type Ymm = <Avx2 as Simd>::Vector;

    // SAFETY: in each method `self` proves that the processor has the instructions, and a vector is any 256 bits.
    impl Integers for Avx2 {
        #[inline(always)]
        fn to_words(self, first: Ymm, second: Ymm) -> Ymm {
            // SAFETY: as above.
            unsafe {
                let [first, second] = transmute::<[Ymm; 2], [__m256; 2]>([first, second]);
                transmute(_mm256_packs_epi32(_mm256_cvtps_epi32(first), _mm256_cvtps_epi32(second)))
            }
        }

        #[inline(always)]
        fn dot_words(self, left: Ymm, right: Ymm, sum: Ymm) -> Ymm {
            // SAFETY: as above.
            unsafe {
                let [left, right, sum] = transmute::<[Ymm; 3], [__m256i; 3]>([left, right, sum]);
                transmute(_mm256_add_epi32(sum, _mm256_madd_epi16(left, right)))
            }
        }

        #[inline(always)]
        fn to_floats(self, sum: Ymm) -> Ymm {
            // SAFETY: as above.
            unsafe { transmute(_mm256_cvtepi32_ps(transmute::<Ymm, __m256i>(sum))) }
        }
    }
}

impl Integers for Portable {
    #[inline(always)]
    fn to_words(self, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        Self::Vector::words(first, second)
    }

    #[inline(always)]
    fn dot_words(self, left: Self::Vector, right: Self::Vector, sum: Self::Vector) -> Self::Vector {
        sum.add_dot_of_words(left, right)
    }

    #[inline(always)]
    fn to_floats(self, sum: Self::Vector) -> Self::Vector {
        sum.integers_to_floats()
    }
}

macro_rules! dispatch_integers {
    ($isa:expr, |$simd:ident, $form:ident| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => $simd.enter(
                #[inline(always)]
                || {
                    let $form = Pairs;
                    $body
                },
            ),
            _ => 'portable: {
                let $simd = Portable;
                #[cfg(target_arch = "aarch64")]
                if let Some($form) = bytes::Bytes::detect() {
                    break 'portable $body;
                }
                let $form = Pairs;
                break 'portable $body;
            }
        }
    };
}

/// Whether these products are faster than any others on `isa`.
pub fn integers_are_fastest(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(_) => true,
        // Without `sdot`, NEON multiplies no more i16 at once than f32.
        #[cfg(target_arch = "aarch64")]
        _ => bytes::Bytes::detect().is_some(),
        #[cfg(not(target_arch = "aarch64"))]
        _ => cfg!(target_feature = "simd128"),
    }
}

/// Rows of words, and what each is multiplied by to give its values again.
#[derive(Default)]
pub struct Rounded {
    words: Floats,
    scales: Floats,
}

impl Rounded {
    /// From rows of `len` values, which is a multiple of [`MOST_LANES`].
    fn fill(&mut self, isa: Isa, values: &[f32], len: usize) {
        assert!(len.is_multiple_of(MOST_LANES) && values.len().is_multiple_of(len));
        let words = self.words.resize(values.len() / 2);
        let scales = self.scales.resize((values.len() / len).next_multiple_of(MOST_LANES));
        dispatch_integers!(isa, |simd, form| form.round_rows(simd, values, len, words, scales));
    }

    /// From weights `[outputs, inputs]`, to panel after panel of `[inputs / 2, VECTORS × lanes]`.
    pub fn pack(&mut self, isa: Isa, weights: &[f32], inputs: usize) {
        self.fill(isa, weights, inputs);
        let width = dispatch_integers!(isa, |simd, _form| VECTORS * simd.lanes());
        for panel in self.words.chunks_exact_mut(width * inputs / 2) {
            for (output, words) in panel.to_vec().chunks_exact(inputs / 2).enumerate() {
                panel.chunks_exact_mut(width).zip(words).for_each(|(row, &word)| row[output] = word);
            }
        }
    }

    /// `out = start + tokens × weights`, where this is the scratch for the `tokens`, each of so many `inputs`.
    pub fn multiply(&mut self, isa: Isa, tokens: &[f32], inputs: usize, weights: &Self, start: Start, out: &mut [f32]) {
        self.fill(isa, tokens, inputs);
        let product = Product { tokens: self, weights, depth: inputs / 2, start };
        dispatch_integers!(isa, |simd, form| product.sweep(simd, form, out));
    }
}

/// Two i16 in each word.
#[derive(Clone, Copy)]
struct Pairs;

impl<S: Integers> Form<S> for Pairs {
    const TALLEST: usize = if S::REGISTERS < 16 { 2 } else { ROWS };

    #[inline(always)]
    fn round_rows(self, simd: S, values: &[f32], len: usize, words: &mut [f32], scales: &mut [f32]) {
        let groups = values.chunks(S::LANES * len).zip(words.chunks_mut(S::LANES * len / 2));
        for ((values, words), scales) in groups.zip(simd.vectors_mut(scales)) {
            let mut squares = [simd.splat(0.0); MOST_LANES];
            for (row, squares) in values.chunks_exact(len).zip(&mut squares) {
                let mut sums = [simd.splat(0.0); 2];
                for pair in row.chunks_exact(2 * S::LANES) {
                    let [first, second] = [simd.load(pair), simd.load(&pair[S::LANES..])];
                    sums = [first.mul_add(first, sums[0]), second.mul_add(second, sums[1])];
                }
                *squares = sums[0] + sums[1];
            }
            *scales = simd.lane_sums(squares).sqrt().max(simd.splat(LEAST_LENGTH)) * simd.splat(LENGTH.recip());
            let mut factors = [0.0f32; MOST_LANES];
            simd.store(&mut factors, simd.splat(1.0) / *scales);
            for ((row, words), factor) in values.chunks_exact(len).zip(words.chunks_exact_mut(len / 2)).zip(factors) {
                let factor = simd.splat(factor);
                for (pair, out) in row.chunks_exact(2 * S::LANES).zip(words.chunks_exact_mut(S::LANES)) {
                    simd.store(out, simd.to_words(simd.load(pair) * factor, simd.load(&pair[S::LANES..]) * factor));
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the sums in registers")]
    unsafe fn sums<const HEIGHT: usize>(
        self,
        simd: S,
        left: *const f32,
        right: *const f32,
        depth: usize,
    ) -> [[S::Vector; VECTORS]; HEIGHT] {
        let width = VECTORS * S::LANES;
        let mut sums = [[simd.splat(0.0); VECTORS]; HEIGHT];
        for step in 0..depth {
            // SAFETY: the caller answers for these rows and steps.
            unsafe {
                let columns =
                    [simd.read_f32(right.add(step * width)), simd.read_f32(right.add(step * width + S::LANES))];
                for row in 0..HEIGHT {
                    let word = simd.splat(left.add(row * depth + step).read());
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.dot_words(word, columns[vector], sums[row][vector]);
                    }
                }
            }
        }
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                sums[row][vector] = simd.to_floats(sums[row][vector]);
            }
        }
        sums
    }
}

struct Product<'a> {
    tokens: &'a Rounded,
    weights: &'a Rounded,
    /// In words.
    depth: usize,
    start: Start<'a>,
}

impl Product<'_> {
    /// Cuts the tokens into tiles of nearly equal height, since a last tile of one or two rows would be slow.
    #[inline(always)]
    fn sweep<S: Simd, F: Form<S>>(&self, simd: S, form: F, out: &mut [f32]) {
        let tokens = self.tokens.words.len() / self.depth;
        let outputs = self.weights.words.len() / self.depth;
        assert!(out.len() == tokens * outputs && outputs.is_multiple_of(VECTORS * S::LANES));
        let tallest = F::TALLEST;
        let tiles = tokens.div_ceil(tallest);
        let [height, taller] = [tokens / tiles, tokens % tiles];
        for column in (0..outputs).step_by(VECTORS * S::LANES) {
            let mut row = 0;
            for tile in 0..tiles {
                let height = height + usize::from(tile < taller);
                // The bound lets the compiler drop the taller tiles.
                match height.clamp(1, tallest) {
                    1 => self.tile::<S, 1>(simd, form, row, column, outputs, out),
                    2 => self.tile::<S, 2>(simd, form, row, column, outputs, out),
                    3 => self.tile::<S, 3>(simd, form, row, column, outputs, out),
                    4 => self.tile::<S, 4>(simd, form, row, column, outputs, out),
                    5 => self.tile::<S, 5>(simd, form, row, column, outputs, out),
                    _ => self.tile::<S, ROWS>(simd, form, row, column, outputs, out),
                }
                row += height;
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the sums in registers")]
    fn tile<S: Simd, const HEIGHT: usize>(
        &self,
        simd: S,
        form: impl Form<S>,
        first: usize,
        column: usize,
        outputs: usize,
        out: &mut [f32],
    ) {
        let Self { tokens, weights, depth, start } = *self;
        let width = VECTORS * S::LANES;
        let left = tokens.words[first * depth..][..HEIGHT * depth].as_ptr();
        let right = weights.words[column * depth..][..width * depth].as_ptr();
        // SAFETY: `left` and `right` have just been cut to these rows and steps.
        let sums = unsafe { form.sums::<HEIGHT>(simd, left, right, depth) };
        let token_scales = &tokens.scales[first..][..HEIGHT];
        let out = out[first * outputs + column..][..(HEIGHT - 1) * outputs + width].as_mut_ptr();
        let (start, start_stride) = match start {
            Start::Zero => (super::ZEROS.0[..width].as_ptr(), 0),
            Start::Row(bias) => (bias[column..][..width].as_ptr(), 0),
            Start::Output => (out.cast_const(), outputs),
        };
        let scales = &weights.scales[column..][..width];
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                let at = vector * S::LANES;
                let sum = sums[row][vector] * simd.load(&scales[at..]);
                // SAFETY: `out` and `start` have just been cut to these rows and columns.
                unsafe {
                    let start = simd.read_f32(start.add(row * start_stride + at));
                    simd.write_f32(out.add(row * outputs + at), sum.mul_add(simd.splat(token_scales[row]), start));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn product(isa: Isa, tokens: &[f32], inputs: usize, matrix: &[f32], start: Start) -> Vec<f32> {
        let mut weights = Rounded::default();
        weights.pack(isa, matrix, inputs);
        let mut out = vec![0.5; tokens.len() / inputs * (matrix.len() / inputs)];
        Rounded::default().multiply(isa, tokens, inputs, &weights, start, &mut out);
        out
    }

    fn dot(left: &[f32], right: &[f32]) -> f64 {
        left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
    }

    /// The first rows are the extremes: the largest sum, the largest value, and nothing.
    fn rows(random: &mut Random, count: usize, len: usize) -> Vec<f32> {
        let row = |row: usize| {
            let size = random.within(4.0).exp();
            let value = |at: usize| [1.0, -f32::from(at == 3), 0.0].get(row).copied().unwrap_or(random.normal()) * size;
            Vec::from_iter((0..len).map(value))
        };
        (0..count).flat_map(row).collect()
    }

    #[test]
    fn products_are_near_the_plain_sums_and_a_tokens_bits_are_its_own() {
        for (isa, count) in Isa::available().into_iter().flat_map(|isa| [1, 2, 3, 4, 11, 19].map(|count| (isa, count)))
        {
            let mut random = Random::new("integers", &[count as u64]);
            let [inputs, outputs] = [40, 4].map(|most| 16 * (1 + random.below(most)));
            let [tokens, matrix] = [count, outputs].map(|count| rows(&mut random, count, inputs));
            let bias = Vec::from_iter((0..outputs).map(|_| random.normal()));
            let starts = [(Start::Zero, vec![0.0; outputs]), (Start::Output, vec![0.5; outputs])];
            for (start, added) in starts.into_iter().chain([(Start::Row(&bias), bias.clone())]) {
                let all = product(isa, &tokens, inputs, &matrix, start);
                for (token, got) in tokens.chunks(inputs).zip(all.chunks(outputs)) {
                    assert_eq!(product(isa, token, inputs, &matrix, start), got);
                    for ((weights, got), added) in matrix.chunks(inputs).zip(got).zip(&added) {
                        // No value is off by more than half a step.
                        let lengths = (dot(token, token) * dot(weights, weights)).sqrt();
                        let limit = lengths * (inputs as f64).sqrt() / f64::from(LENGTH) + 1e-6;
                        assert!((f64::from(got - added) - dot(token, weights)).abs() < limit, "{isa:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_nan_comes_through() {
        for isa in Isa::available() {
            assert!(product(isa, &[f32::NAN; 16], 16, &[1.0; 256], Start::Zero).iter().all(|value| value.is_nan()));
        }
    }
}
