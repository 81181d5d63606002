//! Matrix multiplication on one thread, with operands in f32 or bf16 and sums in f32.

#[cfg(target_arch = "x86_64")]
mod amx;
mod block;
pub mod channel_major;
mod integer;
mod operands;
pub mod row_major;

use std::ops::Range;

use self::block::{Block, Run};
pub use self::block::{WIDEST_PANEL, panel_width};
pub use self::operands::Packed;
use self::operands::{panels, row_paired, transposed};
use super::prefetch::PrefetchQueue;
use super::{Element, Isa, Matrix, View, ViewMut};

/// Words of the sum that are taken at once, so that their stretch of a panel stays in the first-level cache.
const BLOCK_DEPTH: usize = 128;
const MOST_RUNS: usize = 8;

#[repr(align(64))]
struct AlignedRow([f32; WIDEST_PANEL]);

static ZEROS: AlignedRow = AlignedRow([0.0; WIDEST_PANEL]);

/// What a matmul is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// The same bias in every row.
    Row(&'a [f32]),
    /// What the output holds already.
    Output,
}

/// One thread's matmul kernel.
pub struct Multiplier {
    pub isa: Isa,
    panel_width: usize,
    prefetches: PrefetchQueue,
    /// For the operands of a weight gradient.
    scratch: [Matrix<f32>; 3],
}

impl Multiplier {
    pub fn new(isa: Isa) -> Self {
        Self { isa, panel_width: panel_width(isa), prefetches: PrefetchQueue::default(), scratch: Default::default() }
    }

    /// Drops what has not been prefetched yet.
    pub fn forget_prefetches(&mut self) {
        self.prefetches.clear();
    }

    /// Has the coming matmuls fetch `tile`, once they have fetched what was asked for before.
    pub fn prefetch<E: Element>(&mut self, tile: View<E>) {
        self.prefetch_from(tile, 0);
    }

    /// Has the coming matmuls fetch as many rows again as `tile` has, from just after it.
    pub fn prefetch_after<E: Element>(&mut self, tile: View<E>) {
        self.prefetch_from(tile, tile.height());
    }

    fn prefetch_from<E: Element>(&mut self, tile: View<E>, row: usize) {
        let [bytes, stride] = [tile.width(), tile.stride()].map(|values| values * size_of::<E>());
        self.prefetches.push(tile.at(row, 0).addr(), tile.height(), bytes, stride);
    }

    /// `out = start + Σ inputs × weights`, over at least one term.
    pub fn multiply<E: Element>(&mut self, terms: &[(View<E>, &Packed<E>)], start: Start, mut out: ViewMut<f32>) {
        let rows = out.view().height();
        let columns = out.view().width();
        for (inputs, weights) in terms {
            assert_eq!((inputs.height(), inputs.width()), (rows, weights.depth * E::PER_WORD));
            assert_eq!((weights.columns, weights.panel_width), (columns, self.panel_width));
            assert!(inputs.stride().is_multiple_of(E::PER_WORD));
        }
        for panel in panels(columns, self.panel_width) {
            let runs = terms.iter().map(|(inputs, weights)| Run {
                left: inputs.at(0, 0).cast(),
                row_stride: inputs.stride() / E::PER_WORD,
                left_step: 1,
                right: weights.panel(&panel).as_ptr(),
                right_step: panel.len(),
                depth: weights.depth,
            });
            // SAFETY: the assertions above hold each run to the rows of `inputs` and to one panel of `weights`.
            unsafe { self.sum_runs::<E>(runs, start, &mut out, panel.clone()) };
        }
    }

    /// [`Self::multiply`] for many terms whose inputs are not in cache: a few at a time, while the next are fetched.
    pub fn multiply_streamed<E: Element>(
        &mut self,
        terms: &[(View<E>, &Packed<E>)],
        mut start: Start,
        mut out: ViewMut<f32>,
    ) {
        let together = (BLOCK_DEPTH / terms[0].1.depth).max(1);
        for (index, group) in terms.chunks(together).enumerate() {
            terms.iter().skip((index + 1) * together).take(together).for_each(|term| self.prefetch(term.0));
            self.multiply(group, std::mem::replace(&mut start, Start::Output), out.reborrow());
        }
        terms.iter().take(together).for_each(|term| self.prefetch_after(term.0));
    }

