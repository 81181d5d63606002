//! One resolution of the loss, with its gradient: compressed magnitudes, and phase steps in time and in frequency.
//!
//! A tile's last frame is also the next tile's first, so every step in time lies within one tile. Each tile takes its
//! own terms back to a strip of the signal, and none waits for another.

use melwave_core::spectral::constants::{BIN_EPSILON, COMPRESSION, STEP_EPSILON};
use melwave_core::spectral::cpu::strips::Cut;
use melwave_kernels::complex::{Complex, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};
use melwave_kernels::{Isa, Stft};

use super::{Item, Scratch, Term};
use crate::model::spectral::loss::Resolution;

/// A bin is scaled by its magnitude to this power before its phase steps are taken.
const SCALE_POWER: f32 = COMPRESSION / 2.0 - 1.0;

pub struct SpectrumError {
    isa: Isa,
    resolution: Resolution,
    stft: Stft,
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

    fn run(&self, scratch: &mut Scratch, item: Item, tile: usize, strip: Option<&mut [f32]>) -> f32 {
        let Scratch { fft, buffers: [made_bins, real_bins, factors, ..] } = scratch;
        let len = self.stft.spectrum_len();
        let lanes = self.isa.lanes();
        let frames = self.stft.frames(item.samples);
        let made_bins = made_bins.resize(len);
        let real_bins = real_bins.resize(len);
        let factors = factors.resize(len / 2 * 3);
        let first = tile * (lanes - 1);
        self.stft.forward(&item.made[first * self.resolution.hop..], fft, made_bins);
        self.stft.forward(&item.real[first * self.resolution.hop..], fft, real_bins);
        let error = dispatch_f32!(self.isa, |simd| {
            self.compare(
                simd,
                complexes_mut(simd, made_bins),
                complexes_mut(simd, real_bins),
                simd.vectors_mut(factors).as_chunks_mut().0,
                first,
                frames,
            )
        });
        if let Some(strip) = strip {
            strip.fill(0.0);
            self.stft.add_adjoint(made_bins, frames - first, fft, strip);
        }
        error
    }
}

impl SpectrumError {
    pub fn new(isa: Isa, resolution: &Resolution) -> Self {
        Self { isa, resolution: resolution.clone(), stft: Stft::new(isa, &resolution.window, resolution.hop) }
    }

    /// Replaces `made` by its gradient. The tile starts at the `first` of so many `frames`.
    #[inline(always)]
    fn compare<S: Simd>(
        &self,
        simd: S,
        made: &mut [Complex<S::Vector>],
        real: &mut [Complex<S::Vector>],
        factors: &mut [[S::Vector; 3]],
        first: usize,
        frames: usize,
    ) -> f32 {
        let Resolution { weight, phase, ref bin_weights, .. } = self.resolution;
        let bins = bin_weights.len();
        let left = frames - first;
        let zero = splat(simd, [0.0; 2]);
        let own = simd.first_lanes(if left <= S::LANES { left } else { S::LANES - 1 });
        let size_weight = own * simd.splat(weight / (frames * bins) as f32);
        let time_weight =
            simd.first_lanes(left.min(S::LANES) - 1) * simd.splat(weight * phase / ((frames - 1) * bins) as f32);
        let frequency_weight = own * simd.splat(weight * phase / (frames * (bins - 1)) as f32);

        let mut total = simd.splat(0.0);
        for (((made, real), factors), &bin_weight) in
            made.iter_mut().zip(&mut *real).zip(&mut *factors).zip(bin_weights)
        {
            let ((scale, made_size), (_, real_size)) = (compress(simd, made), compress(simd, real));
            let size_grad = simd.with_sign(size_weight * simd.splat(bin_weight), made_size - real_size);
            total = size_grad.mul_add(made_size - real_size, total);
            *factors = [scale, size_grad * simd.splat(COMPRESSION), simd.splat(SCALE_POWER) * made_size.recip()];
        }
        let mut from_above = zero;
        for bin in (0..bins).rev() {
            let (value, [scale, size_grad, per_dot], mut grad) = (made[bin], factors[bin], from_above);
            if phase != 0.0 {
                let bin_weight = simd.splat(bin_weights[bin]);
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
            made[bin] = value.scale_add(grad.dot(value).mul_add(per_dot, size_grad), grad).scaled(scale);
        }
        total.sum_lanes()
    }
}
