//! The two ends of a stage at which it meets the signal, each one pass over the tiles.

use super::features::relative_backward;
use super::griffin_lim::{Conditioning, halve_dc, synthesize};
use super::projection::Projection;
use super::signal::Signal;
use super::tiling::{Scratch, Threads, Tiling};
use melwave_kernels::Floats;
use melwave_kernels::complex::{complexes, complexes_mut};
use melwave_kernels::simd::{Vector, dispatch_f32};

/// The spectrum of a stage's input signal.
#[derive(Default)]
pub struct Spectra {
    /// Only for training.
    plain: Floats,
    /// Projected, and divided by the envelope.
    pub relative: Floats,
}

#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub tiling: Tiling<'a>,
    pub conditioning: &'a Conditioning,
}

impl Ends<'_> {
    pub fn analyse(self, threads: &mut Threads, signal: &Signal, spectra: &mut Spectra, trains: bool) {
        let (Self { tiling, conditioning }, tables) = (self, self.tiling.tables);
        let mut saved = trains.then(|| tiling.cut_tiles(&mut spectra.plain, tables.tile_len(2)));
        let outputs = tiling.cut_tiles(&mut spectra.relative, tables.tile_len(2));
        let outputs = outputs.map(|relative| (relative, saved.as_mut().and_then(Iterator::next)));
        threads.each(tiling.tiles().zip(outputs), |scratch, (tile, (relative, saved))| {
            let Scratch { fft, buffers: [samples, plain, bands, ..], .. } = scratch;
            let plain = saved.unwrap_or_else(|| plain.resize(tables.tile_len(2)));
            tables.analysis.forward(signal.under(tiling, tile, samples), fft, plain);
            dispatch_f32!(tables.isa, |simd| {
                let mut projection =
                    Projection::new(simd, &tables.transform, tiling.of(&conditioning.mel, tile), bands);
                let (plain, present) = (complexes(simd, plain), simd.first_lanes(tile.frames));
                projection.measure(plain);
                let envelope = simd.vectors(tiling.of(&conditioning.envelope, tile));
                let bins = plain.iter().zip(&tables.transform.bins).zip(envelope);
                for (out, ((value, bin), &size)) in complexes_mut(simd, relative).iter_mut().zip(bins) {
                    *out = value.scaled(projection.gain(bin) * size.recip()).where_positive(present);
                }
            });
        });
    }

    /// From the gradients that [`relative_backward`] takes, to that of the stage's input signal.
    pub fn analyse_backward(
        self,
        threads: &mut Threads,
        spectra: &Spectra,
        grads: [&[f32]; 3],
        signal_grad: &mut Signal,
    ) {
        let (Self { tiling, conditioning }, tables) = (self, self.tiling.tables);
        threads.each(tiling.tiles().zip(signal_grad.cut_tiles(tiling)), |scratch, (tile, strip)| {
            let Scratch { fft, buffers: [_, spectrum_grads, bands, ..], .. } = scratch;
            let spectrum_grads = spectrum_grads.resize(tables.analysis.spectrum_len());
            relative_backward(tiling, tile, [&spectra.relative, &conditioning.envelope], grads, spectrum_grads);
            dispatch_f32!(tables.isa, |simd| {
                let mut projection =
                    Projection::new(simd, &tables.transform, tiling.of(&conditioning.mel, tile), bands);
                projection
                    .backward(complexes(simd, tiling.of(&spectra.plain, tile)), complexes_mut(simd, spectrum_grads));
            });
            strip.fill(0.0);
            tables.analysis.add_adjoint(spectrum_grads, tile.frames, fft, strip);
        });
    }

    /// Spoils `spectrum`.
    pub fn synthesize(self, threads: &mut Threads, spectrum: &mut [f32], signal: &mut Signal) {
        let (tiling, tables) = (self.tiling, self.tiling.tables);
        let jobs = tiling.tiles().zip(spectrum.chunks_exact_mut(tables.tile_len(2))).zip(signal.cut_tiles(tiling));
        threads.each(jobs, |scratch, ((tile, spectrum), strip)| {
            synthesize(tables, tile, spectrum, &mut scratch.fft, strip)
        });
    }

    /// Gives the gradient of the corrected spectrum, relative to the envelope.
    pub fn synthesize_backward(self, threads: &mut Threads, signal_grad: &Signal, grads: &mut Floats) {
        let (Self { tiling, conditioning }, tables) = (self, self.tiling.tables);
        threads.each(tiling.tiles().zip(tiling.cut_tiles(grads, tables.tile_len(2))), |scratch, (tile, grads)| {
            let grads = &mut grads[..tables.synthesis.spectrum_len()];
            tables.synthesis.forward(signal_grad.under(tiling, tile, &mut scratch.buffers[0]), &mut scratch.fft, grads);
            halve_dc(tables, grads);
            dispatch_f32!(tables.isa, |simd| {
                let envelope = simd.vectors(tiling.of(&conditioning.envelope, tile));
                let present = simd.first_lanes(tile.frames);
                for (grad, &size) in complexes_mut(simd, grads).iter_mut().zip(envelope) {
                    *grad = grad.scaled(size).where_positive(present);
                }
            });
        });
    }
}
