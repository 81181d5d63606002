//! What a stage reads of each bin of a frame, and how its taps change the bin.
//!
//! Features and taps are computed as *planes*, `[numbers for a bin, padded bins]`. A linear layer takes each band's part
//! of all planes as one row.

use std::f32::consts::LN_2;
use std::ops::Range;

use melwave_kernels::Floats;
use melwave_kernels::complex::{Complex, complex, complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use super::rows::Rows;
use super::tables::Tables;
use crate::spectral::Octave;
use crate::spectral::constants::{LEVEL_NATS, PULSE_SHARE, READ_EPSILON, WRITE_EPSILON};
use crate::spectral::cpu::bins::inverse_fourth_root;

/// The planes that all stages read alike: a pair for the pulses' [`root`], one for the envelope's slopes in time and in
/// frequency, and its level.
pub const CUE_PLANES: usize = 5;

/// What a stage has of each bin.
#[derive(Clone, Copy)]
pub struct StageInput<'a> {
    pub relative: &'a Rows,
    pub envelope: &'a Rows,
    pub pulses: &'a Rows,
    pub cues: &'a Rows,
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

/// What a frame's taps multiply, for one vector of bins after another.
pub struct Sources<'a, S: Simd> {
    simd: S,
    neighbours: bool,
    /// The relative spectrum of the frame, and of the two before it.
    relative: [&'a [Complex<S::Vector>]; 3],
    pulses: &'a [Complex<S::Vector>],
    advance: &'a [Complex<S::Vector>],
    /// The [`unit`] of the last vector, and of the coming one.
    units: [Complex<S::Vector>; 2],
}

impl<'a, S: Simd> Sources<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, tables: &'a Tables, given: StageInput<'a>, frame: usize) -> Self {
        let [own, last, older] = [0, -1, -2].map(|steps| tables.or_zeros(given.relative.beside(frame, steps)));
        Self {
            simd,
            neighbours: tables.config.neighbours,
            relative: [complexes(simd, own), complexes(simd, last), complexes(simd, older)],
            pulses: complexes(simd, given.pulses.row(frame)),
            advance: complexes(simd, &tables.advance),
            units: [splat(simd, [0.0; 2]), unit(simd, complexes(simd, own)[0])],
        }
    }

    /// Calls `each(tap, source)`, which must be inlined. The earlier frames are turned by the phase that each bin's own
    /// frequency has gained since.
    #[inline(always)]
    pub fn next(&mut self, at: usize, mut each: impl FnMut(usize, Complex<S::Vector>)) {
        let Self { simd, relative: [own, last, older], units: [lower, now], .. } = *self;
        let advance = self.advance[at];
        let upper = if at + 1 < own.len() { unit(simd, own[at + 1]) } else { splat(simd, [0.0; 2]) };
        self.units = [now, upper];
        each(0, now);
        each(1, unit(simd, last[at]) * advance);
        if self.neighbours {
            each(2, self.pulses[at]);
            each(3, lower.lanes_from(now, S::LANES - 1));
            each(4, now.lanes_from(upper, 1));
        } else {
            each(2, unit(simd, older[at]) * advance * advance);
            each(3, self.pulses[at]);
        }
    }
}

/// Writes a frame's [`CUE_PLANES`].
pub fn cues(tables: &Tables, envelopes: &Rows, frame: usize, pulses: &[f32], scratch: &mut Floats, planes: &mut [f32]) {
    let level_offset = 1.0 + tables.recipe.level_scale.ln() / LEVEL_NATS;
    let [last, own, next] = [-1, 0, 1].map(|steps| envelopes.nearest(frame, steps));
    let bins = tables.recipe.transform.bins.len();
    let edged = scratch.resize(own.len() + 2);
    edged[0] = own[0];
    edged[1..=bins].copy_from_slice(&own[..bins]);
    edged[bins + 1..].fill(own[bins - 1]);
    dispatch_f32!(tables.isa, |simd| {
        let planes = simd.vectors_mut(planes);
        let vectors = planes.len() / CUE_PLANES;
        for (at, (&pulse, &present)) in complexes(simd, pulses).iter().zip(simd.vectors(&tables.present)).enumerate() {
            let bin = at * simd.lanes();
            let in_time = slope(simd.load(&last[bin..]), simd.load(&next[bin..]));
            let in_frequency = slope(simd.load(&edged[bin..]), simd.load(&edged[bin + 2..]));
            set_pair(planes, vectors, 0, at, root(simd, pulse));
            set_pair(planes, vectors, 1, at, complex(in_time, in_frequency).scaled(present));
            let level = simd.log2(simd.load(&own[bin..]));
            planes[4 * vectors + at] = level.mul_add(simd.splat(LN_2 / LEVEL_NATS), simd.splat(level_offset)) * present;
        }
    });
}

/// `tanh(ln(to / from))`.
#[inline(always)]
fn slope<V: Vector>(from: V, to: V) -> V {
    (to - from) * (to + from) / to.mul_add(to, from * from)
}

