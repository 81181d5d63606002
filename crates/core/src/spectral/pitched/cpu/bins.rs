//! What a stage reads of each bin of a frame, and how its taps change the bin.
//!
//! Features and taps are computed as *planes*, `[PITCHED_PER_BIN, padded bins]`. A linear layer takes each band's as one
//! row, in [`Order::Quads`](super::layers::Order::Quads).

use std::f32::consts::LN_2;

use melwave_kernels::complex::{Complex, complex, complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use super::rows::Rows;
use super::tables::Tables;
use crate::spectral::Octave;
use crate::spectral::constants::{LEVEL_NATS, PITCHED_PER_BIN, PULSE_SHARE, READ_EPSILON, WRITE_EPSILON};
use crate::spectral::cpu::bins::inverse_fourth_root;

/// Every band has a multiple of so many bins.
pub const QUAD: usize = 4;

/// What a stage has of each bin.
#[derive(Clone, Copy)]
pub struct StageInput<'a> {
    pub relative: &'a Rows,
    pub envelope: &'a Rows,
    pub pulses: &'a Rows,
}

/// `value`, with the square root of its size.
#[inline(always)]
pub fn root<S: Simd>(simd: S, value: Complex<S::Vector>) -> Complex<S::Vector> {
    value.scaled(inverse_fourth_root(value.power(simd.splat(READ_EPSILON))))
}

/// What a tap multiplies: nearly the phase alone, unless `value` is small.
#[inline(always)]
pub fn unit<S: Simd>(simd: S, value: Complex<S::Vector>) -> Complex<S::Vector> {
    value.scaled(value.power(simd.splat(WRITE_EPSILON)).rsqrt())
}

/// A vector of bins, from two neighbouring planes of `vectors` each.
#[inline(always)]
pub fn pair<V: Vector>(planes: &[V], vectors: usize, pair: usize, at: usize) -> Complex<V> {
    complex(planes[2 * pair * vectors + at], planes[(2 * pair + 1) * vectors + at])
}

#[inline(always)]
pub fn set_pair<V: Vector>(planes: &mut [V], vectors: usize, pair: usize, at: usize, value: Complex<V>) {
    planes[2 * pair * vectors + at] = value.re;
    planes[(2 * pair + 1) * vectors + at] = value.im;
}

/// What a frame's taps multiply.
pub struct Sources<'a, S: Simd> {
    simd: S,
    /// The relative spectrum of the frame, and of the two before it.
    relative: [&'a [Complex<S::Vector>]; 3],
    pulses: &'a [Complex<S::Vector>],
    advance: &'a [Complex<S::Vector>],
}

impl<'a, S: Simd> Sources<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, tables: &'a Tables, given: StageInput<'a>, frame: usize) -> Self {
        let [own, last, older] = [0, -1, -2].map(|steps| tables.or_zeros(given.relative.beside(frame, steps)));
        Self {
            simd,
            relative: [complexes(simd, own), complexes(simd, last), complexes(simd, older)],
            pulses: complexes(simd, given.pulses.row(frame)),
            advance: complexes(simd, &tables.advance),
        }
    }

    /// The earlier frames are turned by the phase that each bin's own frequency has gained since.
    #[inline(always)]
    pub fn at(&self, at: usize) -> [Complex<S::Vector>; PITCHED_PER_BIN / 2] {
        let advance = self.advance[at];
        [
            unit(self.simd, self.relative[0][at]),
            unit(self.simd, self.relative[1][at]) * advance,
            unit(self.simd, self.relative[2][at]) * advance * advance,
            self.pulses[at],
        ]
    }
}

