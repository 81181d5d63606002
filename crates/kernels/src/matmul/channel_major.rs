//! Linear layers on activations that lie channel by channel: `[channels, TOKENS]` in f32, aligned. The weights are the
//! left operand, so a layer may have any width, and a norm over channels needs no sum across lanes.

use super::block::{Block, Run, panel_width};
use super::{ZEROS, compute};
use crate::Precision;
use crate::prefetch::PrefetchQueue;
use crate::simd::{MOST_LANES, Simd, dispatch};
use crate::{Floats, Isa};

/// The columns of every activation matrix.
pub const TOKENS: usize = 64;
/// So many rows of the right operand stay in the first-level cache.
const BLOCK_DEPTH: usize = 96;

/// How operands are stored.
#[derive(Clone, Copy)]
pub struct Operands {
    pub isa: Isa,
    pub precision: Precision,
}

impl Operands {
    fn pairs(self) -> bool {
        self.precision == Precision::Bf16
    }

    pub(super) fn on_amx(self) -> bool {
        self.pairs() && self.isa.has_amx()
    }

    /// The words that so many `channels` take along a sum.
    fn depth(self, channels: usize) -> usize {
        channels.div_ceil(if self.pairs() { 2 } else { 1 }).next_multiple_of(if self.on_amx() { 16 } else { 1 })
    }

    /// The row stride of a weight gradient with so many `columns`.
    pub fn grad_stride(self, columns: usize) -> usize {
        columns.next_multiple_of(if self.on_amx() { 32 } else { 16 }).max(32)
    }
}

/// `[outputs, inputs]` weights of one shape, packed for both directions.
#[derive(Default)]
pub struct Weights {
    outputs: usize,
    inputs: usize,
    /// `[outputs, depth of inputs]`.
    forward: Floats,
    /// In bf16 only: `[depth of outputs, inputs]`, or for AMX its transpose.
    backward: Floats,
}

/// Two values, rounded to bf16, as one word.
#[inline(always)]
fn word(first: f32, second: f32) -> f32 {
    let rounded = |value: f32| value.to_bits().wrapping_add(0x7fff + ((value.to_bits() >> 16) & 1));
    f32::from_bits((rounded(first) >> 16) | (rounded(second) & 0xffff_0000))
}

impl Weights {
    pub fn load(&mut self, operands: Operands, weights: &[f32], inputs: usize) {
        (self.outputs, self.inputs) = (weights.len() / inputs, inputs);
        if !operands.pairs() {
            return self.forward.resize(weights.len()).copy_from_slice(weights);
        }
        let depth = operands.depth(inputs);
        let back_depth = operands.depth(self.outputs);
        if self.forward.len() != self.outputs * depth {
            self.forward.zeroed(self.outputs * depth);
            self.backward.zeroed(back_depth * inputs);
        }
        let zeros = vec![0.0; inputs];
        // The compiler makes vectors of these loops by itself.
        dispatch!(operands.isa, |_simd| {
            for (words, row) in self.forward.chunks_exact_mut(depth).zip(weights.chunks_exact(inputs)) {
                let (pairs, last) = row.as_chunks();
                words.iter_mut().zip(pairs).for_each(|(out, &[first, second])| *out = word(first, second));
                last.iter().for_each(|&last| words[pairs.len()] = word(last, 0.0));
            }
            for (index, rows) in weights.chunks(2 * inputs).enumerate() {
                let (first, second) = rows.split_at(inputs);
                let words = first.iter().zip(if second.is_empty() { &zeros } else { second });
                if operands.on_amx() {
                    let column = self.backward[index..].iter_mut().step_by(back_depth);
                    column.zip(words).for_each(|(out, (&first, &second))| *out = word(first, second));
                } else {
                    let row = self.backward[index * inputs..].iter_mut();
                    row.zip(words).for_each(|(out, (&first, &second))| *out = word(first, second));
                }
            }
        });
    }
}

/// One thread's kernel.
pub struct Matmul {
    operands: Operands,
    prefetches: PrefetchQueue,
    left: Floats,
    right: Floats,
}

/// The left operand: `words[row × row_stride + k × step]`.
struct Left<'a> {
    words: &'a [f32],
    row_stride: usize,
    step: usize,
}

impl Matmul {
    pub fn new(operands: Operands) -> Self {
        Self { operands, prefetches: PrefetchQueue::default(), left: Floats::default(), right: Floats::default() }
    }

