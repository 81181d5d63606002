//! How the work is cut. A *tile* is as many consecutive frames of one item as a vector has lanes, and every value in
//! it is a vector over those frames. A *unit* is a few bands of a tile, [`TOKENS`] tokens in all.
//!
//! Lanes past an item's end hold finite values that nothing reads, and gradients of zero.

use std::ops::Range;

use melwave_kernels::channel_major::{Matmul, Operands, TOKENS};
use melwave_kernels::{Floats, Isa, Pool, Stft};

use crate::spectral::constants::PER_BIN;
use crate::spectral::{Plan, Transform};

pub type Threads<'a> = melwave_kernels::Threads<'a, Scratch>;

/// One thread's memory.
pub struct Scratch {
    pub matmul: Matmul,
    pub fft: Floats,
    pub buffers: [Floats; 4],
}

impl Scratch {
    pub fn for_pool(pool: &Pool, operands: Operands) -> Vec<Self> {
        let new = |_| Self { matmul: Matmul::new(operands), fft: Floats::default(), buffers: Default::default() };
        (0..pool.threads()).map(new).collect()
    }
}

/// The bands of a unit, which all lie in one octave.
pub struct BandGroup {
    pub octave: usize,
    /// The last may lie past the spectrum's end.
    pub bins: Range<usize>,
}

/// What does not depend on the batch.
pub struct Tables {
    pub operands: Operands,
    pub isa: Isa,
    pub lanes: usize,
    pub width: usize,
    pub transform: Transform,
    pub groups: Vec<BandGroup>,
    /// The bins of all bands.
    pub padded_bins: usize,
    /// For each bin, the first of its [`PER_BIN`] vectors in a tile's `[groups, bins in a band, PER_BIN, bands]`.
    pub bin_vectors: Vec<usize>,
    pub analysis: Stft,
    /// Its adjoint is the inverse STFT, once the DC bin is halved.
    pub synthesis: Stft,
    /// Stands for any tile or unit beyond the ends.
    zeros: Floats,
}

impl Tables {
    pub fn new(plan: &Plan, transform: Transform, operands: Operands) -> Self {
        let isa = operands.isa;
        let lanes = isa.lanes();
        let bands = TOKENS / isa.lanes();
        let mut groups = Vec::new();
        let mut bin_vectors = Vec::new();
        for (index, octave) in plan.octaves.iter().enumerate() {
            for _ in 0..octave.bands / bands {
                let first = bin_vectors.len();
                let count = octave.bins;
                bin_vectors.extend((0..bands * count).map(|bin| (first + bin % count * bands) * PER_BIN + bin / count));
                groups.push(BandGroup { octave: index, bins: first..bin_vectors.len() });
            }
        }
        let scale = 2.0 / transform.n_fft as f32;
        let synthesis: Vec<f32> = transform.synthesis.iter().map(|weight| weight * scale).collect();
        let mut zeros = Floats::default();
        let padded_bins = bin_vectors.len();
        zeros.zeroed((padded_bins * PER_BIN * lanes).max((plan.config.width + 1) * TOKENS));
        Self {
            analysis: Stft::new(isa, &transform.window, transform.hop),
            synthesis: Stft::new(isa, &synthesis, transform.hop),
            width: plan.config.width,
            operands,
            isa,
            lanes,
            transform,
            groups,
            padded_bins,
            bin_vectors,
            zeros,
        }
    }

    /// The floats in a unit of tokens: `[width, TOKENS]`, then a row with each token's inverse RMS.
    #[inline]
    pub fn unit_len(&self) -> usize {
        (self.width + 1) * TOKENS
    }

    /// The floats in a tile that has so many vectors for each bin.
    #[inline]
    pub fn tile_len(&self, per_bin: usize) -> usize {
        self.padded_bins * per_bin * self.lanes
    }
}

#[derive(Clone, Copy)]
pub struct Tile {
    pub index: usize,
    pub item: usize,
    pub first_frame: usize,
    /// The lanes that hold frames.
    pub frames: usize,
}

#[derive(Clone, Copy)]
pub struct Unit {
    pub tile: Tile,
    pub group: usize,
}

/// The tiles of one batch.
#[derive(Clone, Copy)]
pub struct Tiling<'a> {
    pub tables: &'a Tables,
    pub items: usize,
    pub frames: usize,
}

impl<'a> Tiling<'a> {
    #[inline]
    pub fn tiles_per_item(self) -> usize {
        self.frames.div_ceil(self.tables.lanes)
    }

    #[inline]
    pub fn tile_count(self) -> usize {
        self.items * self.tiles_per_item()
    }

