//! Between mel columns, frame edges and samples, launched from `edges.cu`.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;

use super::matrix::{padded_rows, padded_width};
use super::rows::over_rows;
use super::{Engine, Matrix, Timetable};
use crate::device::cuda::{Argument, GpuBuffer, Launch, Module, Ptr};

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
    pub fn new(buffer: &'a GpuBuffer<f32>, time: &Timetable, columns: Range<usize>) -> Self {
        let pitch = buffer.len() / padded_rows(time.edges());
        assert!(columns.end <= pitch && columns.start.is_multiple_of(4) && pitch.is_multiple_of(4));
        Self {
            values: buffer.ptr().add(columns.start),
            pitch: pitch as u32,
            channels: columns.len() as u32,
            buffer: PhantomData,
        }
    }
}

/// `Σ g[i]` and `Σ i × g[i]` over each piece of each frame, for a gradient `g` by the interpolated edges.
pub struct Moments {
    values: GpuBuffer<[f32; 2]>,
    pub(super) piece_rows: usize,
    pub(super) channels: usize,
}

impl Moments {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self { values: engine.gpu.zeros(0)?, piece_rows: 0, channels: 0 })
    }

    /// `piece_rows` divides the hop.
    pub fn reshape(&mut self, time: &Timetable, piece_rows: usize, channels: usize) -> Result<()> {
        (self.piece_rows, self.channels) = (piece_rows, channels);
        self.values.set_len(padded_rows(time.rows()) / piece_rows * channels)
    }

    /// The first of `columns`, for a kernel that writes the pieces of `rows` rows.
    pub(super) fn target(&self, rows: usize, columns: Range<usize>) -> Ptr<[f32; 2]> {
        assert!(columns.end <= self.channels && rows / self.piece_rows * self.channels <= self.values.len());
        self.values.ptr().add(columns.start)
    }
}

impl Engine {
    /// Row `e` of `out` gets the normalized columns that edge `e` sees. `statistics` has the means, then the stds.
    pub fn mel_windows(
        &self,
        time: &Timetable,
        mel: &GpuBuffer<f32>,
        statistics: &GpuBuffer<f32>,
        out: Matrix,
    ) -> Result<()> {
        let mels = statistics.len() / 2;
        let span = time.window * mels;
        assert!(mel.len() == time.columns() * mels && out.has_shape(time.edge_table.len(), padded_width(span)));
        let arguments: [&dyn Argument; 6] =
            [&out, &time.edge_table.ptr(), &mel.ptr(), &statistics.ptr(), &(mels as u32), &(span as u32)];
        // SAFETY: the table has an entry for each row, and its windows lie inside `mel`.
        unsafe { self.kernel(&MODULE, "mel_windows")?.launch(over_rows(out, 8), &arguments) }
    }

    /// Fills the columns of `moments` from `first` on, taking each frame as one piece.
    pub fn frame_moments(&self, time: &Timetable, gradient: Matrix, moments: &Moments, first: usize) -> Result<()> {
        assert!(moments.piece_rows == time.hop && gradient.rows() >= time.rows());
        let target = moments.target(time.rows(), first..first + gradient.channels());
        let launch =
            Launch { blocks: [time.frames(), gradient.channels() / 32, 1], early: true, ..Launch::new(0, 128) };
        let arguments: [&dyn Argument; 4] = [&target, &(moments.channels as u32), &gradient, &(time.hop as u32)];
        // SAFETY: the shapes were checked above.
        unsafe { self.kernel(&MODULE, "frame_moments")?.launch(launch, &arguments) }
    }

    /// The gradient by the edges.
    pub fn edge_gradient(&self, time: &Timetable, moments: &Moments, out: Matrix) -> Result<()> {
        assert!(out.has_shape(time.edge_table.len(), moments.channels));
        let (source, pieces) = (moments.target(time.rows(), 0..moments.channels), time.hop / moments.piece_rows);
        let launch =
            Launch { blocks: [out.rows(), out.channels().div_ceil(512), 1], early: true, ..Launch::new(0, 256) };
        let arguments: [&dyn Argument; 5] =
            [&out, &time.edge_table.ptr(), &source, &(pieces as u32), &(time.hop as u32)];
        // SAFETY: the table has an entry for each row, and the moments have every frame that it names.
        unsafe { self.kernel(&MODULE, "edge_gradient")?.launch(launch, &arguments) }
    }
}