/// For each bin: the envelope's level, the logarithm of its size, its phase steps in time and in frequency, and the
/// pulses' phase against its own.
pub fn features(tables: &Tables, given: StageInput, frame: usize, planes: &mut [f32]) {
    let level_offset = 1.0 + tables.recipe.level_scale.ln() / LEVEL_NATS;
    dispatch_f32!(tables.isa, |simd| {
        let Sources { relative: [own, last, _], pulses, advance, .. } = Sources::new(simd, tables, given, frame);
        let envelope = simd.vectors(given.envelope.row(frame));
        let planes = simd.vectors_mut(planes);
        let vectors = own.len();
        let mut lower = splat(simd, [0.0; 2]);
        for (at, (&value, &present)) in own.iter().zip(simd.vectors(&tables.present)).enumerate() {
            let own = root(simd, value);
            let log_size = simd.log2(value.power(simd.splat(READ_EPSILON))) * simd.splat(LN_2 / 2.0);
            let level = simd.log2(envelope[at]).mul_add(simd.splat(LN_2 / LEVEL_NATS), simd.splat(level_offset));
            set_pair(planes, vectors, 0, at, complex(level, log_size).scaled(present));
            set_pair(planes, vectors, 1, at, own.mul_conj(root(simd, last[at]) * advance[at]));
            set_pair(planes, vectors, 2, at, own.mul_conj(lower.lanes_from(own, simd.lanes() - 1)));
            set_pair(planes, vectors, 3, at, root(simd, pulses[at]).mul_conj(own));
            lower = own;
        }
    });
}

/// Writes the corrected spectrum.
pub fn apply_taps(tables: &Tables, given: StageInput, frame: usize, taps: &[f32], spectrum: &mut [f32]) {
    dispatch_f32!(tables.isa, |simd| {
        let sources = Sources::new(simd, tables, given, frame);
        let taps = simd.vectors(taps);
        let envelope = simd.vectors(given.envelope.row(frame));
        for (at, out) in complexes_mut(simd, spectrum).iter_mut().enumerate() {
            let mut sum = sources.pulses[at].scale_add(simd.splat(PULSE_SHARE), sources.relative[0][at]);
            for (tap, source) in sources.at(at).into_iter().enumerate() {
                sum = sum + source * pair(taps, envelope.len(), tap, at);
            }
            *out = sum.scaled(envelope[at]);
        }
    });
}

/// The rows of all bands of so many frames, octave after octave, and within an octave frame after frame.
#[derive(Clone, Copy)]
pub struct BandRows<'a> {
    pub tables: &'a Tables,
    pub frames: usize,
}

impl BandRows<'_> {
    pub fn floats(self) -> usize {
        self.frames * self.tables.planes_len()
    }

    pub fn of_octave(self, octave: &Octave) -> std::ops::Range<usize> {
        self.frames * PITCHED_PER_BIN * octave.first_bin..self.frames * PITCHED_PER_BIN * octave.end()
    }

    /// Calls `each(quad in the planes, quad in the rows)` for all of the frame at `index`.
    #[inline(always)]
    fn each_quad(self, index: usize, mut each: impl FnMut(usize, usize)) {
        let plane = self.tables.padded_bins / QUAD;
        for octave in &self.tables.recipe.octaves {
            let quads = octave.first_bin / QUAD..octave.end() / QUAD;
            let first = (self.frames * quads.start + index * quads.len()) * PITCHED_PER_BIN;
            for (place, quad) in quads.enumerate() {
                for number in 0..PITCHED_PER_BIN {
                    each(number * plane + quad, first + place * PITCHED_PER_BIN + number);
                }
            }
        }
    }

    pub fn put(self, index: usize, planes: &[f32], rows: &mut [f32]) {
        let planes = planes.as_chunks::<QUAD>().0;
        let rows = rows.as_chunks_mut::<QUAD>().0;
        self.each_quad(index, |plane, row| rows[row] = planes[plane]);
    }

    /// Bins of no band become 0.
    pub fn take(self, index: usize, rows: &[f32], planes: &mut [f32]) {
        let end = self.tables.recipe.octaves.last().map_or(0, Octave::end);
        planes.chunks_exact_mut(self.tables.padded_bins).for_each(|plane| plane[end..].fill(0.0));
        let planes = planes.as_chunks_mut::<QUAD>().0;
        let rows = rows.as_chunks::<QUAD>().0;
        self.each_quad(index, |plane, row| planes[plane] = rows[row]);
    }
}
