//! The texture term of the loss, with its gradient. A tile is whole patches, since those have at most a vector's frames.

use melwave_core::spectral::constants::{COMPRESSION, PATCH_BINS, PATCH_FRAMES, PATCH_LEVEL_WEIGHT, ROUGHNESS_REACH};
use melwave_core::spectral::cpu::strips::Cut;
use melwave_kernels::complex::complexes_mut;
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32};
use melwave_kernels::{Isa, Stft};

use super::spectrum_error::compress;
use super::{Item, Scratch, Term};
use crate::model::spectral::loss::unit_window;

pub struct Texture {
    isa: Isa,
    stft: Stft,
    hop: usize,
    /// Along the bins.
    patches: usize,
    roughness_weight: f32,
}

impl Texture {
    pub fn new(isa: Isa, size: usize, roughness_weight: f32) -> Self {
        let patches = (size / 2 - 2 * ROUGHNESS_REACH) / PATCH_BINS;
        Self { isa, stft: Stft::new(isa, &unit_window(size), size / 4), hop: size / 4, patches, roughness_weight }
    }

    /// Those of whole patches.
    fn frames(&self, samples: usize) -> usize {
        self.stft.frames(samples) / PATCH_FRAMES * PATCH_FRAMES
    }

    /// Adds to `grads` the gradient of the compressed magnitudes `made`. `weights` is 0 in the lanes of no patch.
    #[inline(always)]
    fn compare<S: Simd>(
        &self,
        simd: S,
        [made, real]: [&[S::Vector]; 2],
        weights: S::Vector,
        grads: &mut [S::Vector],
    ) -> f32 {
        let mut total = simd.splat(0.0);
        for patch in 0..self.patches {
            let bins = ROUGHNESS_REACH + patch * PATCH_BINS..ROUGHNESS_REACH + (patch + 1) * PATCH_BINS;
            let mut roughness = simd.splat(0.0);
            let mut level = simd.splat(0.0);
            for bin in bins.clone() {
                let [own, theirs] = [bump(simd, made, bin), bump(simd, real, bin)];
                roughness = roughness + simd.with_sign(own, own) - simd.with_sign(theirs, theirs);
                level = level + (made[bin] - real[bin]);
            }
            let roughness_grad =
                simd.with_sign(weights * simd.splat(self.roughness_weight), patch_sums(simd, roughness));
            let level_grad = simd.with_sign(weights * simd.splat(PATCH_LEVEL_WEIGHT), patch_sums(simd, level));
            total = roughness_grad.mul_add(roughness, level_grad.mul_add(level, total));
            for bin in bins {
                let bump_grad = simd.with_sign(roughness_grad, bump(simd, made, bin));
                grads[bin] = grads[bin] + bump_grad + level_grad;
                for other in [bin - ROUGHNESS_REACH, bin + ROUGHNESS_REACH] {
                    grads[other] = bump_grad.mul_add(simd.splat(-0.5), grads[other]);
                }
            }
        }
        total.sum_lanes()
    }
}

/// How far a bin lies above the mean of two others.
#[inline(always)]
fn bump<S: Simd>(simd: S, levels: &[S::Vector], bin: usize) -> S::Vector {
    (levels[bin - ROUGHNESS_REACH] + levels[bin + ROUGHNESS_REACH]).mul_add(simd.splat(-0.5), levels[bin])
}

/// In each lane, the sum over the frames of its patch.
#[inline(always)]
fn patch_sums<S: Simd>(simd: S, frames: S::Vector) -> S::Vector {
    let mut values = [0.0f32; MOST_LANES];
    simd.store(&mut values, frames);
    for patch in values[..S::LANES].chunks_exact_mut(PATCH_FRAMES) {
        patch.fill(patch.iter().sum());
    }
    simd.load(&values)
}

impl Term for Texture {
    fn padding(&self) -> usize {
        self.stft.span()
    }

    fn strips(&self, samples: usize) -> Cut {
        let lanes = self.isa.lanes();
        Cut { per_item: self.frames(samples).div_ceil(lanes), advance: lanes * self.hop, len: self.stft.span() }
    }

    fn run(&self, scratch: &mut Scratch, item: Item, tile: usize, strip: Option<&mut [f32]>) -> f32 {
        let Scratch { fft, buffers: [made_bins, real_bins, made, real, grads, ..] } = scratch;
        let len = self.stft.spectrum_len();
        let [made_bins, real_bins] = [made_bins, real_bins].map(|bins| bins.resize(len));
        let [made, real, grads] = [made, real, grads].map(|levels| levels.zeroed(len / 2));
        let frames = self.frames(item.samples);
        let first = tile * self.isa.lanes();
        self.stft.forward(&item.made[first * self.hop..], fft, made_bins);
        self.stft.forward(&item.real[first * self.hop..], fft, real_bins);
        let error = dispatch_f32!(self.isa, |simd| {
            let [made, real, grads] = [simd.vectors_mut(made), simd.vectors_mut(real), simd.vectors_mut(grads)];
            let derivatives = complexes_mut(simd, made_bins);
            for (bin, (own, theirs)) in derivatives.iter_mut().zip(complexes_mut(simd, real_bins)).enumerate() {
                let (scale, size) = compress(simd, own);
                *own = own.scaled(scale * simd.splat(COMPRESSION));
                made[bin] = size;
                real[bin] = compress(simd, theirs).1;
            }
            let weights = simd.first_lanes(frames - first) / simd.splat((frames * self.patches * PATCH_BINS) as f32);
            let error = self.compare(simd, [made, real], weights, grads);
            for (derivative, &grad) in derivatives.iter_mut().zip(&*grads) {
                *derivative = derivative.scaled(grad);
            }
            error
        });
        if let Some(strip) = strip {
            strip.fill(0.0);
            self.stft.add_adjoint(made_bins, frames - first, fft, strip);
        }
        error
    }
}
