//! What comes before the stages: the mel's envelope, and a rough signal from Griffin-Lim.

use std::f64::consts::TAU;
use std::sync::LazyLock;

use melwave_kernels::Floats;
use melwave_kernels::complex::{complex, complexes_mut};
use melwave_kernels::simd::{MOST_LANES, dispatch_f32};

use super::Workspace;
use super::projection::Projection;
use super::strips::Strips;
use super::tiling::{Scratch, Tables, Threads, Tile, Tiling};
use crate::spectral::constants::{MOMENTUM, PHASE_STEPS};
use crate::spectral::first_phase;

/// The cosine and sine for the high byte of a [`first_phase`], and for its low byte.
static TURNS: LazyLock<[[[f32; 2]; 256]; 2]> = LazyLock::new(|| {
    let turn = |phase: usize| (TAU * phase as f64 / f64::from(PHASE_STEPS)).sin_cos();
    [256, 1].map(|unit| std::array::from_fn(|byte| turn(byte * unit)).map(|(sin, cos)| [cos as f32, sin as f32]))
});

/// What every stage reads of the mel, tile by tile.
#[derive(Default)]
pub struct Conditioning {
    /// Each band's energy.
    pub mel: Floats,
    /// A smooth magnitude spectrum that has that mel.
    pub envelope: Floats,
}

impl Conditioning {
    /// From `[items, frames, mels]` as the recipe gives them.
    pub(super) fn load(&mut self, threads: &mut Threads, tiling: Tiling, log_mel: &[f32]) {
        let Tables { isa, lanes, ref transform, .. } = *tiling.tables;
        let mels = transform.mel_bands.len();
        let outputs = tiling
            .cut_tiles(&mut self.mel, mels * lanes)
            .zip(tiling.cut_tiles(&mut self.envelope, tiling.tables.tile_len(1)));
        threads.each(tiling.tiles().zip(outputs), |scratch, (tile, (mel, envelope))| {
            for lane in 0..lanes {
                let frame = tile.item * tiling.frames + tile.first_frame + lane.min(tile.frames - 1);
                for (band, &value) in log_mel[frame * mels..][..mels].iter().enumerate() {
                    mel[band * lanes + lane] = transform.linear(band, value);
                }
            }
            dispatch_f32!(isa, |simd| {
                let mut projection = Projection::new(simd, transform, mel, &mut scratch.buffers[0]);
                simd.vectors_mut(envelope)[..transform.bins.len()].copy_from_slice(projection.envelope());
            });
        });
    }
}

/// Leaves the result in the workspace's signal.
pub fn run(
    threads: &mut Threads,
    tiling: Tiling,
    conditioning: &Conditioning,
    keys: &[u32],
    rounds: usize,
    workspace: &mut Workspace,
) {
    let Workspace { signal, spare_signal: spare, spectrum: last } = workspace;
    let tables = tiling.tables;
    for round in 0..=rounds {
        let outputs = spare.cut_tiles(tiling).zip(tiling.cut_tiles(last, tables.analysis.span()));
        threads.each(tiling.tiles().zip(outputs), |scratch, (tile, (strip, last))| {
            let Scratch { fft, buffers: [samples, spectrum, bands, ..], .. } = scratch;
            let spectrum = spectrum.resize(tables.analysis.spectrum_len());
            if round == 0 {
                first_spectrum(tables, tile, keys[tile.item], tiling.of(&conditioning.envelope, tile), spectrum);
                last.fill(0.0);
            } else {
                // The STFT is linear, so momentum goes on the samples, which are a quarter as many as the bins.
                let samples = signal.under(tiling, tile, samples);
                dispatch_f32!(tables.isa, |_simd| for (sample, last) in samples.iter_mut().zip(last) {
                    (*sample, *last) = (*sample + MOMENTUM * (*sample - *last), *sample);
                });
                tables.analysis.forward(samples, fft, spectrum);
            }
            dispatch_f32!(tables.isa, |simd| {
                let spectrum = complexes_mut(simd, spectrum);
                let mel = tiling.of(&conditioning.mel, tile);
                Projection::new(simd, &tables.transform, mel, bands).project(spectrum, 1 + usize::from(round < rounds));
            });
            synthesize_tile(tables, tile, spectrum, fft, strip);
        });
        std::mem::swap(signal, spare);
    }
}

/// The envelope, with hashed phases.
fn first_spectrum(tables: &Tables, tile: Tile, key: u32, envelope: &[f32], spectrum: &mut [f32]) {
    let [coarse, fine] = &*TURNS;
    dispatch_f32!(tables.isa, |simd| {
        let envelope = simd.vectors(envelope);
        for (bin, (value, &size)) in complexes_mut(simd, spectrum).iter_mut().zip(envelope).enumerate() {
            let mut phases = [0; MOST_LANES];
            let mut parts = [[0.0f32; MOST_LANES]; 4];
            for (lane, phase) in phases[..simd.lanes()].iter_mut().enumerate() {
                *phase = first_phase(key, (tile.first_frame + lane) as u32, bin as u32);
            }
            for (lane, &phase) in phases[..simd.lanes()].iter().enumerate() {
                [parts[0][lane], parts[1][lane]] = coarse[usize::from((phase >> 8) as u8)];
                [parts[2][lane], parts[3][lane]] = fine[usize::from(phase as u8)];
            }
            let turn = complex(simd.load(&parts[0]), simd.load(&parts[1]))
                * complex(simd.load(&parts[2]), simd.load(&parts[3]));
            *value = turn.scaled(size);
        }
    });
}

/// The inverse STFT counts every bin twice, for its mirror image, but for the DC bin.
pub fn halve_dc(tables: &Tables, spectrum: &mut [f32]) {
    spectrum[..tables.lanes].iter_mut().for_each(|value| *value /= 2.0);
}

/// Overwrites `signal` with the inverse STFT of `spectrum`, which it spoils.
pub fn synthesize(threads: &mut Threads, tiling: Tiling, spectrum: &mut [f32], signal: &mut Strips) {
    let spectra = spectrum.chunks_exact_mut(tiling.tables.tile_len(2));
    threads.each(tiling.tiles().zip(spectra).zip(signal.cut_tiles(tiling)), |scratch, ((tile, spectrum), strip)| {
        synthesize_tile(tiling.tables, tile, spectrum, &mut scratch.fft, strip)
    });
}

fn synthesize_tile(tables: &Tables, tile: Tile, spectrum: &mut [f32], fft: &mut Floats, strip: &mut [f32]) {
    halve_dc(tables, spectrum);
    strip.fill(0.0);
    tables.synthesis.add_adjoint(spectrum, tile.frames, fft, strip);
}
