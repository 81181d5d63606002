//! The backward kernels on a tile's bins: from a stage's output signal to its taps, and from those and its features to
//! its input signal.

use melwave_core::spectral::Transform;
use melwave_core::spectral::cpu::bins::{
    Bin, Relative, StageInput, bins, clear_if_padded, inverse_fourth_root, pair, set_pairs,
};
use melwave_core::spectral::cpu::projection::Projection;
use melwave_core::spectral::cpu::strips::Strips;
use melwave_core::spectral::cpu::tiling::{Scratch, Threads, Tile, Tiling, Unit};
use melwave_core::spectral::cpu::{Conditioning, Spectra, halve_dc};
use melwave_kernels::Floats;
use melwave_kernels::complex::{complexes, complexes_mut, splat};
use melwave_kernels::simd::{Simd, Vector, dispatch_f32};

/// The three ways by which a gradient reaches a stage's relative spectrum.
#[derive(Clone, Copy)]
pub struct BinGrads<'a> {
    /// From the corrected spectrum.
    pub direct: &'a [f32],
    /// Through the unit phasors, as [`taps_backward`] left it.
    pub through_taps: &'a [f32],
    pub feature_grads: &'a [f32],
}

/// Gives the gradient of the corrected spectrum, relative to the envelope.
pub fn synthesize_backward(
    threads: &mut Threads,
    tiling: Tiling,
    envelope: &[f32],
    signal_grad: &Strips,
    grads: &mut Floats,
) {
    let tables = tiling.tables;
    threads.each(tiling.tiles().zip(tiling.cut_tiles(grads, tables.tile_len(2))), |scratch, (tile, grads)| {
        let grads = &mut grads[..tables.synthesis.spectrum_len()];
        tables.synthesis.forward(signal_grad.under(tiling, tile, &mut scratch.buffers[0]), &mut scratch.fft, grads);
        halve_dc(tables, grads);
        dispatch_f32!(tables.isa, |simd| {
            let envelope = simd.vectors(tiling.of(envelope, tile));
            let present = simd.first_lanes(tile.frames);
            for (grad, &size) in complexes_mut(simd, grads).iter_mut().zip(envelope) {
                *grad = grad.scaled(size).where_positive(present);
            }
        });
    });
}

/// Gives the gradient of a stage's input signal.
pub fn analyse_backward(
    threads: &mut Threads,
    tiling: Tiling,
    conditioning: &Conditioning,
    spectra: &Spectra,
    grads: BinGrads,
    signal_grad: &mut Strips,
) {
    let tables = tiling.tables;
    let given = StageInput { relative: &spectra.relative, envelope: &conditioning.envelope };
    threads.each(tiling.tiles().zip(signal_grad.cut_tiles(tiling)), |scratch, (tile, strip)| {
        let Scratch { fft, buffers: [band_grads, spectrum_grads, bands, ..], .. } = scratch;
        let spectrum_grads = spectrum_grads.resize(tables.analysis.spectrum_len());
        relative_backward(tiling, tile, given, grads, spectrum_grads);
        let mel = tiling.of(&conditioning.mel, tile);
        let band_grads = band_grads.resize(mel.len());
        dispatch_f32!(tables.isa, |simd| {
            let projection = &mut Projection::new(simd, &tables.transform, mel, bands);
            let plain = complexes(simd, tiling.of(&spectra.plain, tile));
            let grads = complexes_mut(simd, spectrum_grads);
            projection_backward(simd, &tables.transform, projection, plain, simd.vectors_mut(band_grads), grads);
        });
        strip.fill(0.0);
        tables.analysis.add_adjoint(spectrum_grads, tile.frames, fft, strip);
    });
}

