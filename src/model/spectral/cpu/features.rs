//! What a stage reads of each bin, and how its taps change the bin, forward and backward.
//!
//! Features and taps lie as the matmuls take them: for each unit `[bins in a band, PER_BIN, bands]` vectors.

use std::f32::consts::LN_2;

use super::tiling::{Tile, Tiling, Unit};
use crate::model::spectral::plan::{PER_BIN, READ_EPSILON, WRITE_EPSILON};
use melwave_kernels::channel_major::TOKENS;
use melwave_kernels::complex::{Complex, complex, complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

type Bin<S> = Complex<<S as Simd>::Vector>;

/// A tile's relative spectrum, between its neighbours in time.
struct Relative<'a, S: Simd> {
    simd: S,
    tiles: [&'a [Bin<S>]; 3],
}

impl<'a, S: Simd> Relative<'a, S> {
    #[inline(always)]
    fn new(simd: S, tiling: Tiling<'a>, all: &'a [f32], tile: Tile) -> Self {
        let [before, own, after] = tiling.around(all, tile);
        Self { simd, tiles: [complexes(simd, before), complexes(simd, own), complexes(simd, after)] }
    }

    #[inline(always)]
    fn now(&self, bin: usize) -> Bin<S> {
        self.tiles[1][bin]
    }

    /// The frame before, turned by the bin's `advance`.
    #[inline(always)]
    fn earlier(&self, bin: usize, advance: [f32; 2]) -> Bin<S> {
        self.tiles[0][bin].lanes_from(self.now(bin), S::LANES - 1) * splat(self.simd, advance)
    }

    #[inline(always)]
    fn later(&self, bin: usize, advance: [f32; 2]) -> Bin<S> {
        self.now(bin).lanes_from(self.tiles[2][bin], 1).mul_conj(splat(self.simd, advance))
    }

    /// The square of the size that a stage reads.
    #[inline(always)]
    fn power(&self, value: Bin<S>) -> S::Vector {
        value.power(self.simd.splat(READ_EPSILON))
    }

    /// `value`, with the square root of its size.
    #[inline(always)]
    fn root(&self, value: Bin<S>) -> Bin<S> {
        value.scaled(inverse_fourth_root(self.power(value)))
    }

    /// The inverse of the size that a stage divides by before it applies a tap.
    #[inline(always)]
    fn unit_scale(&self, value: Bin<S>) -> S::Vector {
        value.power(self.simd.splat(WRITE_EPSILON)).rsqrt()
    }

    /// What a bin's three taps multiply.
    #[inline(always)]
    fn units(&self, bin: usize, advance: [f32; 2]) -> [Bin<S>; 3] {
        let (now, earlier, later) = (self.now(bin), self.earlier(bin, advance), self.later(bin, advance));
        [
            now.scaled(self.unit_scale(now)),
            earlier.scaled(self.unit_scale(earlier)),
            later.scaled(self.unit_scale(later)),
        ]
    }
}

#[inline(always)]
fn inverse_fourth_root<V: Vector>(x: V) -> V {
    (x * x.rsqrt()).rsqrt()
}

/// One of a bin's three pairs of vectors, where the bin's first vector is `at`.
#[inline(always)]
fn pair<S: Simd>(_: S, vectors: &[S::Vector], at: usize, pair: usize) -> Bin<S> {
    complex(vectors[at + 2 * pair * (TOKENS / S::LANES)], vectors[at + (2 * pair + 1) * (TOKENS / S::LANES)])
}

#[inline(always)]
fn set_pairs<S: Simd>(_: S, vectors: &mut [S::Vector], at: usize, pairs: [Bin<S>; 3]) {
    let bands = TOKENS / S::LANES;
    let vectors = &mut vectors[at..][..(PER_BIN - 1) * bands + 1];
    for (pair, value) in pairs.iter().enumerate() {
        (vectors[2 * pair * bands], vectors[(2 * pair + 1) * bands]) = (value.re, value.im);
    }
}

/// A unit's bins that the spectrum has: each with its first vector in the unit, and its advance.
fn bins<'a>(tiling: Tiling<'a>, unit: Unit) -> impl Iterator<Item = (usize, usize, [f32; 2])> + use<'a> {
    let (tables, bins) = (tiling.tables, &tiling.tables.groups[unit.group].bins);
    let present = bins.start..bins.end.min(tables.transform.bins.len());
    present.map(move |bin| (bin, tables.bin_vectors[bin] - bins.start * PER_BIN, tables.transform.bins[bin].advance))
}

/// Bins past the spectrum's end are read as zeros, and their taps have no gradient.
fn clear_if_padded(tiling: Tiling, unit: Unit, values: &mut [f32]) {
    if tiling.tables.groups[unit.group].bins.end > tiling.tables.transform.bins.len() {
        values.fill(0.0);
    }
}

/// For each bin: the envelope's level, the logarithm of its size, and its phase steps in time and in frequency.
pub fn features(tiling: Tiling, unit: Unit, [relative, envelope]: [&[f32]; 2], out: &mut [f32]) {
    clear_if_padded(tiling, unit, out);
    let first = tiling.tables.groups[unit.group].bins.start;
    dispatch_f32!(tiling.tables.isa, |simd| {
        let (relative, out) = (Relative::new(simd, tiling, relative, unit.tile), simd.vectors_mut(out));
        let envelope = simd.vectors(tiling.of(envelope, unit.tile));
        let mut below = if first == 0 { splat(simd, [0.0; 2]) } else { relative.root(relative.now(first - 1)) };
        for (bin, at, advance) in bins(tiling, unit) {
            let (value, earlier) = (relative.now(bin), relative.root(relative.earlier(bin, advance)));
            let (root, log_size) = (relative.root(value), simd.log2(relative.power(value)) * simd.splat(LN_2 / 2.0));
            let level = simd.log2(envelope[bin]).mul_add(simd.splat(LN_2 / 3.0), simd.splat(1.0));
            set_pairs(simd, out, at, [complex(level, log_size), root.mul_conj(earlier), root.mul_conj(below)]);
            below = root;
        }
    });
}

