//! Signals as overlapping strips. Each tile overlap-adds its frames into a strip of its own, so no two threads write
//! to one place, and whoever reads the signal sums the strips in order.

use super::tiling::{Threads, Tile, Tiling};
use melwave_kernels::simd::dispatch_f32;
use melwave_kernels::{Floats, Isa};

/// The samples that one job sums.
pub const SUM_RUN: usize = 4096;

/// `[items, per_item, len]`. An item's strips start `advance` samples apart.
#[derive(Default)]
pub struct Signal {
    values: Floats,
    per_item: usize,
    advance: usize,
    len: usize,
}

impl Signal {
    /// The strips, whose contents are unspecified.
    pub fn cut(&mut self, items: usize, [per_item, advance, len]: [usize; 3]) -> impl Iterator<Item = &mut [f32]> {
        (self.per_item, self.advance, self.len) = (per_item, advance, len);
        self.values.resize(items * per_item * len).chunks_exact_mut(len)
    }

    /// A strip for each tile.
    pub fn cut_tiles(&mut self, tiling: Tiling) -> impl Iterator<Item = &mut [f32]> {
        let tables = tiling.tables;
        self.cut(tiling.items, [tiling.tiles_per_item(), tables.lanes * tables.transform.hop, tables.analysis.span()])
    }

    /// Becomes one strip for each item: `[items, samples]`, whose contents are unspecified.
    pub fn plain(&mut self, tiling: Tiling) -> &mut [f32] {
        (self.per_item, self.advance, self.len) = (1, tiling.samples(), tiling.samples());
        self.values.resize(tiling.items * self.len)
    }

    /// Adds an item's samples from `start` on to `sums`.
    pub fn add_to(&self, isa: Isa, item: usize, start: usize, sums: &mut [f32]) {
        let end = start + sums.len();
        let first = (start + 1).saturating_sub(self.len).div_ceil(self.advance);
        for strip in first..end.div_ceil(self.advance).min(self.per_item) {
            let (origin, values) = (strip * self.advance, &self.values[(item * self.per_item + strip) * self.len..]);
            let (from, to) = (start.max(origin), end.min(origin + self.len));
            let pairs = sums[from - start..to - start].iter_mut().zip(&values[from - origin..]);
            dispatch_f32!(isa, |_simd| pairs.for_each(|(sum, value)| *sum += value));
        }
    }

    /// The samples under a tile's windows.
    pub fn under<'a>(&self, tiling: Tiling, tile: Tile, scratch: &'a mut Floats) -> &'a mut [f32] {
        let (tables, samples) = (tiling.tables, scratch.zeroed(tiling.tables.analysis.span()));
        self.add_to(tables.isa, tile.item, tile.first_frame * tables.transform.hop, samples);
        samples
    }

    /// Overwrites `out` with `[items, samples]`.
    pub fn export(&self, threads: &mut Threads, tiling: Tiling, out: &mut [f32]) {
        threads.each(runs(out, tiling.samples()), |_, (item, start, out)| {
            out.fill(0.0);
            self.add_to(tiling.tables.isa, item, start, out);
        });
    }
}

/// Cuts `[items, samples]` into jobs: an item, a first sample, and the samples from there.
pub fn runs(all: &mut [f32], samples: usize) -> impl Iterator<Item = (usize, usize, &mut [f32])> {
    all.chunks_exact_mut(samples).enumerate().flat_map(|(item, samples)| {
        samples.chunks_mut(SUM_RUN).enumerate().map(move |(run, samples)| (item, run * SUM_RUN, samples))
    })
}
