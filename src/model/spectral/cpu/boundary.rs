//! Between a pass's units and strips, and the buffer that two groups exchange: `[items, frames, BANDS, width]` tokens
//! and then the signal.

use melwave_core::spectral::constants::BANDS;
use melwave_core::spectral::cpu::strips::Strips;
use melwave_core::spectral::cpu::tiling::{Tables, Threads, Tiling};
use melwave_core::spectral::cpu::tokens::{rows, rows_mut};
use melwave_kernels::Floats;
use melwave_kernels::channel_major::TOKENS;

fn tokens_len(tiling: Tiling) -> usize {
    tiling.items * tiling.frames * BANDS * tiling.tables.width
}

pub fn len(tiling: Tiling) -> usize {
    tokens_len(tiling) + tiling.items * tiling.samples()
}

pub fn import(threads: &mut Threads, tiling: Tiling, buffer: &[f32], out: &mut Floats, signal: &mut Strips) {
    let (plain, samples) = buffer.split_at(tokens_len(tiling));
    let Tables { lanes, width, .. } = *tiling.tables;
    threads.each(tiling.units().zip(tiling.cut_units(out)), |_, (unit, out)| {
        out.fill(0.0);
        for token in (0..TOKENS).filter(|token| token % lanes < unit.tile.frames) {
            let frame = unit.tile.item * tiling.frames + unit.tile.first_frame + token % lanes;
            let values = &plain[(frame * BANDS + (unit.group * TOKENS + token) / lanes) * width..][..width];
            rows_mut(out).iter_mut().zip(values).for_each(|(row, &value)| row[token] = value);
        }
    });
    signal.import(tiling, samples);
}

pub fn export(threads: &mut Threads, tiling: Tiling, units: &[f32], signal: &Strips, buffer: &mut [f32]) {
    let (plain, samples) = buffer.split_at_mut(tokens_len(tiling));
    let Tables { lanes, width, .. } = *tiling.tables;
    let shares =
        plain.chunks_exact_mut(tiling.frames * BANDS * width).flat_map(|item| item.chunks_mut(lanes * BANDS * width));
    threads.each(tiling.tiles().zip(shares), |_, (tile, plain)| {
        for (index, out) in plain.chunks_exact_mut(width).enumerate() {
            let token = index % BANDS * lanes + index / BANDS;
            let unit = rows(&tiling.of(units, tile)[token / TOKENS * tiling.tables.unit_len()..]);
            out.iter_mut().zip(unit).for_each(|(out, row)| *out = row[token % TOKENS]);
        }
    });
    signal.export(threads, tiling, samples);
}