    /// `sum += gradsᵀ × inputs` for each of `terms`: the gradient of `[outputs, inputs]` weights.
    pub fn add_weight_grads<E: Element, const N: usize>(
        &mut self,
        grads: View<E>,
        terms: [(View<E>, ViewMut<f32>); N],
    ) {
        let mut scratch = std::mem::take(&mut self.scratch);
        let [left, turned, right] = &mut scratch;
        let words = row_paired(self.isa, grads, left);
        let (left, row_stride, left_step) = match transposed::<E>(self.isa, words, turned) {
            Some(turned) => (turned.at(0, 0), turned.stride(), 1),
            None => (words.at(0, 0), 1, words.stride()),
        };
        for (inputs, mut sum) in terms {
            assert_eq!(grads.height(), inputs.height());
            assert_eq!((sum.view().height(), sum.view().width()), (grads.width(), inputs.width()));
            let inputs = row_paired(self.isa, inputs, right);
            for panel in panels(inputs.width(), self.panel_width) {
                let right = inputs.at(0, panel.start);
                let right_step = inputs.stride();
                let run = Run { left, row_stride, left_step, right, right_step, depth: inputs.height() };
                // SAFETY: the assertions above hold the run to `grads` and to one panel of `inputs`.
                unsafe { self.sum_runs::<E>([run].into_iter(), Start::Output, &mut sum, panel) };
            }
        }
        self.scratch = scratch;
    }

    /// Cuts long runs and joins short ones into blocks of [`BLOCK_DEPTH`].
    ///
    /// # Safety
    /// Each run must be readable for the rows of `out` and the columns of `panel`.
    unsafe fn sum_runs<E: Element>(
        &mut self,
        runs: impl Iterator<Item = Run>,
        mut start: Start,
        out: &mut ViewMut<f32>,
        panel: Range<usize>,
    ) {
        let out = out.columns(panel.clone());
        let first_out = out.view().at(0, 0);
        let out_stride = out.view().stride();
        let mut pieces = runs.flat_map(cut).peekable();
        while let Some(first) = pieces.next() {
            let mut runs = [first; MOST_RUNS];
            let mut count = 1;
            let mut depth = first.depth;
            while let Some(run) = pieces.next_if(|run| count < MOST_RUNS && depth + run.depth <= BLOCK_DEPTH) {
                (runs[count], count, depth) = (run, count + 1, depth + run.depth);
            }
            let (start, start_stride) = match std::mem::replace(&mut start, Start::Output) {
                Start::Zero => (ZEROS.0.as_ptr(), 0),
                Start::Row(bias) => (bias[panel.clone()].as_ptr(), 0),
                Start::Output => (first_out, out_stride),
            };
            let block = Block {
                runs: &runs[..count],
                pairs: E::PER_WORD == 2,
                rows: out.view().height(),
                columns: panel.len(),
                start,
                start_stride,
                out: first_out.cast_mut(),
                out_stride,
            };
            // SAFETY: the caller vouches for the runs; `start` has the panel's columns; `out` is borrowed exclusively.
            unsafe { compute(self.isa, &block, &mut self.prefetches) };
        }
    }
}

/// # Safety
/// As for [`Block::compute_on_vectors`].
unsafe fn compute(isa: Isa, block: &Block, prefetches: &mut PrefetchQueue) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Amx(_, unit) if block.pairs => amx::compute(unit, block, prefetches),
            _ => block.compute_on_vectors(isa, prefetches),
        }
    }
}

