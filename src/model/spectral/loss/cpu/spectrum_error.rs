//! One resolution of the loss, with its gradient: compressed magnitudes, and phase steps in time and in frequency.
//!
//! A tile's last frame is also the next tile's first, so every step in time lies within one tile. Each tile takes its
//! own terms back to a strip of the signal, and none waits for another.

use melwave_core::spectral::constants::{BIN_EPSILON, COMPRESSION, STEP_EPSILON};
use melwave_core::spectral::cpu::strips::Cut;
use melwave_kernels::complex::{Complex, complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};
use melwave_kernels::{Floats, Isa, Stft};

use super::{Item, Scratch, Term};
use crate::model::spectral::loss::Resolution;

/// A bin is scaled by its magnitude to this power before its phase steps are taken.
const SCALE_POWER: f32 = COMPRESSION / 2.0 - 1.0;

pub struct SpectrumError {
    isa: Isa,
    pub resolution: Resolution,
    pub stft: Stft,
}

/// Scales `bin`, and returns that scale and the compressed magnitude.
#[inline(always)]
pub fn compress<S: Simd>(simd: S, bin: &mut Complex<S::Vector>) -> (S::Vector, S::Vector) {
    let power = bin.power(simd.splat(BIN_EPSILON));
    let scale = simd.exp2(simd.log2(power) * simd.splat(SCALE_POWER / 2.0));
    *bin = bin.scaled(scale);
    (scale, power * scale * scale)
}

/// Adds `weight × |error|` to `total`, and returns its gradient.
#[inline(always)]
fn step_error<S: Simd>(
    simd: S,
    error: Complex<S::Vector>,
    weight: S::Vector,
    total: &mut S::Vector,
) -> Complex<S::Vector> {
    let power = error.power(simd.splat(STEP_EPSILON));
    let factor = weight * power.rsqrt();
    *total = power.mul_add(factor, *total);
    error.scaled(factor)
}

impl Term for SpectrumError {
    fn padding(&self) -> usize {
        self.stft.span()
    }

    fn strips(&self, samples: usize) -> Cut {
        let steps = self.isa.lanes() - 1;
        let per_item = (self.stft.frames(samples) - 1).div_ceil(steps);
        Cut { per_item, advance: steps * self.resolution.hop, len: self.stft.span() }
    }

    fn run(&self, scratch: &mut Scratch, item: Item, tile: usize, mut strip: Option<&mut [f32]>) -> f32 {
        let Scratch { fft, buffers: [values, ..] } = scratch;
        let mut tile = self.tile(tile, values.resize(self.tile_len()));
        self.analyse(item, &mut tile, fft);
        strip.iter_mut().for_each(|strip| strip.fill(0.0));
        self.finish(item, tile, None, fft, strip)
    }
}

/// The spectra of as many frames as a vector has lanes, from the `first` on.
pub struct Tile<'a> {
    pub first: usize,
    /// As [`compress`] leaves them.
    made: &'a mut [f32],
    real: &'a mut [f32],
    /// Three vectors for each bin: the made and the real compressed magnitude, and the made one's scale.
    pub sizes: &'a mut [f32],
}

impl SpectrumError {
    pub fn new(isa: Isa, resolution: &Resolution) -> Self {
        Self { isa, resolution: resolution.clone(), stft: Stft::new(isa, &resolution.window, resolution.hop) }
    }

    pub fn tile_len(&self) -> usize {
        self.stft.spectrum_len() / 2 * 7
    }

