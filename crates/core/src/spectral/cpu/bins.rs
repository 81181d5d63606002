//! What a stage reads of each bin, and how its taps change the bin.
//!
//! Features and taps lie as the matmuls take them: for each unit `[bins in a band, PER_BIN, bands]` vectors.

use std::f32::consts::LN_2;

use melwave_kernels::channel_major::TOKENS;
use melwave_kernels::complex::{Complex, complex, complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

use super::tiling::{Tile, Tiling, Unit};
use crate::spectral::constants::{LEVEL_NATS, PER_BIN, READ_EPSILON, WRITE_EPSILON};

pub type Bin<S> = Complex<<S as Simd>::Vector>;

/// What a stage has of each bin, in all tiles.
#[derive(Clone, Copy)]
pub struct StageInput<'a> {
    pub relative: &'a [f32],
    pub envelope: &'a [f32],
}

/// A tile's relative spectrum, between its neighbours in time.
pub struct Relative<'a, S: Simd> {
    simd: S,
    tiles: [&'a [Bin<S>]; 3],
}

impl<'a, S: Simd> Relative<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, tiling: Tiling<'a>, all: &'a [f32], tile: Tile) -> Self {
        let [before, own, after] = tiling.around(all, tile);
        Self { simd, tiles: [complexes(simd, before), complexes(simd, own), complexes(simd, after)] }
    }

    #[inline(always)]
    pub fn now(&self, bin: usize) -> Bin<S> {
        self.tiles[1][bin]
    }

    /// The frame before, turned by the bin's `advance`.
    #[inline(always)]
    pub fn earlier(&self, bin: usize, advance: [f32; 2]) -> Bin<S> {
        self.tiles[0][bin].lanes_from(self.now(bin), S::LANES - 1) * splat(self.simd, advance)
    }

    #[inline(always)]
    pub fn later(&self, bin: usize, advance: [f32; 2]) -> Bin<S> {
        self.now(bin).lanes_from(self.tiles[2][bin], 1).mul_conj(splat(self.simd, advance))
    }

    /// The square of the size that a stage reads.
    #[inline(always)]
    pub fn power(&self, value: Bin<S>) -> S::Vector {
        value.power(self.simd.splat(READ_EPSILON))
    }

    /// `value`, with the square root of its size.
    #[inline(always)]
    pub fn root(&self, value: Bin<S>) -> Bin<S> {
        value.scaled(inverse_fourth_root(self.power(value)))
    }

    /// The inverse of the size that a stage divides by before it applies a tap.
    #[inline(always)]
    pub fn unit_scale(&self, value: Bin<S>) -> S::Vector {
        value.power(self.simd.splat(WRITE_EPSILON)).rsqrt()
    }

    /// What a bin's three taps multiply.
    #[inline(always)]
    pub fn units(&self, bin: usize, advance: [f32; 2]) -> [Bin<S>; 3] {
        let now = self.now(bin);
        let earlier = self.earlier(bin, advance);
        let later = self.later(bin, advance);
        [
            now.scaled(self.unit_scale(now)),
            earlier.scaled(self.unit_scale(earlier)),
            later.scaled(self.unit_scale(later)),
        ]
    }
}

#[inline(always)]
pub fn inverse_fourth_root<V: Vector>(x: V) -> V {
    (x * x.rsqrt()).rsqrt()
}

/// One of a bin's three pairs of vectors, where the bin's first vector is `at`.
#[inline(always)]
pub fn pair<S: Simd>(_: S, vectors: &[S::Vector], at: usize, pair: usize) -> Bin<S> {
    complex(vectors[at + 2 * pair * (TOKENS / S::LANES)], vectors[at + (2 * pair + 1) * (TOKENS / S::LANES)])
}

#[inline(always)]
pub fn set_pairs<S: Simd>(_: S, vectors: &mut [S::Vector], at: usize, pairs: [Bin<S>; 3]) {
    let bands = TOKENS / S::LANES;
    let vectors = &mut vectors[at..][..(PER_BIN - 1) * bands + 1];
    for (pair, value) in pairs.iter().enumerate() {
        (vectors[2 * pair * bands], vectors[(2 * pair + 1) * bands]) = (value.re, value.im);
    }
}

/// A unit's bins that the spectrum has: each with its first vector in the unit, and its advance.
#[inline]
pub fn bins<'a>(tiling: Tiling<'a>, unit: Unit) -> impl Iterator<Item = (usize, usize, [f32; 2])> + use<'a> {
    let tables = tiling.tables;
    let bins = &tiling.tables.groups[unit.group].bins;
    let present = bins.start..bins.end.min(tables.transform.bins.len());
    present.map(move |bin| (bin, tables.bin_vectors[bin] - bins.start * PER_BIN, tables.transform.bins[bin].advance))
}

/// Bins past the spectrum's end are read as zeros, and their taps have no gradient.
pub fn clear_if_padded(tiling: Tiling, unit: Unit, values: &mut [f32]) {
    if tiling.tables.groups[unit.group].bins.end > tiling.tables.transform.bins.len() {
        values.fill(0.0);
    }
}

/// For each bin: the envelope's level, the logarithm of its size, and its phase steps in time and in frequency.
pub fn features(tiling: Tiling, unit: Unit, given: StageInput, out: &mut [f32]) {
    clear_if_padded(tiling, unit, out);
    let first = tiling.tables.groups[unit.group].bins.start;
    dispatch_f32!(tiling.tables.isa, |simd| {
        let relative = Relative::new(simd, tiling, given.relative, unit.tile);
        let out = simd.vectors_mut(out);
        let envelope = simd.vectors(tiling.of(given.envelope, unit.tile));
        let mut below = if first == 0 { splat(simd, [0.0; 2]) } else { relative.root(relative.now(first - 1)) };
        for (bin, at, advance) in bins(tiling, unit) {
            let value = relative.now(bin);
            let earlier = relative.root(relative.earlier(bin, advance));
            let root = relative.root(value);
            let log_size = simd.log2(relative.power(value)) * simd.splat(LN_2 / 2.0);
            let level = simd.log2(envelope[bin]).mul_add(simd.splat(LN_2 / LEVEL_NATS), simd.splat(1.0));
            set_pairs(simd, out, at, [complex(level, log_size), root.mul_conj(earlier), root.mul_conj(below)]);
            below = root;
        }
    });
}

/// Writes a unit's bins of the corrected spectrum.
pub fn apply_taps(tiling: Tiling, unit: Unit, given: StageInput, taps: &[f32], out: &mut [f32]) {
    dispatch_f32!(tiling.tables.isa, |simd| {
        let relative = Relative::new(simd, tiling, given.relative, unit.tile);
        let taps = simd.vectors(taps);
        let envelope = simd.vectors(tiling.of(given.envelope, unit.tile));
        for (out, (bin, at, advance)) in complexes_mut(simd, out).iter_mut().zip(bins(tiling, unit)) {
            let [now, earlier, later] = relative.units(bin, advance);
            let change =
                now * pair(simd, taps, at, 0) + earlier * pair(simd, taps, at, 1) + later * pair(simd, taps, at, 2);
            *out = (relative.now(bin) + change).scaled(envelope[bin]);
        }
    });
}