fn cut(run: Run) -> impl Iterator<Item = Run> {
    (0..run.depth).step_by(BLOCK_DEPTH).map(move |first| Run {
        left: run.left.wrapping_add(first * run.left_step),
        right: run.right.wrapping_add(first * run.right_step),
        depth: BLOCK_DEPTH.min(run.depth - first),
        ..run
    })
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;
    use crate::elementwise;
    use crate::random::Random;

    pub fn instruction_sets() -> Vec<Isa> {
        #[cfg(target_arch = "x86_64")]
        if let Isa::Avx512Bf16(simd) = Isa::best() {
            return [Isa::available(), vec![Isa::Amx(simd, crate::simd::amx::Amx::Emulated)]].concat();
        }
        Isa::available()
    }

    /// Small integers, so that every matmul is exact in both precisions.
    pub fn integers(random: &mut Random, len: usize) -> Vec<f32> {
        (0..len).map(|_| random.below(15) as f32 - 7.0).collect()
    }

    fn operand<E: Element>(isa: Isa, values: &[f32], columns: usize) -> Matrix<E> {
        let mut matrix = Matrix::default();
        elementwise::convert(isa, View::new(values, columns), matrix.reshape(values.len() / columns, columns));
        matrix
    }

    fn check_matmul<E: Element>(isa: Isa, rows: usize) {
        let mut random = Random::new("matmul", &[rows as u64]);
        let mut width = |most: usize| 32 * (1 + random.below(most));
        let columns = width(4);
        let depths = [width(2), width(10), width(2)];
        let inputs = depths.map(|depth| integers(&mut random, rows * depth));
        let weights = depths.map(|depth| integers(&mut random, depth * columns));
        let operands = [0, 1, 2].map(|term| operand::<E>(isa, &inputs[term], depths[term]));
        let mut packed: [Packed<E>; 3] = Default::default();
        (0..3).for_each(|term| packed[term].fill(isa, View::new(&weights[term], columns)));
        let terms = [0, 1, 2].map(|term| (operands[term].view(), &packed[term]));
        let bias = integers(&mut random, columns);
        let before = integers(&mut random, rows * columns);
        let starts = [(Start::Zero, vec![0.0; before.len()]), (Start::Row(&bias), bias.repeat(rows))];
        let mut multiplier = Multiplier::new(isa);
        for (start, mut expected) in starts.into_iter().chain([(Start::Output, before.clone())]) {
            for (term, k) in (0..3).flat_map(|term| (0..depths[term]).map(move |k| (term, k))) {
                for (index, sum) in expected.iter_mut().enumerate() {
                    *sum +=
                        inputs[term][index / columns * depths[term] + k] * weights[term][k * columns + index % columns];
                }
            }
            let mut got = before.clone();
            multiplier.prefetch_after(terms[0].0);
            multiplier.multiply(&terms, start, ViewMut::new(&mut got, columns));
            assert!(got == expected, "{isa:?}: {rows} × {depths:?} × {columns}");
        }
    }

    fn check_gradient<E: Element>(isa: Isa, rows: usize) {
        let mut random = Random::new("gradient", &[rows as u64]);
        let outputs = 32 * (1 + random.below(4));
        let columns = 32 * (1 + random.below(4));
        let grads = integers(&mut random, rows * outputs);
        let inputs = integers(&mut random, rows * columns);
        let mut got = integers(&mut random, outputs * columns);
        let term =
            |index: usize, row: usize| grads[row * outputs + index / columns] * inputs[row * columns + index % columns];
        let expected: Vec<f32> =
            (0..got.len()).map(|index| (0..rows).fold(got[index], |sum, row| sum + term(index, row))).collect();
        let grads = operand::<E>(isa, &grads, outputs);
        let inputs = operand::<E>(isa, &inputs, columns);
        Multiplier::new(isa).add_weight_grads(grads.view(), [(inputs.view(), ViewMut::new(&mut got, columns))]);
        assert!(got == expected, "{isa:?}: {outputs} × {rows} × {columns}");
    }

    #[test]
    fn matmuls_are_exact_at_every_tile_height() {
        for isa in instruction_sets() {
            for rows in (1..=17).chain([33, 61]) {
                check_matmul::<f32>(isa, rows);
                check_matmul::<bf16>(isa, rows);
            }
        }
    }

    #[test]
    fn weight_gradients_are_exact_over_odd_and_long_tiles() {
        for isa in instruction_sets() {
            for rows in [1, 2, 7, 128, 129, 259] {
                check_gradient::<f32>(isa, rows);
                check_gradient::<bf16>(isa, rows);
            }
        }
    }
}
