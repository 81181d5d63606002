//! Launchers for `edges.cu`: the conditioner's input windows, and the backward of interpolating between frame edges.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;

use super::context::grid;
use super::matrix::{padded_rows, padded_width};
use super::rows::over_rows;
use super::{GemmContext, Matrix, RowIndex};
use crate::device::{Argument, GpuBuffer, Module, Ptr};

static MODULE: Module = module!("edges");

/// Some columns of the conditioner's row-major output: `Edges` in `wavenet/gate.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Edges<'a> {
    values: Ptr<f32>,
    pitch: u32,
    /// Lies in the padding of the C struct.
    pub(super) channels: u32,
    buffer: PhantomData<&'a GpuBuffer<f32>>,
}

impl<'a> Edges<'a> {
    pub fn new(buffer: &'a GpuBuffer<f32>, row_index: &RowIndex, columns: Range<usize>) -> Self {
        let pitch = buffer.len() / padded_rows(row_index.edges());
        assert!(columns.end <= pitch && columns.start.is_multiple_of(4) && pitch.is_multiple_of(4));
        Self {
            values: buffer.ptr().add(columns.start),
            pitch: pitch as u32,
            channels: columns.len() as u32,
            buffer: PhantomData,
        }
    }
}

/// `Σ g[i]` and `Σ i × g[i]` over each segment of each frame, where `g` is the interpolated conditioning's gradient.
pub struct Moments {
    values: GpuBuffer<[f32; 2]>,
    pub(super) segment_rows: usize,
    pub(super) channels: usize,
}

impl Moments {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        Ok(Self { values: ctx.gpu.zeros(0)?, segment_rows: 0, channels: 0 })
    }

    pub fn bytes(rows: usize, segment_rows: usize, channels: usize) -> usize {
        padded_rows(rows) / segment_rows * channels * size_of::<[f32; 2]>()
    }

    /// `segment_rows` divides the hop.
    pub fn reshape(&mut self, row_index: &RowIndex, segment_rows: usize, channels: usize) -> Result<()> {
        (self.segment_rows, self.channels) = (segment_rows, channels);
        self.values.set_len(padded_rows(row_index.rows()) / segment_rows * channels)
    }

    /// The address of `columns`, for a kernel that writes the segments of `rows` rows.
    pub(super) fn target(&self, rows: usize, columns: Range<usize>) -> Ptr<[f32; 2]> {
        assert!(columns.end <= self.channels && rows / self.segment_rows * self.channels <= self.values.len());
        self.values.ptr().add(columns.start)
    }
}

impl GemmContext {
    /// Row `e` of `out` gets edge `e`'s window of normalized mel columns. `statistics` has the means, then the stds.
    pub fn mel_windows(
        &self,
        row_index: &RowIndex,
        mel: &GpuBuffer<f32>,
        statistics: &GpuBuffer<f32>,
        out: Matrix,
    ) -> Result<()> {
        let mels = statistics.len() / 2;
        let span = row_index.window * mels;
        assert!(mel.len() == row_index.columns() * mels);
        assert!(out.has_shape(row_index.edge_table.len(), padded_width(span)));
        let arguments: [&dyn Argument; 6] =
            [&out, &row_index.edge_table.ptr(), &mel.ptr(), &statistics.ptr(), &(mels as u32), &(span as u32)];
        // SAFETY: the table has an entry for each row, and its windows lie inside `mel`.
        unsafe { self.kernel(&MODULE, "mel_windows")?.launch(over_rows(out, 8), &arguments) }
    }

    /// Fills the columns of `moments` from `first` on, taking each frame as one segment.
    pub fn frame_moments(&self, row_index: &RowIndex, gradient: Matrix, moments: &Moments, first: usize) -> Result<()> {
        assert!(moments.segment_rows == row_index.hop && gradient.rows() >= row_index.rows());
        let target = moments.target(row_index.rows(), first..first + gradient.channels());
        let launch = grid(row_index.frames(), gradient.channels() / 32, 128);
        let arguments: [&dyn Argument; 4] = [&target, &(moments.channels as u32), &gradient, &(row_index.hop as u32)];
        // SAFETY: the shapes were checked above.
        unsafe { self.kernel(&MODULE, "frame_moments")?.launch(launch, &arguments) }
    }

    /// The gradient with respect to the edges.
    pub fn edge_gradient(&self, row_index: &RowIndex, moments: &Moments, out: Matrix) -> Result<()> {
        assert!(out.has_shape(row_index.edge_table.len(), moments.channels));
        let source = moments.target(row_index.rows(), 0..moments.channels);
        let segments = row_index.hop / moments.segment_rows;
        let launch = grid(out.rows(), out.channels().div_ceil(512), 256);
        let arguments: [&dyn Argument; 5] =
            [&out, &row_index.edge_table.ptr(), &source, &(segments as u32), &(row_index.hop as u32)];
        // SAFETY: the table has an entry for each row, and the moments have every frame that it names.
        unsafe { self.kernel(&MODULE, "edge_gradient")?.launch(launch, &arguments) }
    }
}
