//! Kernels that treat each value of a tile alike.

use crate::GRAIN;
use crate::random::{dropout_rule, hash32};
use crate::simd::{Simd, Vector, dispatch};
use crate::{Element, Isa, Matrix, View, ViewMut};

/// `elementwise!(isa, |simd; inputs; outputs| { body })` runs `body` over views of one shape. Within it, the name of
/// each view stands for one of its vectors, and what the outputs hold at its end is stored. A name after `simd`
/// receives the row's index.
#[macro_export]
macro_rules! elementwise {
    ($isa:expr, |$simd:ident $(, $row:ident)?; $($input:ident),*; $($output:ident),+| $body:block) => {{
        use $crate::simd::{Element, dispatch};
        $(let $output = $crate::ViewMut::into_view($output);)+
        let shapes = [$(($output.height(), $output.width()),)+ $(($input.height(), $input.width()),)*];
        let (rows, columns) = shapes[0];
        assert!(shapes.iter().all(|&shape| shape == (rows, columns)));
        dispatch!($isa, |$simd| {
            assert!(columns.is_multiple_of($simd.lanes()));
            // Copies, which the compiler knows that no store can change.
            let ($($input,)* $($output,)+) = ($($input,)* $($output,)+);
            let (rows, columns) = (rows, columns);
            for row in 0..rows {
                $(let $row = row;)?
                let mut column = 0;
                while column < columns {
                    #[allow(unused_assignments, reason = "an output that is only written is never loaded")]
                    #[allow(clippy::macro_metavars_in_unsafe, reason = "they are only the names of checked views")]
                    {
                        // SAFETY: every view has this row and these columns.
                        let mut results = {
                            $(let $input = unsafe { Element::read($simd, $input.at(row, column)) };)*
                            $(let mut $output = unsafe { Element::read($simd, $output.at(row, column)) };)+
                            $body;
                            [$($output,)+].into_iter()
                        };
                        // SAFETY: the same, and the outputs were borrowed exclusively.
                        $(unsafe { Element::write($simd, $output.at(row, column).cast_mut(), results.next().unwrap()) };)+
                    }
                    column += $simd.lanes();
                }
            }
        })
    }};
}
pub use elementwise;

pub fn convert<A: Element, B: Element>(isa: Isa, values: View<A>, out: ViewMut<B>) {
    elementwise!(isa, |simd; values; out| { out = values });
}

/// `values` where they lie, or rounded into `scratch`.
pub fn as_operand<'a, E: Element>(isa: Isa, values: View<'a, f32>, scratch: &'a mut Matrix<E>) -> View<'a, E> {
    values.cast().unwrap_or_else(|| {
        convert(isa, values, scratch.reshape(values.height(), values.width()));
        scratch.view()
    })
}

pub fn add<A: Element, E: Element>(isa: Isa, left: View<A>, right: View<f32>, out: ViewMut<E>) {
    elementwise!(isa, |simd; left, right; out| { out = left + right });
}

pub fn accumulate<E: Element>(isa: Isa, values: View<E>, sum: ViewMut<f32>) {
    elementwise!(isa, |simd; values; sum| { sum = sum + values });
}

pub fn relu<E: Element>(isa: Isa, values: View<f32>, out: ViewMut<E>) {
    elementwise!(isa, |simd; values; out| { out = values.max(simd.splat(0.0)) });
}

/// `active` is what [`relu`] gave.
pub fn relu_backward<E: Element>(isa: Isa, grads: View<f32>, active: View<E>, out: ViewMut<E>) {
    elementwise!(isa, |simd; grads, active; out| { out = grads.where_positive(active) });
}

pub fn tanh(isa: Isa, values: ViewMut<f32>) {
    elementwise!(isa, |simd; ; values| { values = simd.tanh(values) });
}

/// `results` is what [`tanh`] gave.
pub fn tanh_backward(isa: Isa, results: View<f32>, grads: ViewMut<f32>) {
    elementwise!(isa, |simd; results; grads| { grads = grads * (simd.splat(1.0) - results * results) });
}

/// WaveNet's gate, `tanh(a) × sigmoid(b)` of `preacts = [a, b]`. The sigmoid is kept for the backward pass.
pub fn gate<E: Element>(isa: Isa, preacts: View<f32>, gated: ViewMut<E>, sigmoid: ViewMut<E>) {
    let [signal, gate] = preacts.groups();
    elementwise!(isa, |simd; signal, gate; gated, sigmoid| { (gated, sigmoid) = simd.gated_tanh(signal, gate) });
}

pub fn gate_backward<E: Element>(isa: Isa, grads: View<f32>, gated: View<E>, sigmoid: View<E>, out: ViewMut<E>) {
    let [signal, gate] = out.groups();
    elementwise!(isa, |simd; grads, gated, sigmoid; signal, gate| {
        // The tanh is `gated / opening`, and the sigmoid here never reaches zero.
        signal = grads * (sigmoid - gated * (gated / sigmoid));
        gate = grads * gated * (simd.splat(1.0) - sigmoid);
    });
}

