//! Sums of weight gradients over all units. The units are dealt into parts by their count alone, each part has sums of
//! its own, and the parts are added in order: so the bits are the same on any number of threads.

use melwave_core::spectral::Linear;
use melwave_core::spectral::pitched::cpu::layers::{Order, PackedLayer};
use melwave_kernels::channel_major::Operands;
use melwave_kernels::simd::{MOST_LANES, dispatch_f32};
use melwave_kernels::{Floats, Isa, Threads};

/// The floats that one job adds up over all parts.
const RUN: usize = 2048;
/// The rows of a tensor that one job adds to the flat gradient.
const ROWS: usize = 32;

/// A tensor in the flat gradient, and how the kernels hold its sums: as `[rows, stride]`, or if `transposed` as
/// `[columns, stride]`.
#[derive(Clone, Copy)]
pub struct GradientSlot {
    pub offset: usize,
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
    pub transposed: bool,
    pub padding: Option<Padding>,
}

/// For sums that have more rows than their tensor, or another order on either axis.
#[derive(Clone, Copy)]
pub struct Padding {
    rows: usize,
    row_order: Order,
    column_order: Order,
}

impl GradientSlot {
    /// The weight and any bias of a layer whose inputs are tokens.
    pub fn reading_tokens(operands: Operands, layer: Linear) -> impl Iterator<Item = Self> {
        Self::of_linear(layer, operands.grad_stride(layer.inputs), false)
    }

    /// The same for a layer whose outputs are tokens. The weight's sums are transposed, so that they too have a column
    /// for each channel of a token.
    pub fn writing_tokens(operands: Operands, layer: Linear) -> impl Iterator<Item = Self> {
        Self::of_linear(layer, operands.grad_stride(layer.outputs), true)
    }

    fn of_linear(layer: Linear, stride: usize, transposed: bool) -> impl Iterator<Item = Self> {
        let Linear { weight, bias, outputs, inputs } = layer;
        let bias = bias.map(|offset| Self {
            offset,
            rows: 1,
            columns: outputs,
            stride: outputs,
            transposed: false,
            padding: None,
        });
        std::iter::once(Self { offset: weight, rows: outputs, columns: inputs, stride, transposed, padding: None })
            .chain(bias)
    }

    /// The weight and any bias of a layer, as its padded and reordered sides have them.
    pub fn of_packed(layer: &PackedLayer) -> impl Iterator<Item = Self> + use<> {
        let PackedLayer { at, inputs, outputs, .. } = *layer;
        let weight = Padding { rows: outputs.padded, row_order: outputs.order, column_order: inputs.order };
        let bias = Padding { rows: 1, row_order: Order::Plain, column_order: outputs.order };
        let forms = [(inputs.padded, weight), (outputs.padded, bias)];
        Self::of_linear(at, 0, false).zip(forms).map(|(slot, (stride, padding))| Self {
            stride,
            padding: Some(padding),
            ..slot
        })
    }

    /// The floats of its sums.
    pub fn sums_len(&self) -> usize {
        let rows = self.padding.map_or(self.rows, |padding| padding.rows);
        (self.stride * if self.transposed { self.columns } else { rows }).next_multiple_of(MOST_LANES)
    }
}

/// Every part costs its own sums, so there are only about enough for 16 threads, or for 64 in a large batch.
pub fn units_per_part(units: usize) -> usize {
    units.div_ceil(32).clamp(4, 10).max(units.div_ceil(64))
}

pub struct Gradient<'a> {
    pub isa: Isa,
    pub flat: &'a mut [f32],
    pub parts: &'a mut Floats,
}

impl Gradient<'_> {
    /// Runs `work` on each of `units`, with sums to add to for each of `tensors`, which are in the flat buffer's order.
    pub fn add<W: Send, U: Send>(
        &mut self,
        threads: &mut Threads<W>,
        tensors: &[GradientSlot],
        units: impl Iterator<Item = U>,
        work: impl Fn(&mut W, &mut U, &mut [&mut [f32]]) + Sync,
    ) {
        let (mut units, len): (Vec<U>, usize) = (units.collect(), tensors.iter().map(GradientSlot::sums_len).sum());
        let per_part = units_per_part(units.len());
        let parts = self.parts.resize(units.len().div_ceil(per_part) * len);
        threads.each(units.chunks_mut(per_part).zip(parts.chunks_exact_mut(len)), |scratch, (units, mut part)| {
            part.fill(0.0);
            let mut sums: Vec<_> =
                tensors.iter().filter_map(|tensor| part.split_off_mut(..tensor.sums_len())).collect();
            units.iter_mut().for_each(|unit| work(scratch, unit, &mut sums));
        });
        self.add_parts(threads, tensors, len);
    }

    fn add_parts<W: Send>(&mut self, threads: &mut Threads<W>, tensors: &[GradientSlot], len: usize) {
        let ((totals, others), isa) = (self.parts.split_at_mut(len), self.isa);
        threads.each(totals.chunks_mut(RUN).enumerate(), |_, (run, totals)| {
            dispatch_f32!(isa, |_simd| for part in others.chunks_exact(len) {
                totals.iter_mut().zip(&part[run * RUN..]).for_each(|(total, value)| *total += value);
            });
        });
        let mut jobs = Vec::new();
        let mut totals = &*totals;
        let mut rest = &mut *self.flat;
        let mut end = 0;
        for tensor in tensors {
            let (flat, later) = rest[tensor.offset - end..].split_at_mut(tensor.rows * tensor.columns);
            jobs.extend(
                flat.chunks_mut(ROWS * tensor.columns).enumerate().map(|(run, flat)| (tensor, totals, run, flat)),
            );
            (totals, rest, end) = (&totals[tensor.sums_len()..], later, tensor.offset + tensor.rows * tensor.columns);
        }
        threads.each(jobs, |_, (tensor, totals, run, flat)| {
            let positions = |padding: Padding| (0..tensor.columns).map(move |at| padding.column_order.position(at));
            let columns = Vec::from_iter(tensor.padding.into_iter().flat_map(positions));
            for (row, flat) in (run * ROWS..).zip(flat.chunks_exact_mut(tensor.columns)) {
                if let Some(Padding { row_order, .. }) = tensor.padding {
                    let totals = &totals[row_order.position(row) * tensor.stride..];
                    flat.iter_mut().zip(&columns).for_each(|(sum, &column)| *sum += totals[column]);
                } else if tensor.transposed {
                    flat.iter_mut().enumerate().for_each(|(column, sum)| *sum += totals[column * tensor.stride + row]);
                } else {
                    flat.iter_mut().zip(&totals[row * tensor.stride..]).for_each(|(sum, total)| *sum += total);
                }
            }
        });
    }
}
