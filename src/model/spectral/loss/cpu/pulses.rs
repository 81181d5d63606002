//! The pulse term of the loss, with its gradient: the spectrum of each band's loudness over time.

use melwave_core::spectral::constants::{COMPRESSION, PULSE_EPSILON, PULSE_HOP, PULSE_SIZE};
use melwave_core::spectral::cpu::strips::Cut;
use melwave_kernels::complex::{complexes, complexes_mut};
use melwave_kernels::simd::{MOST_LANES, Simd, Vector, dispatch_f32};
use melwave_kernels::{Isa, Stft};

use super::spectrum_error::compress;
use super::{Item, Scratch, Term};
use crate::model::spectral::loss::{Terms, unit_window};

pub struct Pulses {
    isa: Isa,
    /// Of the signal, and of a band's loudness.
    stfts: [Stft; 2],
    /// Of the first.
    bins: usize,
    hop: usize,
    weight: f32,
    coupling: f32,
}

impl Pulses {
    pub fn new(isa: Isa, loss: &Terms) -> Self {
        let size = loss.loudness_size;
        let stfts = [Stft::new(isa, &unit_window(size), size / 4), Stft::new(isa, &unit_window(PULSE_SIZE), PULSE_HOP)];
        Self { isa, stfts, bins: size / 2, hop: size / 4, weight: loss.pulse_weight, coupling: loss.pulse_coupling }
    }

    /// Applies `Terms::pulse_coupling` to the first so many `frames` of a row for each bin.
    fn couple(&self, rows: &mut [f32], frames: usize) {
        let stride = rows.len() / self.bins;
        dispatch_f32!(self.isa, |simd| for first in (0..frames).step_by(self.isa.lanes()) {
            let mut sum = simd.splat(0.0);
            for row in rows.chunks_exact(stride) {
                sum = sum + simd.load(&row[first..]);
            }
            for row in rows.chunks_exact_mut(stride) {
                let coupled = sum.mul_add(simd.splat(self.coupling / self.bins as f32), simd.load(&row[first..]));
                simd.store(&mut row[first..], coupled);
            }
        });
    }
}

impl Term for Pulses {
    fn padding(&self) -> usize {
        self.stfts[0].span()
    }

    fn strips(&self, samples: usize) -> Cut {
        Cut::whole(samples + self.padding())
    }

    fn run(&self, scratch: &mut Scratch, item: Item, _tile: usize, grads: Option<&mut [f32]>) -> f32 {
        let Scratch { fft, buffers: [made_loudness, real_loudness, derivatives, made, real, loudness_grads] } = scratch;
        let ([of_signal, of_loudness], isa, lanes) = (&self.stfts, self.isa, self.isa.lanes());
        let frames = of_signal.frames(item.samples);
        let stride = frames.next_multiple_of(MOST_LANES) + of_loudness.span();
        let len = of_signal.spectrum_len();
        let real = real.resize(len);

        // Frames lie in the lanes, so each bin's vectors, tile after tile, are its loudness over time.
        let [made_loudness, real_loudness] =
            [made_loudness, real_loudness].map(|loudness| loudness.zeroed(self.bins * stride));
        let derivatives = derivatives.resize(frames.div_ceil(lanes) * len);
        for (first, derivatives) in (0..).step_by(lanes).zip(derivatives.chunks_exact_mut(len)) {
            of_signal.forward(&item.made[first * self.hop..], fft, derivatives);
            of_signal.forward(&item.real[first * self.hop..], fft, real);
            dispatch_f32!(isa, |simd| {
                let bins = complexes_mut(simd, derivatives).iter_mut().zip(complexes_mut(simd, real));
                for (bin, (made, real)) in bins.enumerate() {
                    let (scale, size) = compress(simd, made);
                    *made = made.scaled(scale * simd.splat(COMPRESSION));
                    simd.store(&mut made_loudness[bin * stride + first..], size);
                    simd.store(&mut real_loudness[bin * stride + first..], compress(simd, real).1);
                }
            });
        }

        self.couple(made_loudness, frames);
        self.couple(real_loudness, frames);

        let made = made.resize(of_loudness.spectrum_len());
        let real = &mut real[..made.len()];
        let windows = of_loudness.frames(frames);
        let loudness_grads = loudness_grads.zeroed(self.bins * stride);
        let weight = self.weight / (self.bins * windows * PULSE_SIZE / 2) as f32;
        let mut total = 0.0;
        for (bin, first) in (0..self.bins).flat_map(|bin| (0..windows).step_by(lanes).map(move |first| (bin, first))) {
            let start = bin * stride + first * PULSE_HOP;
            of_loudness.forward(&made_loudness[start..], fft, made);
            of_loudness.forward(&real_loudness[start..], fft, real);
            total += f64::from(dispatch_f32!(isa, |simd| compare(simd, made, real, weight, windows - first)));
            if grads.is_some() {
                of_loudness.add_adjoint(made, windows - first, fft, &mut loudness_grads[start..]);
            }
        }

        if let Some(grads) = grads {
            grads.fill(0.0);
            self.couple(loudness_grads, frames);
            for (first, derivatives) in (0..).step_by(lanes).zip(derivatives.chunks_exact_mut(len)) {
                dispatch_f32!(
                    isa,
                    |simd| for (bin, value) in complexes_mut(simd, derivatives).iter_mut().enumerate() {
                        *value = value.scaled(simd.load(&loudness_grads[bin * stride + first..]));
                    }
                );
                of_signal.add_adjoint(derivatives, frames - first, fft, &mut grads[first * self.hop..]);
            }
        }
        total as f32
    }
}

/// The weighted distance between magnitudes in the first so many `lanes`. Replaces `made` by its gradient.
#[inline(always)]
fn compare<S: Simd>(simd: S, made: &mut [f32], real: &[f32], weight: f32, lanes: usize) -> f32 {
    let weight = simd.first_lanes(lanes) * simd.splat(weight);
    let mut total = simd.splat(0.0);
    for (made, real) in complexes_mut(simd, made).iter_mut().zip(complexes(simd, real)) {
        let made_power = made.power(simd.splat(PULSE_EPSILON));
        let real_power = real.power(simd.splat(PULSE_EPSILON));
        let error = made_power * made_power.rsqrt() - real_power * real_power.rsqrt();
        let grad = simd.with_sign(weight, error);
        (total, *made) = (grad.mul_add(error, total), made.scaled(grad * made_power.rsqrt()));
    }
    total.sum_lanes()
}
