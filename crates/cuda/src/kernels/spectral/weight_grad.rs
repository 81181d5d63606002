//! Launchers for the kernels of `weights.cu` that read tokens.

use anyhow::Result;

use super::weights::{MODULE, SIDE};
use super::{Address, Hidden, MOST_SLICES, PartialSlot, PartialSums, PartialsLayout, Tokens, View, grid};
use crate::device::{Argument, Launch};

/// Three stages of two tiles, in which each column has 128 bytes.
const SHARED_BYTES: usize = 3 * 2 * 128 * (SIDE + 8);

/// Rows of `width` values, in runs of eight that start `run_stride` apart from value `first` on. Only the first
/// `run` of each eight exist.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    view: View<'a>,
    first: usize,
    run_stride: usize,
    width: usize,
    run: usize,
}

impl Strided<'_> {
    /// The values up to the end of so many `rows`.
    fn reach(&self, rows: usize) -> usize {
        let last = rows - 1;
        let end = self.first + last / 8 * self.run_stride + self.run.min(last % 8 + 1) * self.width;
        if self.run == 0 { 0 } else { end }
    }
}

/// A layer's output gradient and input, and where the gradient of its weights and bias goes.
pub type WeightGrad<'a> = (Strided<'a>, Strided<'a>, PartialSlot);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawStrided(Address, [u32; 3]);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawWeightGrad([RawStrided; 2], Address, [u32; 2]);

#[repr(C)]
struct WeightGrads([RawWeightGrad; 2 * MOST_SLICES], u32);

#[repr(C)]
struct Plain([Address; 3], [u32; 3]);

impl Argument for WeightGrads {}
impl Argument for Plain {}

impl Tokens<'_> {
    /// A row of `width` for each token.
    pub(super) fn all<'a>(&self, view: View<'a>, width: usize) -> Strided<'a> {
        Strided { view, first: 0, run_stride: 8 * width, width, run: 8 }
    }

    /// The tokens of one slice.
    pub fn of_slice<'a>(&self, tokens: View<'a>, slice: usize) -> Strided<'a> {
        let width = self.shape.padded();
        let run = self.shape.bands_in(slice);
        Strided { view: tokens, first: 8 * slice * width, run_stride: self.shape.bands * width, width, run }
    }

    /// The features or taps of one slice.
    pub fn bins_of_slice<'a>(&self, bins: View<'a>, slice: usize) -> Strided<'a> {
        let run = self.shape.bands_in(slice);
        let slice = self.shape.slices[slice];
        Strided { view: bins, first: slice.first_column, run_stride: self.shape.columns(), width: slice.width, run }
    }

    /// Up to two for each slice, of equally many `rows`, and in equally many parts.
    pub fn weight_grads(&self, sums: &PartialSums, rows: usize, grads: &[WeightGrad]) -> Result<()> {
        let strided = |matrix: Strided| {
            let start = self.on.values(matrix.view, matrix.reach(rows));
            let sizes = [matrix.run_stride, matrix.width, matrix.run].map(|value| value as u32);
            RawStrided(start + (matrix.first * self.on.precision.bytes()) as u64, sizes)
        };
        let mut all = WeightGrads(Default::default(), rows as u32);
        let mut blocks = 0;
        let parts = grads.first().map_or(0, |grad| grad.2.parts);
        for (index, &(gradient, input, slot)) in grads.iter().enumerate() {
            assert_eq!(slot.parts, parts);
            let count = gradient.width * (input.width + 8);
            let tiles = PartialsLayout::tiles(gradient.width, input.width);
            let sizes = [count as u32, tiles as u32];
            all.0[index] = RawWeightGrad([gradient, input].map(strided), sums.address(slot, count), sizes);
            blocks += tiles;
        }
        let launch = Launch { shared_bytes: SHARED_BYTES, ..grid(blocks, parts, 192) };
        // SAFETY: each view and slot was checked, and there is a row of blocks for each part.
        unsafe { self.on.launch(&MODULE, "weight_grad", launch, &all) }
    }

    /// From `[tokens, width]` in f32.
    pub fn import(&self, plain: View, tokens: View) -> Result<()> {
        let launch = Launch::elementwise(self.count() * self.shape.padded());
        self.launch_plain("import_tokens", launch, [self.rows(tokens), 0], plain)
    }

    /// Undoes the norm, and writes `[tokens, width]` in f32.
    pub fn export(&self, hidden: Hidden, plain: View) -> Result<()> {
        let launch = Launch::elementwise(self.count() * self.shape.width);
        self.launch_plain("export_tokens", launch, self.hidden(hidden), plain)
    }

    fn launch_plain(&self, name: &str, launch: Launch, tokens: [Address; 2], plain: View) -> Result<()> {
        let sizes = [self.count(), self.shape.width, self.shape.padded()].map(|value| value as u32);
        let argument = Plain([tokens[0], tokens[1], plain.floats(self.count() * self.shape.width)], sizes);
        // SAFETY: each view was checked.
        unsafe { self.on.launch(&MODULE, name, launch, &argument) }
    }
}
