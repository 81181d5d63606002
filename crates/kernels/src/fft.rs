//! A complex FFT of any length, in place, by decimation in frequency. Each lane holds a transform of its own, so no
//! value moves between lanes, and the results are left in digit-reversed order.

use std::f32::consts::FRAC_1_SQRT_2;
use std::f64::consts::TAU;

use super::complex::{Complex, complex, complexes_mut, splat};
use super::simd::{Isa, Simd, Vector, dispatch_f32};

pub struct Fft {
    len: usize,
    passes: Vec<Pass>,
}

/// Splits each block of `radix × stride` values into `radix` shorter transforms.
struct Pass {
    radix: usize,
    stride: usize,
    /// `[stride, radix − 1]`.
    twiddles: Vec<[f32; 2]>,
    /// The `radix` roots of unity.
    roots: Vec<[f32; 2]>,
}

/// `exp(−2πi × turns)`.
pub fn root(turns: f64) -> [f32; 2] {
    let (sin, cos) = (TAU * turns).sin_cos();
    [cos as f32, -sin as f32]
}

/// Odd primes, then fours. A 2 or an 8 can only come last, where there are no twiddles.
fn radices(len: usize) -> Vec<usize> {
    let twos = len.trailing_zeros() as usize;
    let mut radices = Vec::new();
    let mut odd = len >> twos;
    while let Some(prime) = (3..=odd).find(|&factor| odd.is_multiple_of(factor)) {
        radices.push(prime);
        odd /= prime;
    }
    match twos {
        1 => radices.push(2),
        _ if twos % 2 == 1 => radices.extend(std::iter::repeat_n(4, twos / 2 - 1).chain([8])),
        _ => radices.extend(std::iter::repeat_n(4, twos / 2)),
    }
    radices
}

impl Fft {
    pub fn new(len: usize) -> Self {
        let mut stride = len;
        let pass = |radix: usize| {
            let block = stride as f64;
            stride /= radix;
            let powers = (0..stride).flat_map(|index| (1..radix).map(move |power| index * power));
            let roots = (0..radix).map(|index| root(index as f64 / radix as f64)).collect();
            Pass { radix, stride, twiddles: powers.map(|power| root(power as f64 / block)).collect(), roots }
        };
        Self { len, passes: radices(len).into_iter().map(pass).collect() }
    }

    /// Where [`Self::run`] leaves a frequency.
    pub fn position(&self, mut frequency: usize) -> usize {
        let digit = |pass: &Pass| {
            let digit = frequency % pass.radix;
            frequency /= pass.radix;
            digit * pass.stride
        };
        self.passes.iter().map(digit).sum()
    }

    /// How many complex vectors [`Self::run`] needs: the values, then room for one butterfly.
    pub fn work_len(&self) -> usize {
        self.len + self.passes.iter().map(|pass| pass.radix).max().unwrap_or(0)
    }

    pub fn run(&self, isa: Isa, work: &mut [f32]) {
        let Some((first, later)) = self.passes.split_first() else { return };
        dispatch_f32!(isa, |simd| {
            let (values, spare) = complexes_mut(simd, work).split_at_mut(self.len);
            // After the first pass each block is finished alone, while it is in the first-level cache.
            for (passes, block) in [(std::slice::from_ref(first), self.len), (later, first.stride)] {
                for values in values.chunks_exact_mut(block) {
                    for pass in passes {
                        pass.run(simd, values, spare);
                    }
                }
            }
        });
    }
}