    /// Has the coming matmuls fetch these, in place of what was asked for before.
    pub fn prefetch<'a>(&mut self, soon: impl IntoIterator<Item = &'a [f32]>) {
        self.prefetches.clear();
        soon.into_iter().for_each(|values| self.prefetches.push_cached(values));
    }

    /// `out = start + weights × inputs`.
    pub fn forward(&mut self, weights: &Weights, inputs: &[f32], start: Option<&[f32]>, out: &mut [f32]) {
        let left = Left { words: &weights.forward, row_stride: self.operands.depth(weights.inputs), step: 1 };
        self.multiply(left, &inputs[..weights.inputs * TOKENS], start, &mut out[..weights.outputs * TOKENS]);
    }

    /// `out = weightsᵀ × grads`.
    pub fn backward(&mut self, weights: &Weights, grads: &[f32], out: &mut [f32]) {
        let words = if self.operands.pairs() { &weights.backward } else { &weights.forward };
        let left = match self.operands.on_amx() {
            true => Left { words, row_stride: self.operands.depth(weights.outputs), step: 1 },
            false => Left { words, row_stride: 1, step: weights.inputs },
        };
        self.multiply(left, &grads[..weights.outputs * TOKENS], None, &mut out[..weights.inputs * TOKENS]);
    }

    fn multiply(&mut self, left: Left, right: &[f32], start: Option<&[f32]>, out: &mut [f32]) {
        let Operands { isa, .. } = self.operands;
        let rows = out.len() / TOKENS;
        let depth = self.operands.depth(right.len() / TOKENS);
        let right = match self.operands.pairs() {
            true => pair_channels(isa, right, self.right.resize(depth * TOKENS)),
            false => right,
        };
        assert!(left.words.len() > (rows - 1) * left.row_stride + (depth - 1) * left.step);
        let width = if self.operands.on_amx() { TOKENS } else { panel_width(isa) };
        let mut start = start.map_or((ZEROS.0.as_ptr(), 0), |start| (start[..out.len()].as_ptr(), TOKENS));
        let out = out.as_mut_ptr();
        for first in (0..depth).step_by(BLOCK_DEPTH) {
            for column in (0..TOKENS).step_by(width) {
                let run = Run {
                    left: left.words[first * left.step..].as_ptr(),
                    row_stride: left.row_stride,
                    left_step: left.step,
                    right: right[first * TOKENS + column..].as_ptr(),
                    right_step: TOKENS,
                    depth: BLOCK_DEPTH.min(depth - first),
                };
                let block = Block {
                    runs: &[run],
                    pairs: self.operands.pairs(),
                    rows,
                    columns: width,
                    start: start.0.wrapping_add(column),
                    start_stride: start.1,
                    out: out.wrapping_add(column),
                    out_stride: TOKENS,
                };
                // SAFETY: `left` was checked above; `right` has `depth` rows of `TOKENS`, and the others `rows`.
                unsafe { compute(isa, &block, &mut self.prefetches) };
            }
            start = (out.cast_const(), TOKENS);
        }
    }

    /// `sum += rows × columnsᵀ`, over the tokens. `sum` has [`Operands::grad_stride`]. `columns` has to be transposed,
    /// so it should be the one with fewer channels.
    pub fn add_weight_grad(&mut self, rows: &[f32], columns: &[f32], sum: &mut [f32]) {
        let (Operands { isa, .. }, pairs) = (self.operands, self.operands.pairs());
        let height = rows.len() / TOKENS;
        let stride = self.operands.grad_stride(columns.len() / TOKENS);
        let depth = self.operands.depth(TOKENS);
        let sum = sum[..height * stride].as_mut_ptr();
        let left = if pairs { pair_tokens(isa, rows, self.left.resize(height * depth)) } else { rows };
        let right = self.right.resize(depth * stride);
        match pairs {
            true => dispatch!(isa, |simd| transpose::<_, true>(simd, columns, right)),
            false => dispatch!(isa, |simd| transpose::<_, false>(simd, columns, right)),
        }
        // Panels of nearly equal width, since a narrow one is slow.
        let widest = if self.operands.on_amx() { stride } else { panel_width(isa) };
        let panels = stride.div_ceil(widest);
        let grain = widest.min(16);
        let bound = |panel: usize| panel * (stride / grain) / panels * grain;
        for panel in 0..panels {
            let left = left.as_ptr();
            let right = right[bound(panel)..].as_ptr();
            let out = sum.wrapping_add(bound(panel));
            let runs = &[Run { left, row_stride: depth, left_step: 1, right, right_step: stride, depth }];
            let columns = bound(panel + 1) - bound(panel);
            let block =
                Block { runs, pairs, rows: height, columns, start: out, start_stride: stride, out, out_stride: stride };
            // SAFETY: the three matrices were just cut to these shapes, and the panel lies within `stride`.
            unsafe { compute(isa, &block, &mut self.prefetches) };
        }
    }
}

