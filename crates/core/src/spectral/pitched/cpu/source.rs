//! What comes before the stages: the pitch of each frame, its pulses, and the spectrum to start from.

use std::f32::consts::{LN_2, LOG2_E, PI, TAU};

use melwave_kernels::Start;
use melwave_kernels::complex::{complex, complexes, complexes_mut};
use melwave_kernels::simd::{MOST_LANES, Vector, dispatch_f32};

use super::rows::Rows;
use super::tables::{Scratch, Tables};
use crate::spectral::constants::*;
use crate::spectral::first_phase;

/// The floats in a row of salience: each candidate's own, and then the largest near each.
pub const SALIENCE_LEN: usize = 2 * PADDED_PITCHES;
const PADDED_PITCHES: usize = PITCHES.next_multiple_of(MOST_LANES);

/// The floats in a row of [`Pitch`].
pub const PITCH_LEN: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Pitch {
    pub hertz: f32,
    pub salience: f32,
    /// Where in its period the pulse train is at the frame's centre, in `TURN_STEPS` parts of a turn.
    pub turn: u32,
}

impl Pitch {
    pub fn from_row(row: &[f32]) -> Self {
        Self { hertz: row[0], salience: row[1], turn: row[2] as u32 }
    }

    pub fn to_row(self) -> [f32; PITCH_LEN] {
        [self.hertz, self.salience, self.turn as f32]
    }
}

/// Writes a row of `salience` for each of `envelopes`.
pub fn sieve(tables: &Tables, scratch: &mut Scratch, envelopes: &[f32], salience: &mut [f32]) {
    let Scratch { matmul, buffers: [roots, products, ..], .. } = scratch;
    let frames = envelopes.len() / tables.padded_bins;
    let roots = roots.resize(frames * tables.sieve.inputs());
    let products = products.resize(frames * tables.sieve.outputs());
    dispatch_f32!(tables.isa, |simd| {
        for (envelope, roots) in
            envelopes.chunks_exact(tables.padded_bins).zip(roots.chunks_exact_mut(tables.sieve.inputs()))
        {
            let envelope = simd.vectors(envelope);
            let mut low = simd.splat(0.0);
            for (size, &counts) in envelope.iter().zip(simd.vectors(&tables.low)) {
                low = size.mul_add(counts, low);
            }
            let scale = simd.splat(low.sum_lanes().sqrt().max(SALIENCE_EPSILON).recip());
            for (root, size) in simd.vectors_mut(roots).iter_mut().zip(envelope) {
                *root = size.sqrt() * scale;
            }
        }
    });
    matmul.multiply(roots, &tables.sieve, Start::Zero, products);
    dispatch_f32!(tables.isa, |simd| {
        for (products, row) in
            products.chunks_exact(tables.sieve.outputs()).zip(salience.chunks_exact_mut(SALIENCE_LEN))
        {
            let mut edged = [f32::MIN; PADDED_PITCHES + 2 * PEAK_REACH];
            edged[PEAK_REACH..][..PITCHES].copy_from_slice(&products[..PITCHES]);
            let (own, pooled) = row.split_at_mut(PADDED_PITCHES);
            own.copy_from_slice(&edged[PEAK_REACH..][..PADDED_PITCHES]);
            for (index, pooled) in simd.vectors_mut(pooled).iter_mut().enumerate() {
                *pooled = simd.load(&edged[index * simd.lanes()..]);
                for offset in 1..=2 * PEAK_REACH {
                    *pooled = pooled.max(simd.load(&edged[index * simd.lanes() + offset..]));
                }
            }
        }
    });
}

/// The hertz and the salience of a frame. The frames before it and the one after help to choose among the peaks.
pub fn find_pitch(tables: &Tables, salience: &Rows, frame: usize) -> (f32, f32) {
    let own = &salience.row(frame)[..PITCHES];
    let mut scores = [0.0f32; PITCHES];
    let highest = dispatch_f32!(tables.isa, |simd| {
        for steps in 2 - NEARBY_FRAMES as isize..=1 {
            for (score, pooled) in scores.iter_mut().zip(&salience.nearest(frame, steps)[PADDED_PITCHES..]) {
                *score += pooled;
            }
        }
        for (score, own) in scores.iter_mut().zip(own) {
            *score = *score / NEARBY_FRAMES as f32 + own;
        }
        let mut highest = simd.load(&scores[PITCHES - simd.lanes()..]);
        for scores in scores.chunks_exact(simd.lanes()) {
            highest = highest.max(simd.load(scores));
        }
        highest.max_lane()
    });
    let rough = scores.iter().position(|&score| score == highest).unwrap_or(0);
    let around = rough.saturating_sub(PEAK_REACH).max(1)..=(rough + PEAK_REACH).min(PITCHES - 2);
    let best = around.reduce(|best, next| if own[next] > own[best] { next } else { best }).expect("a candidate");
    let [left, peak, right] = [own[best - 1], own[best], own[best + 1]];
    let offset = (0.5 * (left - right) / (left - 2.0 * peak + right).min(-CURVATURE_EPSILON)).clamp(-0.5, 0.5);
    (LOWEST_PITCH * ((best as f32 + offset) / PITCHES_PER_OCTAVE as f32).exp2(), peak)
}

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

/// What a frame's start is made of.
pub struct Mixture<'a> {
    pub pulses: &'a [f32],
    pub envelope: &'a [f32],
    pub salience: f32,
    pub key: u32,
    pub frame: usize,
}

impl Mixture<'_> {
    /// The envelope, with the pulses' phases as far as the frame is voiced, and else hashed ones.
    pub fn write(&self, tables: &Tables, spectrum: &mut [f32]) {
        let voiced = (1.0 + ((VOICED - self.salience) / VOICING_WIDTH).exp()).recip();
        dispatch_f32!(tables.isa, |simd| {
            let sizes = simd.vectors(self.envelope).iter().zip(simd.vectors(&tables.pulsed));
            let bins = complexes_mut(simd, spectrum).iter_mut().zip(complexes(simd, self.pulses)).zip(sizes);
            for (index, ((out, pulse), (&size, &pulsed))) in bins.enumerate() {
                let mut turns = [0.0f32; MOST_LANES];
                for (lane, turn) in turns[..simd.lanes()].iter_mut().enumerate() {
                    let phase = first_phase(self.key, self.frame as u32, (index * simd.lanes() + lane) as u32);
                    *turn = phase as i32 as f32 / PHASE_STEPS as f32;
                }
                let noise = complex(simd.cos_turns(simd.load(&turns)), simd.sin_turns(simd.load(&turns)));
                *out = (*pulse - noise).scale_add(pulsed * simd.splat(voiced), noise).scaled(size);
            }
        });
    }
}
