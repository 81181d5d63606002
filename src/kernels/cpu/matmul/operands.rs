//! Operands whose sum runs down their rows. In bf16, each word must then hold the values of two neighbouring rows.

use std::marker::PhantomData;
use std::ops::Range;

use super::block::panel_width;
use crate::kernels::cpu::elementwise::elementwise;
use crate::kernels::cpu::matrix::GRAIN;
use crate::kernels::cpu::simd::Vector;
use crate::kernels::cpu::{Element, Isa, Matrix, View, ViewMut};

/// The ranges of columns that the matrix kernel takes at once.
pub fn panels(columns: usize, width: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    assert!(columns.is_multiple_of(GRAIN));
    (0..columns).step_by(width).map(move |first| first..columns.min(first + width))
}

/// Rounds to bf16, and joins each two rows into one of words. An odd last row is joined with zeros.
fn pair_rows<E: Element>(isa: Isa, values: View<E>, mut words: ViewMut<f32>) {
    let whole = values.height() / 2;
    let ([first, second], out) = (values.alternate_rows(), words.rows(0..whole));
    // bf16 needs no rounding.
    let exact = E::PER_WORD == 2;
    elementwise!(isa, |simd; first, second; out| {
        out = if exact { first.pair(second) } else { first.round_to_bf16().pair(second.round_to_bf16()) };
    });
    if values.height() % 2 == 1 {
        let (last, out) = (values.rows(2 * whole..values.height()), words.rows(whole..whole + 1));
        elementwise!(isa, |simd; last; out| { out = last.round_to_bf16().pair(simd.splat(0.0)) });
    }
}

/// A `[depth, columns]` matrix of weights, as the matrix kernel reads it: panel after panel, each contiguous.
pub struct Packed<E> {
    words: Matrix<f32>,
    /// In words.
    pub(super) depth: usize,
    pub(super) columns: usize,
    pub(super) panel_width: usize,
    element: PhantomData<E>,
}

impl<E> Default for Packed<E> {
    fn default() -> Self {
        Self { words: Matrix::default(), depth: 0, columns: 0, panel_width: 0, element: PhantomData }
    }
}

impl<E: Element> Packed<E> {
    pub fn fill(&mut self, isa: Isa, weights: View<f32>) {
        assert!(weights.height().is_multiple_of(E::PER_WORD));
        (self.depth, self.columns) = (weights.height() / E::PER_WORD, weights.width());
        self.panel_width = panel_width(isa);
        let mut words = self.words.reshape(1, self.depth * self.columns);
        for panel in panels(self.columns, self.panel_width) {
            let out = ViewMut::new(&mut words.row(0)[panel.start * self.depth..panel.end * self.depth], panel.len());
            let weights = weights.columns(panel);
            match E::PER_WORD {
                1 => elementwise!(isa, |simd; weights; out| { out = weights }),
                _ => pair_rows(isa, weights, out),
            }
        }
    }

    pub(super) fn panel(&self, panel: &Range<usize>) -> &[f32] {
        &self.words.view().row(0)[panel.start * self.depth..panel.end * self.depth]
    }
}

/// A tile of activations or of their gradients, ready to be summed over its rows.
#[derive(Clone, Copy)]
pub struct Stacked<'a, E> {
    pub(super) words: View<'a, f32>,
    element: PhantomData<E>,
}

impl<'a, E: Element> Stacked<'a, E> {
    /// f32 is used where it lies, and bf16 is rearranged into `scratch`.
    pub fn new(isa: Isa, values: View<'a, E>, scratch: &'a mut Matrix<f32>) -> Self {
        let words = values.as_f32().unwrap_or_else(|| {
            pair_rows(isa, values, scratch.reshape(values.height().div_ceil(2), values.width()));
            scratch.view()
        });
        Self { words, element: PhantomData }
    }
}