    pub fn samples(self) -> usize {
        self.tables.transform.samples(self.frames)
    }

    /// The floats in all units of tokens.
    pub fn hidden_len(self) -> usize {
        self.tile_count() * self.tables.groups.len() * self.tables.unit_len()
    }

    pub fn tiles(self) -> impl Iterator<Item = Tile> {
        let lanes = self.tables.lanes;
        let per_item = self.tiles_per_item();
        (0..self.tile_count()).map(move |index| {
            let first_frame = index % per_item * lanes;
            Tile { index, item: index / per_item, first_frame, frames: lanes.min(self.frames - first_frame) }
        })
    }

    pub fn units(self) -> impl Iterator<Item = Unit> {
        self.tiles().flat_map(move |tile| (0..self.tables.groups.len()).map(move |group| Unit { tile, group }))
    }

    #[inline]
    pub fn octave(self, unit: Unit) -> usize {
        self.tables.groups[unit.group].octave
    }

    /// Resizes `all` to so many floats for each tile, and cuts it.
    pub fn cut_tiles(self, all: &mut Floats, len: usize) -> impl Iterator<Item = &mut [f32]> {
        all.resize(self.tile_count() * len).chunks_exact_mut(len)
    }

    /// Resizes `all` to hold tokens, and cuts it into units.
    pub fn cut_units(self, all: &mut Floats) -> impl Iterator<Item = &mut [f32]> {
        all.resize(self.hidden_len()).chunks_exact_mut(self.tables.unit_len())
    }

    /// Resizes `all` to so many vectors for each bin, and cuts it into the bins of each unit.
    pub fn cut_bins(self, all: &mut Floats, per_bin: usize) -> Vec<&mut [f32]> {
        let mut rest = all.resize(self.tile_count() * self.tables.tile_len(per_bin));
        let lens = self.units().map(|unit| self.tables.groups[unit.group].bins.len() * per_bin * self.tables.lanes);
        lens.filter_map(|len| rest.split_off_mut(..len)).collect()
    }

    /// A tile's equal share of `all`.
    #[inline]
    pub fn of(self, all: &[f32], tile: Tile) -> &[f32] {
        let len = all.len() / self.tile_count();
        &all[tile.index * len..][..len]
    }

    #[inline]
    pub fn unit_of(self, all: &[f32], unit: Unit) -> &[f32] {
        let len = self.tables.unit_len();
        &all[(unit.tile.index * self.tables.groups.len() + unit.group) * len..][..len]
    }

    /// A unit's share of `all`, which has the same count of vectors for each bin.
    #[inline]
    pub fn bins_of(self, all: &[f32], unit: Unit) -> &[f32] {
        let tile = self.of(all, unit.tile);
        let bins = &self.tables.groups[unit.group].bins;
        let per_bin = tile.len() / self.tables.padded_bins;
        &tile[bins.start * per_bin..bins.end * per_bin]
    }

    /// The unit that the next unit's filter is the first to read, if any.
    #[inline]
    pub fn unit_ahead(self, all: &[f32], unit: Unit) -> &[f32] {
        let len = self.tables.unit_len();
        let index = (unit.tile.index + 1) * self.tables.groups.len() + unit.group + 2;
        all.get(index * len..(index + 1) * len).unwrap_or_default()
    }

    /// The indices of the tile before, the tile itself and the one after, where the item has them.
    #[inline]
    fn neighbours(self, tile: Tile) -> [Option<usize>; 3] {
        let has_later = tile.first_frame + tile.frames < self.frames;
        [(tile.first_frame > 0).then(|| tile.index - 1), Some(tile.index), has_later.then_some(tile.index + 1)]
    }

    /// The shares of the tile before, the tile itself and the one after.
    #[inline]
    pub fn around(self, all: &'a [f32], tile: Tile) -> [&'a [f32]; 3] {
        let len = all.len() / self.tile_count();
        self.neighbours(tile).map(|index| &index.map_or(&self.tables.zeros[..], |index| &all[index * len..])[..len])
    }

    /// The units `[below, own, above]` in frequency, each `[before, own, after]` in time.
    #[inline]
    pub fn units_around(self, all: &'a [f32], unit: Unit) -> [[&'a [f32]; 3]; 3] {
        let groups = self.tables.groups.len();
        let len = self.tables.unit_len();
        [unit.group.wrapping_sub(1), unit.group, unit.group + 1].map(|group| {
            self.neighbours(unit.tile).map(|index| match index {
                Some(index) if group < groups => &all[(index * groups + group) * len..][..len],
                _ => &self.tables.zeros[..len],
            })
        })
    }
}
