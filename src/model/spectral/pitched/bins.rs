//! The backward kernels on a frame's bins: from a stage's corrected spectrum to its taps, and from those and its
//! features to the spectrum that it analysed.

use melwave_core::spectral::constants::{READ_EPSILON, WRITE_EPSILON};
use melwave_core::spectral::cpu::bins::inverse_fourth_root;
use melwave_core::spectral::pitched::cpu::bins::{Sources, StageInput, pair, root, set_pair};
use melwave_core::spectral::pitched::cpu::projection::Projection;
use melwave_core::spectral::pitched::cpu::rows::Rows;
use melwave_core::spectral::pitched::cpu::tables::Tables;
use melwave_kernels::Floats;
use melwave_kernels::complex::{complexes, complexes_mut, splat};
use melwave_kernels::simd::{Vector, dispatch_f32};

/// The three ways by which a gradient reaches a stage's relative spectrum.
#[derive(Clone, Copy)]
pub struct BinGrads<'a> {
    /// From the corrected spectrum.
    pub direct: &'a Rows,
    /// Planes of what each frame passes back to the unit phasors of its own, the one before, and the one before that.
    pub through_taps: &'a Rows,
    pub features: &'a Rows,
}

/// Takes `grads` from the corrected spectrum to that relative to the envelope. Writes the planes of
/// [`BinGrads::through_taps`], and of the taps' own gradients.
pub fn taps_backward(
    tables: &Tables,
    given: StageInput,
    frame: usize,
    taps: &[f32],
    grads: &mut [f32],
    [through_taps, tap_grads]: [&mut [f32]; 2],
) {
    dispatch_f32!(tables.isa, |simd| {
        let mut sources = Sources::new(simd, tables, given, frame);
        let taps = simd.vectors(taps);
        let through_taps = simd.vectors_mut(through_taps);
        let tap_grads = simd.vectors_mut(tap_grads);
        let envelope = simd.vectors(given.envelope.row(frame));
        let advances = complexes(simd, &tables.advance);
        let grads = complexes_mut(simd, grads);
        let vectors = envelope.len();
        for (grad, &size) in grads.iter_mut().zip(envelope) {
            *grad = grad.scaled(size);
        }
        let zero = splat(simd, [0.0; 2]);
        // What the last vector's bins pass to those above them, and the coming one's to those below.
        let mut upward = zero;
        let mut downward = grads[0].mul_conj(pair(taps, vectors, 3, 0));
        for (at, &grad) in grads.iter().enumerate() {
            sources.next(
                at,
                #[inline(always)]
                |tap, source| set_pair(tap_grads, vectors, tap, at, grad.mul_conj(source)),
            );
            let turned = grad.mul_conj(advances[at]);
            let mut own = grad.mul_conj(pair(taps, vectors, 0, at));
            let mut older = zero;
            if tables.config.neighbours {
                let up = grad.mul_conj(pair(taps, vectors, 4, at));
                let down = if at + 1 < vectors { grads[at + 1].mul_conj(pair(taps, vectors, 3, at + 1)) } else { zero };
                own = own + upward.lanes_from(up, simd.lanes() - 1) + downward.lanes_from(down, 1);
                [upward, downward] = [up, down];
            } else {
                older = turned.mul_conj(advances[at]).mul_conj(pair(taps, vectors, 2, at));
            }
            set_pair(through_taps, vectors, 0, at, own);
            set_pair(through_taps, vectors, 1, at, turned.mul_conj(pair(taps, vectors, 1, at)));
            set_pair(through_taps, vectors, 2, at, older);
        }
    });
}