/// From the `grads` of the corrected spectrum to those of a unit's taps. Any `taps` are replaced by what the bin passes
/// back to the unit phasors of its own frame, of the one before, and of the one after.
pub fn taps_backward(
    tiling: Tiling,
    unit: Unit,
    relative: &[f32],
    grads: &[f32],
    mut taps: Option<&mut [f32]>,
    out: &mut [f32],
) {
    clear_if_padded(tiling, unit, out);
    dispatch_f32!(tiling.tables.isa, |simd| {
        let relative = Relative::new(simd, tiling, relative, unit.tile);
        let out = simd.vectors_mut(out);
        let grads = complexes(simd, tiling.of(grads, unit.tile));
        for (bin, at, advance) in bins(tiling, unit) {
            let ([now, earlier, later], grad) = (relative.units(bin, advance), grads[bin]);
            set_pairs(simd, out, at, [grad.mul_conj(now), grad.mul_conj(earlier), grad.mul_conj(later)]);
            if let Some(taps) = &mut taps {
                let taps = simd.vectors_mut(taps);
                let advance = splat(simd, advance);
                let to_now = grad.mul_conj(pair(simd, taps, at, 0));
                let to_earlier = grad.mul_conj(pair(simd, taps, at, 1)).mul_conj(advance);
                let to_later = grad.mul_conj(pair(simd, taps, at, 2)) * advance;
                set_pairs(simd, taps, at, [to_now, to_earlier, to_later]);
            }
        }
    });
}

/// Sums all that a tile's projected spectrum gets back.
fn relative_backward(
    tiling: Tiling,
    tile: Tile,
    StageInput { relative, envelope }: StageInput,
    BinGrads { direct, through_taps, feature_grads }: BinGrads,
    out: &mut [f32],
) {
    let tables = tiling.tables;
    let taps = tiling.around(through_taps, tile);
    let features = tiling.around(feature_grads, tile);
    dispatch_f32!(tables.isa, |simd| {
        let relative = Relative::new(simd, tiling, relative, tile);
        let out = complexes_mut(simd, out);
        let (taps_before, taps, taps_after) = (simd.vectors(taps[0]), simd.vectors(taps[1]), simd.vectors(taps[2]));
        let (features, features_after) = (simd.vectors(features[1]), simd.vectors(features[2]));
        let direct = complexes(simd, tiling.of(direct, tile));
        let envelope = simd.vectors(tiling.of(envelope, tile));
        let mut from_above = splat(simd, [0.0; 2]);
        let zero = splat(simd, [0.0; 2]);
        for bin in (0..out.len()).rev() {
            let value = relative.now(bin);
            let at = tables.bin_vectors[bin];
            let advance = tables.transform.bins[bin].advance;

            let unit_grad = pair(simd, taps, at, 0)
                + pair(simd, taps, at, 1).lanes_from(pair(simd, taps_after, at, 1), 1)
                + pair(simd, taps_before, at, 2).lanes_from(pair(simd, taps, at, 2), simd.lanes() - 1);
            let unit_scale = relative.unit_scale(value);
            let unit = value.scaled(unit_scale);
            let grad = (unit_grad - unit.scaled(unit_grad.dot(unit))).scale_add(unit_scale, direct[bin]);

            let time_grad = pair(simd, features, at, 1);
            let frequency_grad = pair(simd, features, at, 2);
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

/// Takes `grads` from one projection of `spectrum` back to `spectrum`. `band_grads` is scratch.
#[inline(always)]
fn projection_backward<S: Simd>(
    simd: S,
    transform: &Transform,
    projection: &mut Projection<S>,
    spectrum: &[Bin<S>],
    band_grads: &mut [S::Vector],
    grads: &mut [Bin<S>],
) {
    projection.measure(spectrum);
    band_grads.fill(simd.splat(0.0));
    for ((grad, &value), bin) in grads.iter_mut().zip(spectrum).zip(&transform.bins) {
        let gain = projection.gain(bin);
        let mut gain_grad = grad.dot(value);
        if transform.squared {
            gain_grad = gain_grad / (gain + gain);
        }
        for (&band, &share) in bin.bands.iter().zip(&bin.spread) {
            band_grads[band] = gain_grad.mul_add(simd.splat(share), band_grads[band]);
        }
        *grad = grad.scaled(gain);
    }
    for ((grad, &ratio), &got) in band_grads.iter_mut().zip(&*projection.ratios).zip(&*projection.got) {
        *grad = (simd.splat(0.0) - *grad) * ratio / got;
    }
    let energies = &projection.energies[..projection.covered];
    for (((grad, value), bin), energy) in grads.iter_mut().zip(spectrum).zip(&transform.bins).zip(energies) {
        let per_value = if transform.squared { simd.splat(2.0) } else { energy.recip() };
        *grad = value.scale_add(projection.mix(band_grads, bin, bin.basis) * per_value, *grad);
    }
}