    /// In so many `values` as [`Self::tile_len`] says.
    pub fn tile<'a>(&self, index: usize, values: &'a mut [f32]) -> Tile<'a> {
        let (made, rest) = values.split_at_mut(self.stft.spectrum_len());
        let (real, sizes) = rest.split_at_mut(made.len());
        Tile { first: index * (self.isa.lanes() - 1), made, real, sizes }
    }

    pub fn analyse(&self, item: Item, tile: &mut Tile, fft: &mut Floats) {
        self.stft.forward(&item.made[tile.first * self.resolution.hop..], fft, tile.made);
        self.stft.forward(&item.real[tile.first * self.resolution.hop..], fft, tile.real);
        dispatch_f32!(self.isa, |simd| {
            let bins = complexes_mut(simd, tile.made).iter_mut().zip(complexes_mut(simd, tile.real));
            for ((made, real), sizes) in bins.zip(simd.vectors_mut(tile.sizes).as_chunks_mut().0) {
                let (scale, size) = compress(simd, made);
                *sizes = [size, compress(simd, real).1, scale];
            }
        });
    }

    /// Returns an analysed tile's part of the term, and adds its gradient to any `strip`. Other terms' gradients of the
    /// compressed magnitudes, `[bins, frames and padding]`, come along as `further`.
    pub fn finish(
        &self,
        item: Item,
        mut tile: Tile,
        further: Option<&[f32]>,
        fft: &mut Floats,
        strip: Option<&mut [f32]>,
    ) -> f32 {
        let frames = self.stft.frames(item.samples);
        let error = dispatch_f32!(self.isa, |simd| self.compare(simd, &mut tile, further, frames));
        if let Some(strip) = strip {
            self.stft.add_adjoint(tile.made, frames - tile.first, fft, strip);
        }
        error
    }

    /// Replaces the tile's made spectrum by its gradient. The item has so many `frames`.
    #[inline(always)]
    fn compare<S: Simd>(&self, simd: S, tile: &mut Tile, further: Option<&[f32]>, frames: usize) -> f32 {
        let first = tile.first;
        let made = complexes_mut(simd, tile.made);
        let real = complexes(simd, tile.real);
        let sizes = simd.vectors(tile.sizes).as_chunks().0;
        let Resolution { weight, phase, phase_bins, ref bin_weights, .. } = self.resolution;
        let bins = bin_weights.len();
        let left = frames - first;
        let zero = splat(simd, [0.0; 2]);
        let own = simd.first_lanes(if left <= S::LANES { left } else { S::LANES - 1 });
        let size_weight = own * simd.splat(weight / (frames * bins) as f32);
        let time_weight =
            simd.first_lanes(left.min(S::LANES) - 1) * simd.splat(weight * phase / ((frames - 1) * bins) as f32);
        let frequency_weight = own * simd.splat(weight * phase / (frames * (bins - 1)) as f32);

        let mut total = simd.splat(0.0);
        let mut from_above = zero;
        let stride = further.map_or(0, |further| further.len() / bins);
        for bin in (0..bins).rev() {
            let value = made[bin];
            let [size, real_size, scale] = sizes[bin];
            let bin_weight = simd.splat(bin_weights[bin]);
            let mut size_grad = simd.with_sign(size_weight * bin_weight, size - real_size);
            total = size_grad.mul_add(size - real_size, total);
            if let Some(further) = further {
                size_grad = own.mul_add(simd.load(&further[bin * stride + first..]), size_grad);
            }
            let mut grad = from_above;
            if phase != 0.0 && bin < phase_bins {
                let later = value.lanes_from(zero, 1);
                let error = later.mul_conj(value) - real[bin].lanes_from(zero, 1).mul_conj(real[bin]);
                let step_grad = step_error(simd, error, time_weight * bin_weight, &mut total);
                grad = grad + later.mul_conj(step_grad) + zero.lanes_from(step_grad * value, S::LANES - 1);
                if bin > 0 {
                    let error = value.mul_conj(made[bin - 1]) - real[bin].mul_conj(real[bin - 1]);
                    let step_grad = step_error(simd, error, frequency_weight * bin_weight, &mut total);
                    (grad, from_above) = (grad + step_grad * made[bin - 1], value.mul_conj(step_grad));
                }
            }
            let radial =
                grad.dot(value).mul_add(simd.splat(SCALE_POWER) * size.recip(), size_grad * simd.splat(COMPRESSION));
            made[bin] = value.scale_add(radial, grad).scaled(scale);
        }
        total.sum_lanes()
    }
}
