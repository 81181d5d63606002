//! The packed order of rows that the time loop uses, like PyTorch's `PackedSequence`, and the launcher for
//! `packing.cu`.
//!
//! Items are sorted longest first and cut into groups. A group's rows go by time and then by item, and an item that has
//! ended has none. So a step reads and writes whole cache lines, and nothing is padded.

use std::cmp::Reverse;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use crate::device::{Argument, Gpu, GpuBuffer, Module, Ptr};
use crate::kernels::row_index::RowIndexView;
use crate::kernels::rows::over_rows;
use crate::kernels::{GemmContext, Matrix, RowIndex, padded_rows};

static MODULE: Module = module!("recurrence/packing");
const ITEMS: usize = 8;
const NO_ROW: u32 = u32::MAX;

/// As in `cluster.cuh`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Group {
    first_row: u32,
    end_row: u32,
    lengths: [u32; ITEMS],
    items: [u32; ITEMS],
}

/// As in `packing.cu`.
#[repr(C)]
struct Reordering<'a> {
    out: Matrix<'a>,
    source: Matrix<'a>,
    rows: Ptr<u32>,
    classes: Ptr<u32>,
    edges: Ptr<f32>,
    row_index: RowIndexView<'a>,
}

impl Argument for Reordering<'_> {}

pub struct Packing {
    lengths: Vec<usize>,
    pub(super) groups: GpuBuffer<Group>,
    /// For each packed row, the batch's row.
    rows: GpuBuffer<u32>,
    /// For each of the batch's rows, the packed row.
    packed_rows: GpuBuffer<u32>,
}

impl Packing {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self { lengths: Vec::new(), groups: gpu.zeros(0)?, rows: gpu.zeros(0)?, packed_rows: gpu.zeros(0)? })
    }

    /// Takes each item's count of rows. Nothing is uploaded if they have not changed.
    pub fn update(&mut self, lengths: Vec<usize>) -> Result<()> {
        if lengths == self.lengths {
            return Ok(());
        }
        self.lengths.clear();
        let starts: Vec<usize> =
            lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
        let mut longest_first: Vec<usize> = (0..lengths.len()).collect();
        longest_first.sort_by_key(|&item| Reverse(lengths[item]));
        let mut groups = Vec::new();
        let mut rows = Vec::new();
        for items in longest_first.chunks(ITEMS) {
            let mut group = Group { first_row: rows.len() as u32, ..Group::default() };
            for (column, &item) in items.iter().enumerate() {
                (group.lengths[column], group.items[column]) = (lengths[item] as u32, item as u32);
            }
            for step in 0..lengths[items[0]] {
                let running = items.iter().take_while(|&&item| step < lengths[item]);
                rows.extend(running.map(|&item| (starts[item] + step) as u32));
            }
            groups.push(Group { end_row: rows.len() as u32, ..group });
        }
        let mut packed_rows = vec![NO_ROW; padded_rows(rows.len())];
        rows.iter().enumerate().for_each(|(offset, &row)| packed_rows[row as usize] = offset as u32);
        rows.resize(packed_rows.len(), NO_ROW);
        self.groups.assign(&groups)?;
        self.rows.assign(&rows)?;
        self.packed_rows.assign(&packed_rows)?;
        self.lengths = lengths;
        Ok(())
    }

    pub(super) fn items(&self) -> usize {
        self.lengths.len()
    }

    pub(super) fn padded_rows(&self) -> usize {
        self.rows.len()
    }

    pub fn pack(&self, ctx: &GemmContext, source: Matrix, out: Matrix) -> Result<()> {
        Self::reorder(ctx, &self.rows, source, out)
    }

    pub fn unpack(&self, ctx: &GemmContext, source: Matrix, out: Matrix) -> Result<()> {
        Self::reorder(ctx, &self.packed_rows, source, out)
    }

    fn reorder(ctx: &GemmContext, rows: &GpuBuffer<u32>, source: Matrix, out: Matrix) -> Result<()> {
        assert!(out.rows() == rows.len() && source.has_shape(out.rows(), out.channels()));
        let rows = rows.ptr();
        let classes = Ptr::NULL;
        let edges = Ptr::NULL;
        let row_index = RowIndexView::ABSENT;
        let job = Reordering { out, source, rows, classes, edges, row_index };
        // SAFETY: both matrices have a row for each entry of the table.
        unsafe { ctx.kernel(&MODULE, "reorder")?.launch(over_rows(out, 32), &[&job]) }
    }

    /// Writes, in packed order, the embeddings of `classes` plus the conditioning interpolated between `edges`.
    pub fn first_input(
        &self,
        ctx: &GemmContext,
        (classes, table): (&GpuBuffer<u32>, Matrix),
        (edges, row_index): (&GpuBuffer<f32>, &RowIndex),
        out: Matrix,
    ) -> Result<()> {
        assert!(out.has_shape(self.rows.len(), table.channels()) && edges.len() >= row_index.edges() * out.channels());
        assert!([classes.len(), row_index.rows()] == [self.lengths.iter().sum::<usize>(); 2]);
        let rows = self.rows.ptr();
        let classes = classes.ptr();
        let edges = edges.ptr();
        let row_index = row_index.view();
        let job = Reordering { out, source: table, rows, classes, edges, row_index };
        // SAFETY: the shapes were checked above, and mu-law gives no class beyond the table.
        unsafe { ctx.kernel(&MODULE, "first_input")?.launch(over_rows(out, 32), &[&job]) }
    }
}