/// The activations of an LSTM's gates, in the order input, forget, candidate, output; and the next state.
#[inline(always)]
fn step_cell<S: Simd>(simd: S, preacts: [S::Vector; 4], cell: S::Vector) -> ([S::Vector; 4], [S::Vector; 2]) {
    let (input, forget) = (simd.sigmoid(preacts[0]), simd.sigmoid(preacts[1]));
    let (candidate, output) = (simd.tanh(preacts[2]), simd.sigmoid(preacts[3]));
    let cell = forget.mul_add(cell, input * candidate);
    ([input, forget, candidate, output], [output * simd.tanh(cell), cell])
}

/// One LSTM step from the pre-activations of its gates.
pub fn cell(isa: Isa, preacts: View<f32>, cell: ViewMut<f32>, hidden: ViewMut<f32>) {
    let [input, forget, candidate, output] = preacts.groups();
    elementwise!(isa, |simd; input, forget, candidate, output; hidden, cell| {
        (_, [hidden, cell]) = step_cell(simd, [input, forget, candidate, output], cell);
    });
}

/// A [`cell`] for training. `gates` holds what they get from the layer's input, and receives their activations.
/// `preacts` is what they get from the state, which is copied to `saved` before it moves on.
pub fn recorded_cell<E: Element>(
    isa: Isa,
    preacts: View<f32>,
    gates: ViewMut<E>,
    [hidden, cell]: [ViewMut<f32>; 2],
    [saved_hidden, saved_cell]: [ViewMut<E>; 2],
    out: ViewMut<E>,
) {
    let [to_input, to_forget, to_candidate, to_output] = preacts.groups();
    let [input, forget, candidate, output] = gates.groups();
    elementwise!(isa, |simd; to_input, to_forget, to_candidate, to_output;
        input, forget, candidate, output, hidden, cell, saved_hidden, saved_cell, out| {
        (saved_hidden, saved_cell) = (hidden, cell);
        let preacts = [input + to_input, forget + to_forget, candidate + to_candidate, output + to_output];
        ([input, forget, candidate, output], [hidden, cell]) = step_cell(simd, preacts, cell);
        out = hidden;
    });
}

/// Replaces `gates` by the gradients of their pre-activations, and takes `cell_grads` one step back. `before` is the
/// cell state before the step.
pub fn cell_backward<E: Element>(
    isa: Isa,
    (from_above, from_later): (View<E>, View<f32>),
    before: View<E>,
    cell_grads: ViewMut<f32>,
    gates: ViewMut<E>,
) {
    let [input, forget, candidate, output] = gates.groups();
    elementwise!(isa, |simd; from_above, from_later, before; input, forget, candidate, output, cell_grads| {
        let (one, squashed) = (simd.splat(1.0), simd.tanh(forget.mul_add(before, input * candidate)));
        let through_output = (from_above + from_later) * output;
        let grads = through_output.mul_add(one - squashed * squashed, cell_grads);
        let through_input = grads * input;
        cell_grads = grads * forget;
        (input, candidate) = (through_input * candidate * (one - input), through_input * (one - candidate * candidate));
        forget = cell_grads * before * (one - forget);
        output = through_output * squashed * (one - output);
    });
}

/// Where the rows of a tile lie within one frame: row `r` is `(first + r) / hop` of the way from edge to edge.
#[derive(Clone, Copy)]
pub struct Phase {
    pub first: usize,
    pub hop: usize,
}

impl Phase {
    /// The share of the later edge in the first row, and its growth with each row.
    fn line(self) -> (f32, f32) {
        (self.first as f32 / self.hop as f32, 1.0 / self.hop as f32)
    }
}

/// Fills `out` with the straight line between the two rows of `edges`.
pub fn interpolate(isa: Isa, edges: View<f32>, phase: Phase, out: ViewMut<f32>) {
    let [earlier, later] = [0, 1].map(|edge| View::repeat(edges.row(edge), out.view().height()));
    let (first, growth) = phase.line();
    elementwise!(isa, |simd, row; earlier, later; out| {
        out = simd.splat(first + row as f32 * growth).mul_add(later - earlier, earlier);
    });
}

