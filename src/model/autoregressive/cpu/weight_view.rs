//! Where a matrix lies in the flat buffers. The kernels see it with every width padded with zeros.

use std::ops::Range;

use super::workers::Shape;
use crate::model::Parameter;
use melwave_kernels::{Matrix, View, padded};

/// Equal groups of rows or columns, such as an LSTM's four gates. Each is padded on its own.
#[derive(Clone, Copy)]
struct Axis {
    groups: usize,
    size: usize,
    padded_size: usize,
    /// From one row or column to the next, in the flat buffer.
    stride: usize,
}

impl Axis {
    fn new(size: usize, stride: usize) -> Self {
        Self { groups: 1, size, padded_size: padded(size), stride }
    }

    fn grouped(self, groups: usize) -> Self {
        Self { groups, ..Self::new(self.size / groups, self.stride) }
    }

    /// Each group's indices in the padded matrix, and its offset in the flat buffer.
    fn groups(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        (0..self.groups).map(move |group| {
            let first = group * self.padded_size;
            (first..first + self.size, group * self.size * self.stride)
        })
    }
}

#[derive(Clone, Copy)]
pub struct WeightView {
    offset: usize,
    rows: Axis,
    columns: Axis,
}

impl WeightView {
    /// A tensor's first axis as rows, and all the others as columns.
    pub fn matrix(tensor: &Parameter) -> Self {
        let columns = tensor.len() / tensor.shape[0];
        Self { offset: tensor.offset, rows: Axis::new(tensor.shape[0], columns), columns: Axis::new(columns, 1) }
    }

    /// A bias, as one row of so many `groups`.
    pub fn row(tensor: &Parameter, groups: usize) -> Self {
        let rows = Axis { groups: 1, size: 1, padded_size: 1, stride: 0 };
        Self { offset: tensor.offset, rows, columns: Axis::new(tensor.len(), 1).grouped(groups) }
    }

    pub fn with_row_groups(self, groups: usize) -> Self {
        Self { rows: self.rows.grouped(groups), ..self }
    }

    pub fn row_groups(self) -> usize {
        self.rows.groups
    }

    /// Only `count` of the columns, `step` apart.
    pub fn with_columns(self, first: usize, count: usize, step: usize) -> Self {
        Self { offset: self.offset + first, columns: Axis::new(count, step), ..self }
    }

    pub fn shape(self) -> Shape {
        (self.rows.groups * self.rows.padded_size, self.columns.groups * self.columns.padded_size)
    }

    /// Calls `visit` with each row, a run of its columns, and where the first of those lies in the flat buffer.
    fn for_each_run(self, mut visit: impl FnMut(usize, Range<usize>, usize)) {
        for (rows, rows_offset) in self.rows.groups() {
            for (index, row) in rows.enumerate() {
                for (columns, offset) in self.columns.groups() {
                    visit(row, columns, self.offset + rows_offset + index * self.rows.stride + offset);
                }
            }
        }
    }

    pub fn read(self, weights: &[f32], out: &mut Matrix<f32>) {
        let mut out = out.zeroed(self.shape().0, self.shape().1);
        let step = self.columns.stride;
        self.for_each_run(|row, columns, first| {
            let run = &mut out.row(row)[columns];
            match step {
                1 => run.copy_from_slice(&weights[first..][..run.len()]),
                _ => run.iter_mut().enumerate().for_each(|(index, value)| *value = weights[first + index * step]),
            }
        });
    }

    pub fn add(self, values: View<f32>, gradient: &mut [f32]) {
        let step = self.columns.stride;
        self.for_each_run(|row, columns, first| {
            let run = &values.row(row)[columns];
            let sums = &mut gradient[first..];
            match step {
                1 => sums.iter_mut().zip(run).for_each(|(sum, value)| *sum += value),
                _ => run.iter().enumerate().for_each(|(index, value)| sums[index * step] += value),
            }
        });
    }
}