/// Writes a unit's bins of the corrected spectrum.
pub fn apply_taps(tiling: Tiling, unit: Unit, [relative, envelope]: [&[f32]; 2], taps: &[f32], out: &mut [f32]) {
    dispatch_f32!(tiling.tables.isa, |simd| {
        let (relative, taps) = (Relative::new(simd, tiling, relative, unit.tile), simd.vectors(taps));
        let envelope = simd.vectors(tiling.of(envelope, unit.tile));
        for (out, (bin, at, advance)) in complexes_mut(simd, out).iter_mut().zip(bins(tiling, unit)) {
            let [now, earlier, later] = relative.units(bin, advance);
            let change =
                now * pair(simd, taps, at, 0) + earlier * pair(simd, taps, at, 1) + later * pair(simd, taps, at, 2);
            *out = (relative.now(bin) + change).scaled(envelope[bin]);
        }
    });
}

/// From the `grads` of the corrected spectrum to those of a unit's taps. Any `taps` are replaced by what the bin passes
/// back to the unit phasors of its own frame, of the one before, and of the one after.
pub fn taps_backward(
    tiling: Tiling,
    unit: Unit,
    [relative, grads]: [&[f32]; 2],
    mut taps: Option<&mut [f32]>,
    out: &mut [f32],
) {
    clear_if_padded(tiling, unit, out);
    dispatch_f32!(tiling.tables.isa, |simd| {
        let (relative, out) = (Relative::new(simd, tiling, relative, unit.tile), simd.vectors_mut(out));
        let grads = complexes(simd, tiling.of(grads, unit.tile));
        for (bin, at, advance) in bins(tiling, unit) {
            let ([now, earlier, later], grad) = (relative.units(bin, advance), grads[bin]);
            set_pairs(simd, out, at, [grad.mul_conj(now), grad.mul_conj(earlier), grad.mul_conj(later)]);
            if let Some(taps) = &mut taps {
                let (taps, advance) = (simd.vectors_mut(taps), splat(simd, advance));
                let to_now = grad.mul_conj(pair(simd, taps, at, 0));
                let to_earlier = grad.mul_conj(pair(simd, taps, at, 1)).mul_conj(advance);
                let to_later = grad.mul_conj(pair(simd, taps, at, 2)) * advance;
                set_pairs(simd, taps, at, [to_now, to_earlier, to_later]);
            }
        }
    });
}

/// Sums all that a tile's projected spectrum gets back: from the corrected spectrum directly, through the unit phasors
/// as [`taps_backward`] left it, and through the features.
pub fn relative_backward(
    tiling: Tiling,
    tile: Tile,
    [relative, envelope]: [&[f32]; 2],
    [direct, through_taps, feature_grads]: [&[f32]; 3],
    out: &mut [f32],
) {
    let (tables, taps, features) =
        (tiling.tables, tiling.around(through_taps, tile), tiling.around(feature_grads, tile));
    dispatch_f32!(tables.isa, |simd| {
        let (relative, out) = (Relative::new(simd, tiling, relative, tile), complexes_mut(simd, out));
        let (taps_before, taps, taps_after) = (simd.vectors(taps[0]), simd.vectors(taps[1]), simd.vectors(taps[2]));
        let (features, features_after) = (simd.vectors(features[1]), simd.vectors(features[2]));
        let direct = complexes(simd, tiling.of(direct, tile));
        let envelope = simd.vectors(tiling.of(envelope, tile));
        let (mut from_above, zero) = (splat(simd, [0.0; 2]), splat(simd, [0.0; 2]));
        for bin in (0..out.len()).rev() {
            let (value, at, advance) = (relative.now(bin), tables.bin_vectors[bin], tables.transform.bins[bin].advance);

            let unit_grad = pair(simd, taps, at, 0)
                + pair(simd, taps, at, 1).lanes_from(pair(simd, taps_after, at, 1), 1)
                + pair(simd, taps_before, at, 2).lanes_from(pair(simd, taps, at, 2), simd.lanes() - 1);
            let unit_scale = relative.unit_scale(value);
            let unit = value.scaled(unit_scale);
            let grad = (unit_grad - unit.scaled(unit_grad.dot(unit))).scale_add(unit_scale, direct[bin]);

            let (time_grad, frequency_grad) = (pair(simd, features, at, 1), pair(simd, features, at, 2));
            let later_time_grad = time_grad.lanes_from(pair(simd, features_after, at, 1), 1);
            let below = if bin == 0 { zero } else { relative.root(relative.now(bin - 1)) };
            let root_grad = time_grad * relative.root(relative.earlier(bin, advance))
                + relative.root(relative.later(bin, advance)).mul_conj(later_time_grad)
                + frequency_grad * below
                + from_above;
            let power = relative.power(value);
            let root_scale = inverse_fourth_root(power);
            let root = value.scaled(root_scale);
            let radial = root_grad.dot(root).mul_add(simd.splat(-0.5), pair(simd, features, at, 0).im) * power.recip();
            from_above = root.mul_conj(frequency_grad);

            out[bin] = value.scale_add(radial, root_grad.scale_add(root_scale, grad)).scaled(envelope[bin].recip());
        }
    });
}
