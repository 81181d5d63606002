//! Signals as overlapping strips. Each tile overlap-adds its frames into a strip of its own, so no two threads write
//! to one place, and whoever reads the signal sums the strips in order.

use super::tiling::{Threads, Tile, Tiling};
use melwave_kernels::simd::dispatch_f32;
use melwave_kernels::{Floats, Isa};

/// The samples that one job sums.
const SUM_RUN: usize = 4096;

/// `[items, per_item, len]`.
#[derive(Default)]
pub struct Strips {
    values: Floats,
    cut: Cut,
}

/// An item's strips, which start `advance` samples apart.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    pub per_item: usize,
    pub advance: usize,
    pub len: usize,
}

impl Cut {
    /// One strip for each item.
    pub fn whole(len: usize) -> Self {
        Self { per_item: 1, advance: len, len }
    }
}

impl Strips {
    /// The strips, whose contents are unspecified.
    pub fn cut(&mut self, items: usize, cut: Cut) -> impl Iterator<Item = &mut [f32]> {
        self.cut = cut;
        self.values.resize(items * cut.per_item * cut.len).chunks_exact_mut(cut.len)
    }

    /// A strip for each tile.
    pub fn cut_tiles(&mut self, tiling: Tiling) -> impl Iterator<Item = &mut [f32]> {
        let tables = tiling.tables;
        let advance = tables.lanes * tables.transform.hop;
        self.cut(tiling.items, Cut { per_item: tiling.tiles_per_item(), advance, len: tables.analysis.span() })
    }

    /// Takes `[items, samples]`.
    pub fn import(&mut self, tiling: Tiling, signals: &[f32]) {
        self.cut = Cut::whole(tiling.samples());
        self.values.resize(signals.len()).copy_from_slice(signals);
    }

    /// Adds an item's samples from `start` on to `sums`.
    pub fn add_to(&self, isa: Isa, item: usize, start: usize, sums: &mut [f32]) {
        let Cut { per_item, advance, len } = self.cut;
        let end = start + sums.len();
        let first = (start + 1).saturating_sub(len).div_ceil(advance);
        for strip in first..end.div_ceil(advance).min(per_item) {
            let origin = strip * advance;
            let values = &self.values[(item * per_item + strip) * len..];
            let from = start.max(origin);
            let to = end.min(origin + len);
            let pairs = sums[from - start..to - start].iter_mut().zip(&values[from - origin..]);
            dispatch_f32!(isa, |_simd| pairs.for_each(|(sum, value)| *sum += value));
        }
    }

    /// The samples under a tile's windows.
    pub fn under<'a>(&self, tiling: Tiling, tile: Tile, scratch: &'a mut Floats) -> &'a mut [f32] {
        let tables = tiling.tables;
        let samples = scratch.zeroed(tiling.tables.analysis.span());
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
