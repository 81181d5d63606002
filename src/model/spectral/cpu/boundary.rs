//! Between a pass's units and strips, and the buffer that two groups exchange: `[items, frames, BANDS, width]` tokens
//! and then the signal.

use super::signal::Signal;
use super::tiling::{Tables, Threads, Tiling};
use super::tokens::{rows, rows_mut};
use crate::model::spectral::plan::BANDS;
use melwave_kernels::Floats;
use melwave_kernels::channel_major::TOKENS;

fn tokens_len(tiling: Tiling) -> usize {
    tiling.items * tiling.frames * BANDS * tiling.tables.width
}

pub fn len(tiling: Tiling) -> usize {
    tokens_len(tiling) + tiling.items * tiling.samples()
}

pub fn import(threads: &mut Threads, tiling: Tiling, buffer: &[f32], out: &mut Floats, signal: &mut Signal) {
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
    signal.plain(tiling).copy_from_slice(samples);
}

pub fn export(threads: &mut Threads, tiling: Tiling, units: &[f32], signal: &Signal, buffer: &mut [f32]) {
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

/// One tile in which every frame has the `[BANDS, width]` tokens.
pub fn repeat_bands(tables: &Tables, tokens: &[f32], tile: &mut Floats) {
    let tile = tile.resize(tables.groups.len() * tables.unit_len());
    for (band, values) in tokens.chunks_exact(tables.width).enumerate() {
        let token = band * tables.lanes;
        for (row, &value) in rows_mut(&mut tile[token / TOKENS * tables.unit_len()..]).iter_mut().zip(values) {
            row[token % TOKENS..][..tables.lanes].fill(value);
        }
    }
}

/// The gradient of [`repeat_bands`]: adds the `grads` of all frames to `[BANDS, width]`.
pub fn add_over_frames(threads: &mut Threads, tiling: Tiling, grads: &[f32], sums: &mut [f32]) {
    let Tables { lanes, width, .. } = *tiling.tables;
    threads.each(sums.chunks_exact_mut(TOKENS / lanes * width).enumerate(), |scratch, (group, sums)| {
        let totals = scratch.buffers[0].zeroed(width * TOKENS);
        for unit in tiling.units().filter(|unit| unit.group == group) {
            totals.iter_mut().zip(tiling.unit_of(grads, unit)).for_each(|(total, grad)| *total += grad);
        }
        for (band, sums) in sums.chunks_exact_mut(width).enumerate() {
            sums.iter_mut()
                .zip(rows(totals))
                .for_each(|(sum, row)| *sum += row[band * lanes..][..lanes].iter().sum::<f32>());
        }
    });
}
