//! Which item, frame and frame edge each row of a batch belongs to, as tables on the GPU.

use std::marker::PhantomData;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::matrix::{Matrix, padded_rows};
use crate::device::{Argument, Gpu, GpuBuffer, Ptr};

/// As in `matrix.cuh`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    edge: i32,
    position: i32,
}

/// As in `edges.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Edge {
    column: i32,
    frame_before: i32,
    frame_after: i32,
}

/// The table of frames, as kernels take it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RowIndexView<'a> {
    frames: Ptr<Frame>,
    hop: u32,
    /// Lies in the padding of the C struct.
    rows: u32,
    table: PhantomData<&'a RowIndex>,
}

impl RowIndexView<'_> {
    pub(super) const ABSENT: Self = Self { frames: Ptr::NULL, hop: 0, rows: 0, table: PhantomData };

    pub(super) fn covers(self, rows: usize) -> bool {
        rows == self.rows as usize
    }
}

pub struct RowIndex {
    pub hop: usize,
    /// The mel columns that an edge reads.
    pub(super) window: usize,
    item_frames: Vec<usize>,
    frames: GpuBuffer<Frame>,
    pub(super) edge_table: GpuBuffer<Edge>,
}

impl RowIndex {
    pub fn new(gpu: &Gpu, hop: usize, window: usize) -> Result<Self> {
        Ok(Self { hop, window, item_frames: Vec::new(), frames: gpu.zeros(0)?, edge_table: gpu.zeros(0)? })
    }

    /// Takes each item's count of frames. Nothing is uploaded if they have not changed.
    pub fn update(&mut self, item_frames: Vec<usize>) -> Result<()> {
        if item_frames == self.item_frames {
            return Ok(());
        }
        self.item_frames = item_frames;
        let mut frames = Vec::new();
        let mut edges = Vec::new();
        let mut column = 0;
        for &count in &self.item_frames {
            for index in 0..=count {
                let frame = frames.len() as i32;
                if index < count {
                    frames.push(Frame { edge: edges.len() as i32, position: (index * self.hop) as i32 });
                }
                edges.push(Edge {
                    column: (column + index) as i32,
                    frame_before: if index > 0 { frame - 1 } else { -1 },
                    frame_after: if index < count { frame } else { -1 },
                });
            }
            column += count + self.window;
        }
        frames.resize(padded_rows(self.rows()).div_ceil(self.hop), Frame::default());
        edges.resize(padded_rows(edges.len()), Edge { column: -1, frame_before: -1, frame_after: -1 });
        self.frames.assign(&frames)?;
        self.edge_table.assign(&edges)
    }

    pub fn frames(&self) -> usize {
        self.item_frames.iter().sum()
    }

    pub fn rows(&self) -> usize {
        self.frames() * self.hop
    }

    pub fn edges(&self) -> usize {
        self.frames() + self.item_frames.len()
    }

    pub(super) fn columns(&self) -> usize {
        self.frames() + self.item_frames.len() * self.window
    }

    pub fn view(&self) -> RowIndexView<'_> {
        RowIndexView {
            frames: self.frames.ptr(),
            hop: self.hop as u32,
            rows: padded_rows(self.rows()) as u32,
            table: PhantomData,
        }
    }
}

/// A GEMM's A operand: a matrix, or the im2col of a two-tap convolution over it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Input<'a> {
    matrix: Matrix<'a>,
    row_index: RowIndexView<'a>,
    shift: i32,
}

impl Argument for Input<'_> {}

impl<'a> From<Matrix<'a>> for Input<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self { matrix, row_index: RowIndexView::ABSENT, shift: 0 }
    }
}

impl<'a> Input<'a> {
    /// Twice as wide as `matrix`: row `t + shift` of the same item (or zeros), then row `t`.
    pub fn with_tap(matrix: Matrix<'a>, row_index: RowIndexView<'a>, shift: isize) -> Self {
        assert!(shift != 0 && row_index.covers(matrix.rows()));
        Self { matrix, row_index, shift: shift as i32 }
    }

    pub fn rows(self) -> usize {
        self.matrix.rows()
    }

    pub fn channels(self) -> usize {
        self.matrix.channels() * if self.has_tap() { 2 } else { 1 }
    }

    pub fn has_tap(self) -> bool {
        self.shift != 0
    }
}
