//! Operands whose sum runs down their rows. In bf16, each word must then hold the values of two neighbouring rows.

use std::marker::PhantomData;
use std::ops::Range;

use super::block::{WIDEST_PANEL, panel_width};
use crate::elementwise::{convert, elementwise};
use crate::matrix::GRAIN;
use crate::simd::{MOST_LANES, Vector};
use crate::{Element, Isa, Matrix, View, ViewMut, padded};

/// The ranges of columns that the matmul kernel takes at once.
pub fn panels(columns: usize, width: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    assert!(columns.is_multiple_of(MOST_LANES) && columns % WIDEST_PANEL != MOST_LANES);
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
        let last = values.rows(2 * whole..values.height());
        let out = words.rows(whole..whole + 1);
        elementwise!(isa, |simd; last; out| { out = last.round_to_bf16().pair(simd.splat(0.0)) });
    }
}

/// A `[depth, columns]` matrix of weights, as the matmul kernel reads it: panel after panel, each contiguous.
#[derive(Default)]
pub struct Packed<E> {
    words: Matrix<f32>,
    /// In words.
    pub(super) depth: usize,
    pub(super) columns: usize,
    pub(super) panel_width: usize,
    element: PhantomData<E>,
}

impl<E: Element> Packed<E> {
    pub fn fill(&mut self, isa: Isa, weights: View<f32>) {
        self.fill_panels(isa, weights.height(), weights.width(), |panel, out| {
            Self::pack(isa, weights.columns(panel), out)
        });
    }

    /// From `[columns, depth]` weights.
    pub fn fill_transposed(&mut self, isa: Isa, weights: View<f32>) {
        let mut transposed = [0.0; GRAIN * WIDEST_PANEL];
        self.fill_panels(isa, weights.width(), weights.height(), |panel, mut out| {
            let transposed = &mut transposed[..GRAIN * panel.len()];
            for first in (0..weights.width()).step_by(GRAIN) {
                for (column, row) in panel.clone().enumerate() {
                    let run = &weights.row(row)[first..first + GRAIN];
                    transposed
                        .chunks_exact_mut(panel.len())
                        .zip(run)
                        .for_each(|(transposed, &value)| transposed[column] = value);
                }
                Self::pack(isa, View::new(transposed, panel.len()), out.take_rows(GRAIN / E::PER_WORD));
            }
        });
    }

    fn fill_panels(
        &mut self,
        isa: Isa,
        depth: usize,
        columns: usize,
        mut fill: impl FnMut(Range<usize>, ViewMut<f32>),
    ) {
        assert!(depth.is_multiple_of(if isa.has_amx() && E::PER_WORD == 2 { GRAIN } else { MOST_LANES }));
        (self.depth, self.columns, self.panel_width) = (depth / E::PER_WORD, columns, panel_width(isa));
        let mut words = self.words.reshape(1, self.depth * columns);
        for panel in panels(columns, self.panel_width) {
            let out = ViewMut::new(&mut words.row(0)[panel.start * self.depth..panel.end * self.depth], panel.len());
            fill(panel, out);
        }
    }

    fn pack(isa: Isa, weights: View<f32>, out: ViewMut<f32>) {
        match E::PER_WORD {
            1 => convert(isa, weights, out),
            _ => pair_rows(isa, weights, out),
        }
    }

    pub(super) fn panel(&self, panel: &Range<usize>) -> &[f32] {
        &self.words.view().row(0)[panel.start * self.depth..panel.end * self.depth]
    }
}

/// A tile as words for a sum over its rows: f32 where it lies, and bf16 rearranged into `scratch`. Rows of zeros fill
/// that up to what AMX takes at once.
pub fn row_paired<'a, E: Element>(isa: Isa, values: View<'a, E>, scratch: &'a mut Matrix<f32>) -> View<'a, f32> {
    values.cast().unwrap_or_else(|| {
        let mut words = scratch.reshape(padded(values.height()) / 2, values.width());
        pair_rows(isa, values, words.take_rows(values.height().div_ceil(2)));
        words.fill_zero();
        scratch.view()
    })
}

/// The transpose of [`row_paired`] words, if the kernel for `E` cannot read them as they lie.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, reason = "only AMX needs it"))]
pub fn transposed<'a, E: Element>(isa: Isa, words: View<f32>, scratch: &'a mut Matrix<f32>) -> Option<View<'a, f32>> {
    #[cfg(target_arch = "x86_64")]
    if let (Isa::Amx(simd, _), 2) = (isa, E::PER_WORD) {
        super::amx::transpose(simd, words, scratch.reshape(words.width(), words.height()));
        return Some(scratch.view());
    }
    None
}