/// Writes the sum of all that a frame's projected spectrum gets back.
pub fn relative_backward(tables: &Tables, given: StageInput, frame: usize, grads: BinGrads, out: &mut [f32]) {
    let [last, next] = [-1, 1].map(|steps| tables.or_zeros(given.relative.beside(frame, steps)));
    let through_taps = [0, 1, 2].map(|steps| tables.or_zeros(grads.through_taps.beside(frame, steps)));
    let next_features = tables.or_zeros(grads.features.beside(frame, 1));
    dispatch_f32!(tables.isa, |simd| {
        let own = complexes(simd, given.relative.row(frame));
        let [last, next] = [complexes(simd, last), complexes(simd, next)];
        let cues = simd.vectors(given.cues.row(frame));
        let envelope = simd.vectors(given.envelope.row(frame));
        let advances = complexes(simd, &tables.advance);
        let present = simd.vectors(&tables.present);
        let direct = complexes(simd, grads.direct.row(frame));
        let features = simd.vectors(grads.features.row(frame));
        let next_features = simd.vectors(next_features);
        let out = complexes_mut(simd, out);
        let vectors = own.len();
        let zero = splat(simd, [0.0; 2]);
        let mut from_above = zero;
        for at in (0..vectors).rev() {
            let value = own[at];
            let mut unit_grad = zero;
            for (tap, planes) in through_taps.iter().enumerate() {
                unit_grad = unit_grad + pair(simd.vectors(planes), vectors, tap, at);
            }
            let unit_scale = value.power(simd.splat(WRITE_EPSILON)).rsqrt();
            let unit = value.scaled(unit_scale);
            let grad = (unit_grad - unit.scaled(unit_grad.dot(unit))).scale_add(unit_scale, direct[at]);

            let power = value.power(simd.splat(READ_EPSILON));
            let root_scale = inverse_fourth_root(power);
            let own_root = value.scaled(root_scale);
            let lower = if at == 0 { zero } else { root(simd, own[at - 1]) };
            let frequency_grad = pair(features, vectors, 2, at);
            let to_below = own_root.mul_conj(frequency_grad);
            let root_grad = pair(features, vectors, 1, at) * root(simd, last[at]) * advances[at]
                + root(simd, next[at]).mul_conj(pair(next_features, vectors, 1, at) * advances[at])
                + frequency_grad * lower.lanes_from(own_root, simd.lanes() - 1)
                + to_below.lanes_from(from_above, 1)
                + pair(cues, vectors, 0, at).mul_conj(pair(features, vectors, 3, at));
            from_above = to_below;
            let radial =
                root_grad.dot(own_root).mul_add(simd.splat(-0.5), pair(features, vectors, 0, at).im) * power.recip();
            out[at] = value
                .scale_add(radial, root_grad.scale_add(root_scale, grad))
                .scaled(present[at] * envelope[at].recip());
        }
    });
}

/// Takes `grads` from one projection of `spectrum` back to `spectrum`.
pub fn projection_backward(
    tables: &Tables,
    mut projection: Projection,
    spectrum: &[f32],
    work: &mut Floats,
    grads: &mut [f32],
) {
    let squared = tables.recipe.transform.squared;
    let (per_bin, per_band) = work.resize(tables.padded_bins + tables.padded_mels).split_at_mut(tables.padded_bins);
    projection.measure(spectrum);
    dispatch_f32!(tables.isa, |simd| {
        let bins = complexes_mut(simd, grads).iter_mut().zip(complexes(simd, spectrum));
        for ((grad, &value), (gain_grad, &gain)) in
            bins.zip(simd.vectors_mut(per_bin).iter_mut().zip(simd.vectors(projection.gains)))
        {
            *gain_grad = if squared { (grad.dot(value) / (gain + gain)).where_positive(gain) } else { grad.dot(value) };
            *grad = grad.scaled(gain);
        }
    });
    tables.spread.to_bands(per_bin, per_band);
    for ((grad, ratio), got) in per_band.iter_mut().zip(&*projection.ratios).zip(&*projection.got) {
        *grad *= -ratio / got;
    }
    tables.basis.to_bins(per_band, per_bin);
    dispatch_f32!(tables.isa, |simd| {
        let bins = complexes_mut(simd, grads).iter_mut().zip(complexes(simd, spectrum));
        for ((grad, value), (&energy_grad, energy)) in
            bins.zip(simd.vectors(per_bin).iter().zip(simd.vectors(projection.energies)))
        {
            *grad = value.scale_add(energy_grad * if squared { simd.splat(2.0) } else { energy.recip() }, *grad);
        }
    });
}