/// Adds to each of the two rows of `edges` its share of `grads`.
pub fn interpolate_backward<E: Element>(isa: Isa, grads: View<E>, phase: Phase, mut edges: ViewMut<f32>) {
    let (first, growth) = phase.line();
    dispatch!(isa, |simd| for column in (0..grads.width()).step_by(2 * simd.lanes()) {
        let (mut share, mut totals, mut later) = (simd.splat(first), [simd.splat(0.0); 2], [simd.splat(0.0); 2]);
        let strip = grads.columns(column..column + 2 * simd.lanes());
        for row in 0..strip.height() {
            for half in 0..2 {
                let grads = simd.load(&strip.row(row)[half * simd.lanes()..]);
                (totals[half], later[half]) = (totals[half] + grads, share.mul_add(grads, later[half]));
            }
            share = share + simd.splat(growth);
        }
        for half in 0..2 {
            for (edge, part) in [totals[half] - later[half], later[half]].into_iter().enumerate() {
                let sum = &mut edges.row(edge)[column + half * simd.lanes()..];
                simd.store(sum, simd.load(sum) + part);
            }
        }
    });
}

/// Adds all rows of `values` to `sums`: the gradient of a bias.
pub fn add_rows<E: Element>(isa: Isa, values: View<E>, sums: &mut [f32]) {
    dispatch!(isa, |simd| for column in (0..values.width()).step_by(2 * simd.lanes()) {
        let (strip, mut totals) = (values.columns(column..column + 2 * simd.lanes()), [simd.splat(0.0); 2]);
        for row in 0..strip.height() {
            for (half, total) in totals.iter_mut().enumerate() {
                *total = *total + simd.load(&strip.row(row)[half * simd.lanes()..]);
            }
        }
        for (half, total) in totals.into_iter().enumerate() {
            let sum = &mut sums[column + half * simd.lanes()..];
            simd.store(sum, simd.load(sum) + total);
        }
    });
}

/// Row `r` of `out` becomes row `indices[r]` of `table`, plus row `r` of `base`.
pub fn gather<E: Element>(isa: Isa, table: View<f32>, indices: &[u32], base: Option<View<f32>>, mut out: ViewMut<E>) {
    for (row, &index) in indices.iter().enumerate() {
        let (chosen, out) = (table.only_row(index as usize), out.only_row(row));
        match base {
            Some(base) => add(isa, chosen, base.only_row(row), out),
            None => convert(isa, chosen, out),
        }
    }
}

/// [`gather`], with what [`interpolate`] would give as its base.
pub fn gather_on_line<E: Element>(
    isa: Isa,
    (table, indices): (View<f32>, &[u32]),
    edges: View<f32>,
    phase: Phase,
    mut out: ViewMut<E>,
) {
    let ([earlier, later], (first, growth)) = ([0, 1].map(|edge| edges.only_row(edge)), phase.line());
    for (row, &index) in indices.iter().enumerate() {
        let (chosen, out, share) = (table.only_row(index as usize), out.only_row(row), first + row as f32 * growth);
        elementwise!(isa, |simd; chosen, earlier, later; out| {
            out = chosen + simd.splat(share).mul_add(later - earlier, earlier);
        });
    }
}

/// Row `indices[r]` of `table` gains row `r` of `values`.
pub fn scatter<E: Element>(isa: Isa, values: View<E>, indices: &[u32], mut table: ViewMut<f32>) {
    dispatch!(isa, |simd| for (row, &index) in indices.iter().enumerate() {
        let (values, sums) = (values.row(row), table.row(index as usize));
        assert_eq!(values.len(), sums.len());
        for (values, sums) in values.chunks_exact(simd.lanes()).zip(sums.chunks_exact_mut(simd.lanes())) {
            simd.store(sums, simd.load(sums) + simd.load(values));
        }
    });
}

/// One item's dropout after one layer.
#[derive(Clone, Copy)]
pub struct Dropout {
    pub key: u32,
    pub probability: f64,
    /// The count of real units, which may be less than a tile's width.
    pub units: usize,
}

impl Dropout {
    /// Scales or zeroes the `values` of one `time`. The same mask serves their gradients.
    pub fn apply<E: Element>(self, isa: Isa, time: usize, values: &mut [E]) {
        let (threshold, scale) = dropout_rule(self.probability);
        dispatch!(isa, |simd| for (run, values) in values.chunks_exact_mut(GRAIN).enumerate() {
            let (first, mut mask) = ((time * self.units + run * GRAIN) as u32, [0.0; GRAIN]);
            // The compiler makes vectors of this loop by itself.
            for (unit, factor) in mask.iter_mut().enumerate() {
                *factor = if hash32(self.key, first.wrapping_add(unit as u32)) < threshold { 0.0 } else { scale };
            }
            for (values, mask) in values.chunks_exact_mut(simd.lanes()).zip(mask.chunks_exact(simd.lanes())) {
                simd.store(values, simd.load(values) * simd.load(mask));
            }
        });
    }
}

pub fn all_finite(values: &[f32]) -> bool {
    // Without an early exit, and with a flag as wide as a value, the loop stays in vector lanes.
    values.iter().fold(0, |any, value| any | u32::from(!value.is_finite())) == 0
}