impl Pass {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, values: &mut [Complex<S::Vector>], spare: &mut [Complex<S::Vector>]) {
        match (self.radix, self.stride) {
            (2, _) => {
                for pair in values.as_chunks_mut::<2>().0 {
                    *pair = [pair[0] + pair[1], pair[0] - pair[1]];
                }
            }
            (4, 1) => {
                for four in values.as_chunks_mut().0 {
                    *four = butterfly4(*four);
                }
            }
            (8, _) => {
                for eight in values.as_chunks_mut().0 {
                    *eight = butterfly8(simd, *eight);
                }
            }
            (4, _) => self.radix4(simd, values),
            // With a constant length, the butterfly is unrolled into registers.
            (3, _) => self.odd_radix(simd, values, &mut [values[0]; 3]),
            (5, _) => self.odd_radix(simd, values, &mut [values[0]; 5]),
            (radix, _) => self.odd_radix(simd, values, &mut spare[..radix]),
        }
    }

    #[inline(always)]
    fn radix4<S: Simd>(&self, simd: S, values: &mut [Complex<S::Vector>]) {
        let twiddles = self.twiddles.as_chunks::<3>().0;
        for block in values.chunks_exact_mut(4 * twiddles.len()) {
            let (first, rest) = block.split_at_mut(twiddles.len());
            let (second, rest) = rest.split_at_mut(twiddles.len());
            let (third, rest) = rest.split_at_mut(twiddles.len());
            let fourth = &mut rest[..twiddles.len()];
            for (at, twiddles) in twiddles.iter().enumerate() {
                let results = butterfly4([first[at], second[at], third[at], fourth[at]]);
                first[at] = results[0];
                second[at] = results[1] * splat(simd, twiddles[0]);
                third[at] = results[2] * splat(simd, twiddles[1]);
                fourth[at] = results[3] * splat(simd, twiddles[2]);
            }
        }
    }

    /// A direct DFT that takes inputs, and gives outputs, in mirrored pairs. `folded` is as long as the radix.
    #[inline(always)]
    fn odd_radix<S: Simd>(&self, simd: S, values: &mut [Complex<S::Vector>], folded: &mut [Complex<S::Vector>]) {
        let radix = folded.len();
        let stride = self.stride;
        let roots = &self.roots[..radix];
        for block in values.chunks_exact_mut(radix * stride) {
            for (at, twiddles) in self.twiddles.chunks_exact(radix - 1).enumerate() {
                let first = block[at];
                let mut total = first;
                for input in 1..radix / 2 + 1 {
                    let low = block[at + input * stride];
                    let high = block[at + (radix - input) * stride];
                    (folded[input], folded[radix - input]) = (low + high, low - high);
                    total = total + folded[input];
                }
                block[at] = total;
                for output in 1..radix / 2 + 1 {
                    let mut even = first;
                    let mut odd = splat(simd, [0.0; 2]);
                    let mut power = 0;
                    for input in 1..radix / 2 + 1 {
                        power = if power + output < radix { power + output } else { power + output - radix };
                        even = folded[input].scale_add(simd.splat(roots[power][0]), even);
                        odd = folded[radix - input].scale_add(simd.splat(roots[power][1]), odd);
                    }
                    let (mirrored, own) = even.sub_add_i(odd);
                    block[at + output * stride] = own * splat(simd, twiddles[output - 1]);
                    block[at + (radix - output) * stride] = mirrored * splat(simd, twiddles[radix - output - 1]);
                }
            }
        }
    }
}

#[inline(always)]
fn butterfly4<V: Vector>([a, b, c, d]: [Complex<V>; 4]) -> [Complex<V>; 4] {
    let (even, odd, (second, fourth)) = (a + c, b + d, (a - c).sub_add_i(b - d));
    [even + odd, second, even - odd, fourth]
}

#[inline(always)]
fn butterfly8<S: Simd>(simd: S, x: [Complex<S::Vector>; 8]) -> [Complex<S::Vector>; 8] {
    let even = butterfly4([x[0], x[2], x[4], x[6]]);
    let odd = butterfly4([x[1], x[3], x[5], x[7]]);
    let plus = simd.splat(FRAC_1_SQRT_2);
    let minus = simd.splat(-FRAC_1_SQRT_2);
    // `odd[1] × (1 − i)` and `odd[3] × (1 + i)`: with the factors above, turns by one and by three eighths.
    let first = complex(odd[1].re + odd[1].im, odd[1].im - odd[1].re);
    let third = complex(odd[3].re - odd[3].im, odd[3].im + odd[3].re);
    let (out2, out6) = even[2].sub_add_i(odd[2]);
    let out1 = first.scale_add(plus, even[1]);
    let out5 = first.scale_add(minus, even[1]);
    let out3 = third.scale_add(minus, even[3]);
    let out7 = third.scale_add(plus, even[3]);
    [even[0] + odd[0], out1, out2, out3, even[0] - odd[0], out5, out6, out7]
}
