//! Launchers for the kernels of `weights.cu` that read tokens.

use anyhow::Result;

use super::weights::{MODULE, SIDE};
use super::{Address, BANDS, Hidden, PartialSlot, PartialSums, PartialsLayout, Tokens, View, grid};
use crate::device::{Argument, Launch};

/// Three stages of two tiles, in which each column has 128 bytes.
const SHARED_BYTES: usize = 3 * 2 * 128 * (SIDE + 8);

/// Rows of `width` values, in runs of eight that start `run_stride` apart from value `first` on.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    view: View<'a>,
    first: usize,
    run_stride: usize,
    width: usize,
}

/// A layer's output gradient and input, and where the gradient of its weights and bias goes.
pub type WeightGrad<'a> = (Strided<'a>, Strided<'a>, PartialSlot);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawStrided(Address, [u32; 2]);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawWeightGrad([RawStrided; 2], Address, [u32; 2]);

#[repr(C)]
struct WeightGrads([RawWeightGrad; 10], u32);

#[repr(C)]
struct Plain([Address; 3], [u32; 3]);

impl Argument for WeightGrads {}
impl Argument for Plain {}

impl Tokens<'_> {
    /// A row of `width` for each token.
    pub(super) fn all<'a>(&self, view: View<'a>, width: usize) -> Strided<'a> {
        Strided { view, first: 0, run_stride: 8 * width, width }
    }

    /// The tokens of one slice.
    pub fn of_slice<'a>(&self, tokens: View<'a>, slice: usize) -> Strided<'a> {
        let width = self.shape.padded();
        Strided { view: tokens, first: 8 * slice * width, run_stride: BANDS * width, width }
    }

    /// The features or taps of one slice.
    pub fn bins_of_slice<'a>(&self, bins: View<'a>, slice: usize) -> Strided<'a> {
        let slice = self.shape.slices[slice];
        Strided { view: bins, first: slice.first_column, run_stride: self.shape.columns(), width: slice.width }
    }

    /// Up to ten, of equally many `rows`, which is a multiple of 8, and in equally many parts.
    pub fn weight_grads(&self, sums: &PartialSums, rows: usize, grads: &[WeightGrad]) -> Result<()> {
        let strided = |Strided { view, first, run_stride, width }| {
            let start = self.on.values(view, first + (rows / 8 - 1) * run_stride + 8 * width);
            RawStrided(start + (first * self.on.precision.bytes()) as u64, [run_stride as u32, width as u32])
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
        self.launch_plain("import_tokens", launch, [self.rows(tokens), 0], plain, self.count())
    }

    /// Undoes the norm, and writes `[tokens, width]` in f32.
    pub fn export(&self, hidden: Hidden, plain: View) -> Result<()> {
        let launch = Launch::elementwise(self.count() * self.shape.width);
        self.launch_plain("export_tokens", launch, self.hidden(hidden), plain, self.count())
    }

    /// Adds the sum over frames to `[BANDS, width]` in f32.
    pub fn add_frames(&self, tokens: View, plain: View) -> Result<()> {
        let launch = grid(self.shape.padded() / 32, BANDS, 1024);
        self.launch_plain("add_frames", launch, [self.rows(tokens), 0], plain, BANDS)
    }

    fn launch_plain(&self, name: &str, launch: Launch, tokens: [Address; 2], plain: View, rows: usize) -> Result<()> {
        let sizes = [self.count(), self.shape.width, self.shape.padded()].map(|value| value as u32);
        let argument = Plain([tokens[0], tokens[1], plain.floats(rows * self.shape.width)], sizes);
        // SAFETY: each view was checked.
        unsafe { self.on.launch(&MODULE, name, launch, &argument) }
    }
}