/// Joins each two rows into one of bf16 pairs, and fills the rest of `words` with zeros.
fn pair_channels<'a>(isa: Isa, values: &[f32], words: &'a mut [f32]) -> &'a [f32] {
    let mut rows = values.as_chunks::<TOKENS>().0.iter();
    dispatch!(isa, |simd| for out in words.as_chunks_mut::<TOKENS>().0 {
        let first = rows.next().unwrap_or(&ZEROS.0);
        let second = rows.next().unwrap_or(&ZEROS.0);
        for vector in 0..TOKENS / simd.lanes() {
            let at = vector * simd.lanes();
            simd.store(&mut out[at..], simd.round_and_pair(simd.load(&first[at..]), simd.load(&second[at..])));
        }
    });
    words
}

/// A vector of pairs from the two halves of a row.
#[inline(always)]
fn token_pairs<S: Simd>(simd: S, row: &[f32; TOKENS], at: usize) -> S::Vector {
    simd.round_and_pair(simd.load(&row[at..]), simd.load(&row[TOKENS / 2 + at..]))
}

fn pair_tokens<'a>(isa: Isa, values: &[f32], words: &'a mut [f32]) -> &'a [f32] {
    let rows = values.as_chunks().0.iter().zip(words.as_chunks_mut::<{ TOKENS / 2 }>().0);
    dispatch!(isa, |simd| for (row, out) in rows {
        for vector in 0..TOKENS / 2 / simd.lanes() {
            simd.store(&mut out[vector * simd.lanes()..], token_pairs(simd, row, vector * simd.lanes()));
        }
    });
    words
}

/// Fills `words` with `[tokens or their pairs, padded channels]`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain loops of constant length keep the square in registers")]
fn transpose<S: Simd, const PAIRS: bool>(simd: S, values: &[f32], words: &mut [f32]) {
    let rows = values.as_chunks().0;
    let depth = if PAIRS { TOKENS / 2 } else { TOKENS };
    let stride = words.len() / depth;
    for channel in (0..stride).step_by(S::LANES) {
        for vector in 0..depth / S::LANES {
            let mut square = [simd.splat(0.0); MOST_LANES];
            let at = vector * S::LANES;
            for line in 0..S::LANES {
                let row = rows.get(channel + line).unwrap_or(&ZEROS.0);
                square[line] = if PAIRS { token_pairs(simd, row, at) } else { simd.load(&row[at..]) };
            }
            simd.transpose(&mut square);
            for line in 0..S::LANES {
                simd.store(&mut words[(at + line) * stride + channel..], square[line]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{instruction_sets, integers};
    use super::*;
    use crate::random::Random;

    /// `[rows, columns]`, each the sum of `term(row, column, k)` over `k < depth`.
    fn plain([rows, columns, depth]: [usize; 3], term: impl Fn(usize, usize, usize) -> f32) -> Vec<f32> {
        (0..rows * columns).map(|at| (0..depth).map(|k| term(at / columns, at % columns, k)).sum()).collect()
    }

    fn check(operands: Operands, outputs: usize, inputs: usize) {
        let mut random = Random::new("channel major", &[outputs as u64]);
        let [w, x, g] = [outputs * inputs, inputs * TOKENS, outputs * TOKENS].map(|len| integers(&mut random, len));
        let mut weights = Weights::default();
        let mut matmul = Matmul::new(operands);
        weights.load(operands, &w, inputs);
        let case = format!("{:?}, {:?}: {outputs} × {inputs}", operands.isa, operands.precision);

        let mut out = vec![f32::NAN; g.len()];
        matmul.forward(&weights, &x, Some(&g), &mut out);
        let sums = plain([outputs, TOKENS, inputs], |row, token, k| w[row * inputs + k] * x[k * TOKENS + token]);
        assert!(out.into_iter().eq(sums.iter().zip(&g).map(|(sum, start)| sum + start)), "{case}");

        let mut out = vec![f32::NAN; x.len()];
        matmul.backward(&weights, &g, &mut out);
        assert!(
            out == plain([inputs, TOKENS, outputs], |row, token, k| w[k * inputs + row] * g[k * TOKENS + token]),
            "{case}"
        );

        let mut sum = vec![1.0; outputs * operands.grad_stride(inputs)];
        matmul.add_weight_grad(&g, &x, &mut sum);
        let got = sum.chunks(operands.grad_stride(inputs)).flat_map(|row| &row[..inputs]).map(|sum| sum - 1.0);
        assert!(
            got.eq(plain([outputs, inputs, TOKENS], |row, column, k| g[row * TOKENS + k] * x[column * TOKENS + k])),
            "{case}"
        );
    }

    #[test]
    fn all_three_matmuls_are_exact_at_odd_widths() {
        for (isa, precision) in
            instruction_sets().into_iter().flat_map(|isa| [(isa, Precision::F32), (isa, Precision::Bf16)])
        {
            for (outputs, inputs) in [(1, 1), (7, 48), (24, 75), (201, 96), (15, 203)] {
                check(Operands { isa, precision }, outputs, inputs);
            }
        }
    }
}
