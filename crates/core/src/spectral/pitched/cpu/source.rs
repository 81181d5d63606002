//! What comes before the stages: each frame's pulses and noise, and the spectrum to start from.

use std::f32::consts::{LN_2, LOG2_E, PI, TAU};

use melwave_kernels::complex::{complex, complexes, complexes_mut};
use melwave_kernels::simd::{MOST_LANES, Vector, dispatch_f32};

use super::Pitch;
use super::rows::Rows;
use super::tables::{Scratch, Tables};
use crate::spectral::constants::*;
use crate::spectral::first_phase;

/// Writes the spectrum of a pulse train of unit power, each pulse ringing with the envelope's minimum phase.
pub fn pulses(tables: &Tables, scratch: &mut Scratch, pitches: &Rows, frame: usize, envelope: &[f32], out: &mut [f32]) {
    let Scratch { fourier, buffers: [samples, ringing, ..], .. } = scratch;
    let n_fft = tables.recipe.transform.n_fft;
    let samples = samples.resize(n_fft);
    pulse_train(tables, pitches, frame, samples);
    fourier.analyse(tables, samples, out);

    let ringing = ringing.resize(tables.spectrum_len());
    let floor = dispatch_f32!(tables.isa, |simd| {
        let mut highest = simd.splat(0.0);
        for &size in simd.vectors(envelope) {
            highest = highest.max(size);
        }
        let floor = RINGING_FLOOR * highest.max_lane();
        for (level, &size) in complexes_mut(simd, ringing).iter_mut().zip(simd.vectors(envelope)) {
            *level = complex(simd.log2(size + simd.splat(floor)) * simd.splat(LN_2), simd.splat(0.0));
        }
        floor
    });
    fourier.invert(tables, ringing, [ringing[0], (envelope[n_fft / 2 - 1] + floor).ln()], samples);
    let (cepstrum, rest) = samples.split_at_mut(tables.recipe.lifter.len());
    super::fourier::multiply(tables.isa, cepstrum, &tables.recipe.lifter, 1.0 / (TAU * n_fft as f32));
    rest.fill(0.0);
    fourier.analyse(tables, samples, ringing);
    dispatch_f32!(tables.isa, |simd| {
        for (value, ringing) in complexes_mut(simd, out).iter_mut().zip(complexes(simd, ringing)) {
            *value = *value * complex(simd.cos_turns(ringing.im), simd.sin_turns(ringing.im));
        }
    });
}

/// Band-limited pulses without their mean, under the window, at a pitch that glides as its neighbours' does.
fn pulse_train(tables: &Tables, pitches: &Rows, frame: usize, samples: &mut [f32]) {
    let size = samples.len() as f32;
    let per_sample = |steps: isize| Pitch::from_row(pitches.nearest(frame, steps)).hertz / tables.recipe.rate as f32;
    let [before, now, after] = [-1, 0, 1].map(per_sample);
    let glide =
        ((after - before) / (2.0 * tables.recipe.transform.hop as f32 * now) * size).clamp(-MOST_GLIDE, MOST_GLIDE);
    let centre = Pitch::from_row(pitches.row(frame)).turn as f32 / TURN_STEPS as f32;
    dispatch_f32!(tables.isa, |simd| {
        let one = simd.splat(1.0);
        let inputs = simd.vectors(&tables.time).iter().zip(tables.recipe.pulse_window.chunks_exact(simd.lanes()));
        for (out, (&time, window)) in simd.vectors_mut(samples).iter_mut().zip(inputs) {
            // A pulse is a few samples wide, so the turn's last bits show. Every form rounds it in the peer's order.
            let glided = time * simd.splat(glide);
            let speed = (glided + one) * simd.splat(now);
            let turn = simd.splat(now * size) * time * (glided * simd.splat(0.5) + one) + simd.splat(centre);
            let distance = (turn - simd.round(turn)) / speed;
            // The sinc is even, and this keeps it from dividing by 0.
            let distance = distance.max(simd.splat(0.0) - distance).max(simd.splat(1e-6));
            let sinc = simd.sin_turns(distance * simd.splat(0.5)) / (distance * simd.splat(PI));
            let bell = simd.exp2(distance * distance * simd.splat(-LOG2_E / (PULSE_WIDTH * PULSE_WIDTH)));
            *out = sinc.mul_sub(bell, speed) * speed.rsqrt() * simd.load(window);
        }
    });
}

/// Writes unit vectors at a frame's hashed phases.
pub fn noise(tables: &Tables, key: u32, frame: usize, spectrum: &mut [f32]) {
    dispatch_f32!(tables.isa, |simd| for (index, out) in complexes_mut(simd, spectrum).iter_mut().enumerate() {
        let mut turns = [0.0f32; MOST_LANES];
        for (lane, turn) in turns[..simd.lanes()].iter_mut().enumerate() {
            let phase = first_phase(key, frame as u32, (index * simd.lanes() + lane) as u32);
            *turn = phase as i32 as f32 / PHASE_STEPS as f32;
        }
        *out = complex(simd.cos_turns(simd.load(&turns)), simd.sin_turns(simd.load(&turns)));
    });
}

/// Leaves the share of the `pulses` that is `voiced`, and fills the rest with `noise`.
pub fn devoice(tables: &Tables, voiced: f32, noise: &[f32], pulses: &mut [f32]) {
    dispatch_f32!(tables.isa, |_simd| for (pulse, noise) in pulses.iter_mut().zip(noise) {
        *pulse += (noise - *pulse) * (1.0 - voiced);
    });
}

pub fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

/// What a frame's start is made of.
pub struct Mixture<'a> {
    pub pulses: &'a [f32],
    pub noise: &'a [f32],
    pub envelope: &'a [f32],
    pub salience: f32,
}

impl Mixture<'_> {
    /// The envelope, with the pulses' phases as far as the frame is voiced, and else the noise's.
    pub fn write(&self, tables: &Tables, spectrum: &mut [f32]) {
        let voiced = sigmoid((self.salience - VOICED) / VOICING_WIDTH);
        dispatch_f32!(tables.isa, |simd| {
            let sizes = simd.vectors(self.envelope).iter().zip(simd.vectors(&tables.pulsed));
            let sources = complexes(simd, self.pulses).iter().zip(complexes(simd, self.noise));
            for ((out, (&pulse, &noise)), (&size, &pulsed)) in
                complexes_mut(simd, spectrum).iter_mut().zip(sources).zip(sizes)
            {
                *out = (pulse - noise).scale_add(pulsed * simd.splat(voiced), noise).scaled(size);
            }
        });
    }
}
