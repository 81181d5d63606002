//! The power spectra of several frames at once, in single precision. Each frame has a lane, so no value moves between
//! lanes after the samples are read, and the order of the transform's results costs nothing.

use std::f64::consts::TAU;

use super::framing::precise_window;
use crate::config::MelConfig;
use crate::kernels::cpu::complex::{Complex, splat};
use crate::kernels::cpu::simd::{MOST_LANES, Simd, Vector};

/// The usual rounding error in a bin, as a share of the windowed frame's norm.
const ROUNDING: f32 = 1e-7;

/// A root of unity: its real and its imaginary part.
type Root = [f32; 2];

/// As in [`Spectrum`](super::spectrum::Spectrum), the even and odd samples share a transform of half the length.
pub struct LaneSpectra {
    /// Halved, since taking the parts apart doubles them.
    window: Vec<f32>,
    /// For each pass of radix 4, the three roots of each butterfly in a block.
    passes: Vec<Vec<[Root; 3]>>,
    bins: Vec<Bin>,
}

struct Bin {
    /// Places in the transform, whose results are in bit-reversed order.
    own: usize,
    mirror: usize,
    /// Brings the odd samples' part into phase.
    turn: Root,
}

impl LaneSpectra {
    /// For the lowest so many `bins`, if the frame's length is a power of two.
    pub fn new(config: &MelConfig, bins: usize) -> Option<Self> {
        let length = config.n_fft / 2;
        if !config.n_fft.is_power_of_two() || config.n_fft < MOST_LANES {
            return None;
        }
        let root = |turns: f64| [(TAU * turns).cos() as f32, -(TAU * turns).sin() as f32];
        let blocks = std::iter::successors(Some(length), |block| Some(block / 4)).take_while(|&block| block >= 4);
        let roots = |block: usize, index: usize| [1, 2, 3].map(|power| root((power * index) as f64 / block as f64));
        let place = |bin: usize| (bin % length).reverse_bits() >> (usize::BITS - length.ilog2());
        let turn = |bin: usize| root(bin as f64 / config.n_fft as f64 + 0.25);
        Some(Self {
            window: precise_window(config).iter().map(|weight| (weight / 2.0) as f32).collect(),
            passes: blocks.map(|block| (0..block / 4).map(|index| roots(block, index)).collect()).collect(),
            bins: (0..bins).map(|bin| Bin { own: place(bin), mirror: place(length - bin), turn: turn(bin) }).collect(),
        })
    }

    #[inline(always)]
    pub fn scratch<S: Simd>(&self, simd: S) -> Vec<Complex<S::Vector>> {
        vec![Complex { re: simd.splat(0.0), im: simd.splat(0.0) }; self.window.len() / 2]
    }

    /// Writes `[bins, lanes]` for the frames at `starts`. Returns the error to expect in each frame's magnitudes.
    #[inline(always)]
    pub fn powers<S: Simd>(
        &self,
        simd: S,
        samples: &[f32],
        starts: &[u32],
        values: &mut [Complex<S::Vector>],
        powers: &mut [f32],
    ) -> S::Vector {
        let norm = self.read(simd, samples, starts, values);
        // After the first pass each quarter is finished alone, while it is in the nearest cache.
        quarter_blocks(simd, values, &self.passes[0]);
        for quarter in values.chunks_exact_mut(self.passes[0].len()) {
            for roots in &self.passes[1..] {
                quarter_blocks(simd, quarter, roots);
            }
            if quarter.len().ilog2() % 2 == 1 {
                for pair in quarter.as_chunks_mut().0 {
                    let [first, second] = *pair;
                    *pair = [first + second, first - second];
                }
            }
        }
        for (bin, power) in self.bins.iter().zip(powers.chunks_exact_mut(S::LANES)) {
            let (own, mirror) = (values[bin.own], values[bin.mirror]);
            let even = Complex { re: own.re + mirror.re, im: own.im - mirror.im };
            let odd = Complex { re: own.re - mirror.re, im: own.im + mirror.im };
            let value = even + odd * splat(simd, bin.turn);
            simd.store(power, value.re.mul_add(value.re, value.im * value.im));
        }
        norm * simd.splat(2.0 * ROUNDING)
    }

    /// Returns the norm of what it wrote. Lanes beyond `starts` repeat the last frame.
    #[inline(always)]
    fn read<S: Simd>(&self, simd: S, samples: &[f32], starts: &[u32], values: &mut [Complex<S::Vector>]) -> S::Vector {
        let mut frames = [samples; MOST_LANES];
        for (lane, frame) in frames[..S::LANES].iter_mut().enumerate() {
            *frame = &samples[starts[lane.min(starts.len() - 1)] as usize..][..self.window.len()];
        }
        let mut squares = simd.splat(0.0);
        let runs = values.chunks_exact_mut(S::LANES / 2).zip(self.window.chunks_exact(S::LANES));
        for (run, (values, weights)) in runs.enumerate() {
            let mut square = [simd.splat(0.0); MOST_LANES];
            for lane in 0..S::LANES {
                square[lane] = simd.load(&frames[lane][run * S::LANES..]) * simd.load(weights);
            }
            simd.transpose(&mut square);
            let mut own_squares = simd.splat(0.0);
            for index in 0..S::LANES / 2 {
                let (re, im) = (square[2 * index], square[2 * index + 1]);
                values[index] = Complex { re, im };
                own_squares = re.mul_add(re, im.mul_add(im, own_squares));
            }
            squares = squares + own_squares;
        }
        squares.sqrt()
    }
}

/// Splits each block's transform into those of its quarters, by decimation in frequency.
#[inline(always)]
fn quarter_blocks<S: Simd>(simd: S, values: &mut [Complex<S::Vector>], roots: &[[Root; 3]]) {
    for block in values.chunks_exact_mut(4 * roots.len()) {
        let (first, rest) = block.split_at_mut(roots.len());
        let (second, rest) = rest.split_at_mut(roots.len());
        let (third, rest) = rest.split_at_mut(roots.len());
        let fourth = &mut rest[..roots.len()];
        for (at, &[once, twice, thrice]) in roots.iter().enumerate() {
            let (even_sum, even_gap) = (first[at] + third[at], first[at] - third[at]);
            let (odd_sum, odd_gap) = (second[at] + fourth[at], second[at] - fourth[at]);
            let (lagging, leading) = even_gap.sub_add_i(odd_gap);
            first[at] = even_sum + odd_sum;
            second[at] = (even_sum - odd_sum) * splat(simd, twice);
            third[at] = lagging * splat(simd, once);
            fourth[at] = leading * splat(simd, thrice);
        }
    }
}
