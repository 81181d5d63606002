//! Layout conversions, the embedding lookup and an add, launched from `rows.cu`.

use anyhow::Result;

use super::context::grid;
use super::matrix::{BLOCK_ROWS, padded_rows, padded_width};
use super::{GemmContext, Matrix};
use crate::device::{GpuBuffer, Launch, Module};

static MODULE: Module = module!("rows");

/// Row-major f32 `[rows, width]`, from element `first` of a buffer on: the form that passes between groups of layers.
#[derive(Clone, Copy)]
pub struct RowMajor<'a> {
    pub buffer: &'a GpuBuffer<f32>,
    pub first: usize,
    pub rows: usize,
    pub width: usize,
}

impl RowMajor<'_> {
    pub fn end(self) -> usize {
        self.first + self.rows * self.width
    }
}

/// A thread for each row of each group of `channels`.
pub(super) fn over_rows(matrix: Matrix, channels: usize) -> Launch {
    grid(matrix.rows() / BLOCK_ROWS, matrix.channels() / channels, BLOCK_ROWS)
}

impl GemmContext {
    pub fn import(&self, row_major: RowMajor, out: Matrix) -> Result<()> {
        self.convert("import_rows", out, row_major)
    }

    pub fn export(&self, matrix: Matrix, out: RowMajor) -> Result<()> {
        self.convert("export_rows", matrix, out)
    }

    fn convert(&self, name: &str, matrix: Matrix, row_major: RowMajor) -> Result<()> {
        let RowMajor { buffer, first, rows, width } = row_major;
        assert!(row_major.end() <= buffer.len() && matrix.has_shape(padded_rows(rows), padded_width(width)));
        let first = buffer.ptr().add(first);
        let rows = rows as u32;
        let width = width as u32;
        // SAFETY: both shapes were checked above.
        unsafe { self.kernel(&MODULE, name)?.launch(over_rows(matrix, 8), &[&matrix, &first, &rows, &width]) }
    }

    /// `out = one-hot(classes) × table`. The table must have a row for every class. It runs concurrently with the
    /// previous kernel, as [`Self::weight_grad_concurrent`] does.
    pub fn embed(&self, classes: &GpuBuffer<u32>, table: Matrix, out: Matrix) -> Result<()> {
        assert!(out.has_shape(padded_rows(classes.len()), table.channels()));
        let first = classes.ptr();
        let rows = classes.len() as u32;
        // SAFETY: the shapes were checked above, and mu-law gives no class beyond the table.
        unsafe { self.kernel(&MODULE, "embed")?.launch(over_rows(out, 32), &[&out, &table, &first, &rows]) }
    }

    /// `sum[t] += other[(t + rotation) % rows]`.
    pub fn add_rotated(&self, sum: Matrix, other: Matrix, rotation: u32) -> Result<()> {
        assert!(other.has_shape(sum.rows(), sum.channels()) && (rotation as usize) < sum.rows());
        // SAFETY: the shapes are equal.
        unsafe { self.kernel(&MODULE, "add_rotated")?.launch(over_rows(sum, 8), &[&sum, &other, &rotation]) }
    }
}
