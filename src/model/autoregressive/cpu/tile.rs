//! Runs of rows that are short enough to stay in cache from one kernel to the next.

use std::ops::Range;

use crate::features::Item;
use melwave_kernels::elementwise::{self, Phase};
use melwave_kernels::{Element, Isa, Matrix, View, ViewMut};

pub const TALLEST: usize = 256;
const SHORT: usize = 36;

/// Consecutive rows of one item.
pub struct Tile {
    rows: Range<usize>,
    /// The item's index in the pass.
    item: usize,
    item_rows: Range<usize>,
    hop: usize,
}

impl Tile {
    /// Tiles for all samples of `items`, in order.
    pub fn cover(items: &[Item], hop: usize) -> Vec<Self> {
        let mut tiles = Vec::new();
        let mut start = 0;
        for (item, length) in items.iter().map(|item| item.frames * hop).enumerate() {
            let count = length.div_ceil(TALLEST);
            let bound = |tile: usize| start + tile * length / count;
            let tile = |tile| Self { rows: bound(tile)..bound(tile + 1), item, item_rows: start..start + length, hop };
            tiles.extend((0..count).map(tile));
            start += length;
        }
        tiles
    }

    /// Tiles for rows that are not samples.
    pub fn cover_rows(rows: usize) -> Vec<Self> {
        Self::cover(&[Item { slot: 0, frames: rows }], 1)
    }

    /// Short tiles, so that even the few rows of frame edges occupy all threads. For work that sums nothing over rows.
    pub fn cover_rows_finely(rows: usize) -> Vec<Self> {
        let tile = |first: usize| Self { rows: first..rows.min(first + SHORT), item: 0, item_rows: 0..rows, hop: 1 };
        (0..rows).step_by(SHORT).map(tile).collect()
    }

    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    pub fn height(&self) -> usize {
        self.rows.len()
    }

    /// Those of the pass's frame edges that the tile's rows lie between.
    pub fn edges(&self) -> Range<usize> {
        self.item + self.rows.start / self.hop..self.item + self.rows.end.div_ceil(self.hop) + 1
    }

    /// The tile's part of a matrix over all rows.
    pub fn of<'a, E: Element>(&self, all: View<'a, E>) -> View<'a, E> {
        all.rows(self.rows())
    }

    /// The rows of `all` that lie `shift` later than the tile's, with zeros beyond the item's ends.
    pub fn shifted<'a, E: Element>(&self, all: View<'a, E>, shift: isize, scratch: &'a mut Matrix<E>) -> View<'a, E> {
        let inside = |row: usize| row.saturating_add_signed(shift).clamp(self.item_rows.start, self.item_rows.end);
        let present = all.rows(inside(self.rows.start)..inside(self.rows.end));
        if present.height() == self.height() {
            return present;
        }
        let first = if shift < 0 { self.height() - present.height() } else { 0 };
        scratch.zeroed(self.height(), all.width()).rows(first..first + present.height()).copy_from(present);
        scratch.view()
    }

    /// For each frame that the tile touches: the tile's rows in it, its two edges, and where in it those rows lie.
    pub fn frames(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>, Phase)> {
        let Range { start, end } = self.rows();
        let hop = self.hop;
        (start / hop..end.div_ceil(hop)).map(move |frame| {
            let first = start.max(frame * hop);
            let last = end.min((frame + 1) * hop);
            let edge = frame + self.item;
            (first - start..last - start, edge..edge + 2, Phase { first: first - frame * hop, hop })
        })
    }

    /// Fills `out` with straight lines between the pass's frame `edges`.
    pub fn upsample(&self, isa: Isa, edges: View<f32>, mut out: ViewMut<f32>) {
        for (rows, pair, phase) in self.frames() {
            elementwise::interpolate(isa, edges.rows(pair), phase, out.rows(rows));
        }
    }

    /// Adds to the gradients of the tile's own [`Self::edges`].
    pub fn upsample_backward<E: Element>(&self, isa: Isa, grads: View<E>, mut edges: ViewMut<f32>) {
        for (frame, (rows, _, phase)) in self.frames().enumerate() {
            elementwise::interpolate_backward(isa, grads.rows(rows), phase, edges.rows(frame..frame + 2));
        }
    }
}