/// For each bin: the envelope's level, the logarithm of its size, its phase steps in time and in frequency, the pulses'
/// phase against its own, and with `neighbours` the envelope's slopes.
pub fn features(tables: &Tables, given: StageInput, frame: usize, planes: &mut [f32]) {
    let last = tables.or_zeros(given.relative.beside(frame, -1));
    dispatch_f32!(tables.isa, |simd| {
        let own = complexes(simd, given.relative.row(frame));
        let last = complexes(simd, last);
        let advance = complexes(simd, &tables.advance);
        let cues = simd.vectors(given.cues.row(frame));
        let planes = simd.vectors_mut(planes);
        let vectors = own.len();
        let mut lower = splat(simd, [0.0; 2]);
        for (at, (&value, &present)) in own.iter().zip(simd.vectors(&tables.present)).enumerate() {
            let own = root(simd, value);
            let log_size = simd.log2(value.power(simd.splat(READ_EPSILON))) * simd.splat(LN_2 / 2.0);
            set_pair(planes, vectors, 0, at, complex(cues[4 * vectors + at], log_size * present));
            set_pair(planes, vectors, 1, at, own.mul_conj(root(simd, last[at]) * advance[at]));
            set_pair(planes, vectors, 2, at, own.mul_conj(lower.lanes_from(own, simd.lanes() - 1)));
            set_pair(planes, vectors, 3, at, pair(cues, vectors, 0, at).mul_conj(own));
            if tables.config.neighbours {
                set_pair(planes, vectors, 4, at, pair(cues, vectors, 1, at));
            }
            lower = own;
        }
    });
}

/// Writes the corrected spectrum.
pub fn apply_taps(tables: &Tables, given: StageInput, frame: usize, taps: &[f32], spectrum: &mut [f32]) {
    dispatch_f32!(tables.isa, |simd| {
        let mut sources = Sources::new(simd, tables, given, frame);
        let taps = simd.vectors(taps);
        let envelope = simd.vectors(given.envelope.row(frame));
        for (at, out) in complexes_mut(simd, spectrum).iter_mut().enumerate() {
            let mut sum = sources.pulses[at].scale_add(simd.splat(PULSE_SHARE), sources.relative[0][at]);
            sources.next(
                at,
                #[inline(always)]
                |tap, source| sum = sum + source * pair(taps, envelope.len(), tap, at),
            );
            *out = sum.scaled(envelope[at]);
        }
    });
}

/// The padded rows of all bands of so many frames, octave after octave, and within an octave frame after frame.
#[derive(Clone, Copy)]
pub struct BandRows<'a> {
    pub tables: &'a Tables,
    pub frames: usize,
}

/// Calls `$function::<bins in a band>`, whose copies then have a constant length.
macro_rules! by_band_width {
    ($octave:expr, $function:ident$arguments:tt) => {
        match $octave.bins {
            4 => $function::<4>$arguments,
            8 => $function::<8>$arguments,
            16 => $function::<16>$arguments,
            32 => $function::<32>$arguments,
            _ => $function::<64>$arguments,
        }
    };
}

impl<'a> BandRows<'a> {
    /// Each octave, and where its rows lie.
    pub fn octaves(self) -> impl Iterator<Item = (&'a Octave, Range<usize>)> {
        self.tables.recipe.octaves.iter().scan(0, move |end, octave| {
            let start = *end;
            *end +=
                self.frames * octave.bands * self.tables.operands.padded(octave.bins * self.tables.config.per_bin());
            Some((octave, start..*end))
        })
    }

    pub fn floats(self) -> usize {
        self.octaves().last().map_or(0, |(_, rows)| rows.end)
    }

    /// The same for the frame at `index`.
    fn of_frame(self, index: usize) -> impl Iterator<Item = (&'a Octave, Range<usize>)> {
        self.octaves().map(move |(octave, rows)| {
            let len = rows.len() / self.frames;
            (octave, rows.start + index * len..rows.start + (index + 1) * len)
        })
    }

    /// The padding becomes 0.
    pub fn put(self, index: usize, planes: &[f32], rows: &mut [f32]) {
        dispatch_f32!(self.tables.isa, |_simd| for (octave, own) in self.of_frame(index) {
            by_band_width!(octave, put_octave(self.tables, octave, planes, &mut rows[own]));
        });
    }

    /// Bins of no band become 0.
    pub fn take(self, index: usize, rows: &[f32], planes: &mut [f32]) {
        let end = self.tables.recipe.octaves.last().map_or(0, Octave::end);
        planes.chunks_exact_mut(self.tables.padded_bins).for_each(|plane| plane[end..].fill(0.0));
        dispatch_f32!(self.tables.isa, |_simd| for (octave, own) in self.of_frame(index) {
            by_band_width!(octave, take_octave(self.tables, octave, &rows[own], planes));
        });
    }
}

#[inline(always)]
fn put_octave<const BINS: usize>(tables: &Tables, octave: &Octave, planes: &[f32], rows: &mut [f32]) {
    let used = BINS * tables.config.per_bin();
    for (band, row) in rows.chunks_exact_mut(rows.len() / octave.bands).enumerate() {
        let (row, padding) = row.split_at_mut(used);
        for (number, part) in row.as_chunks_mut::<BINS>().0.iter_mut().enumerate() {
            part.copy_from_slice(&planes[number * tables.padded_bins + octave.first_bin + band * BINS..][..BINS]);
        }
        if !padding.is_empty() {
            padding.fill(0.0);
        }
    }
}

#[inline(always)]
fn take_octave<const BINS: usize>(tables: &Tables, octave: &Octave, rows: &[f32], planes: &mut [f32]) {
    let used = BINS * tables.config.per_bin();
    for (band, row) in rows.chunks_exact(rows.len() / octave.bands).enumerate() {
        for (number, part) in row[..used].as_chunks::<BINS>().0.iter().enumerate() {
            planes[number * tables.padded_bins + octave.first_bin + band * BINS..][..BINS].copy_from_slice(part);
        }
    }
}
