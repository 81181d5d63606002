//! Matrices on a GPU, in the blocked layout that `matrix.cuh` describes.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;

use crate::device::{Argument, Gpu, GpuBuffer, Ptr};

pub const BLOCK_ROWS: usize = 128;

/// Every width is padded with zeros to a multiple of 32.
pub fn padded_width(channels: usize) -> usize {
    channels.next_multiple_of(32)
}

pub fn padded_rows(rows: usize) -> usize {
    rows.next_multiple_of(BLOCK_ROWS)
}

/// A view that kernels read or write. They write the padding too: finite values in activations, zeros in gradients.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix<'a> {
    data: Ptr<u8>,
    pitch: u32,
    planes: u32,
    rows: u32,
    element_bytes: u32,
    memory: PhantomData<&'a GpuBuffer<u8>>,
}

impl Argument for Matrix<'_> {}

impl<'a> Matrix<'a> {
    pub const ABSENT: Self =
        Self { data: Ptr::NULL, pitch: 0, planes: 0, rows: 0, element_bytes: 0, memory: PhantomData };

    /// The matrix that starts `first` elements into `memory`.
    pub(super) fn inside(
        memory: &'a GpuBuffer<u8>,
        first: usize,
        rows: usize,
        channels: usize,
        element_bytes: usize,
    ) -> Self {
        assert!(rows.is_multiple_of(BLOCK_ROWS) && channels.is_multiple_of(32));
        assert!((first + rows * channels) * element_bytes <= memory.len());
        let data = memory.ptr().add(first * element_bytes);
        let planes = (channels / 8) as u32;
        Self {
            data,
            pitch: planes,
            planes,
            rows: rows as u32,
            element_bytes: element_bytes as u32,
            memory: PhantomData,
        }
    }

    pub fn rows(self) -> usize {
        self.rows as usize
    }

    pub fn channels(self) -> usize {
        self.planes as usize * 8
    }

    pub fn is_absent(self) -> bool {
        self.planes == 0
    }

    pub fn has_shape(self, rows: usize, channels: usize) -> bool {
        (self.rows(), self.channels()) == (rows, channels)
    }

    /// An empty range gives a matrix that reads as zeros.
    pub fn columns(self, range: Range<usize>) -> Self {
        assert!(range.start.is_multiple_of(32) && range.end.is_multiple_of(32) && range.end <= self.channels());
        let data = self.data.add(range.start * BLOCK_ROWS * self.element_bytes as usize);
        Self { data, planes: (range.len() / 8) as u32, ..self }
    }

    /// A view of some rows, in whole blocks of 128.
    pub fn row_blocks(self, rows: Range<usize>) -> Self {
        assert!(
            rows.start.is_multiple_of(BLOCK_ROWS) && rows.end.is_multiple_of(BLOCK_ROWS) && rows.end <= self.rows()
        );
        let data = self.data.add(rows.start * self.pitch as usize * 8 * self.element_bytes as usize);
        Self { data, rows: rows.len() as u32, ..self }
    }

    /// The `index`th group of `width` columns.
    pub fn group(self, index: usize, width: usize) -> Self {
        self.columns(index * width..(index + 1) * width)
    }
}

/// The memory of one matrix, which grows to the largest shape it is given.
pub struct MatrixBuffer {
    memory: GpuBuffer<u8>,
    rows: usize,
    channels: usize,
    element_bytes: usize,
}

impl MatrixBuffer {
    pub(super) fn new(gpu: &Gpu, element_bytes: usize) -> Result<Self> {
        Ok(Self { memory: gpu.zeros(0)?, rows: 0, channels: 0, element_bytes })
    }

    /// Pads both sizes. The contents are unspecified afterwards, unless the shape stays the same.
    pub fn reshape(&mut self, rows: usize, channels: usize) -> Result<Matrix<'_>> {
        (self.rows, self.channels) = (padded_rows(rows), padded_width(channels));
        self.memory.set_len(self.rows * self.channels * self.element_bytes)?;
        Ok(self.view())
    }

    pub fn view(&self) -> Matrix<'_> {
        Matrix::inside(&self.memory, 0, self.rows, self.channels, self.element_bytes)
    }
}
