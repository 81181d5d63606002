//! Linear layers on activations that lie token by token: `[tokens, channels]` in f32. Any count of tokens fills the
//! vectors, and a token's result has the same bits whatever others are computed with it.

use half::bf16;

use super::channel_major::Operands;
use super::integer::Rounded;
pub use super::integer::integers_are_fastest;
use super::{Multiplier, Packed, Start, WIDEST_PANEL};
use crate::elementwise::as_operand;
use crate::simd::MOST_LANES;
use crate::{GRAIN, Isa, Matrix, Precision, View, ViewMut};

impl Operands {
    /// The channels that the kernels use for so many. The extra ones hold zeros.
    pub fn padded(self, channels: usize) -> usize {
        let vectors = channels.next_multiple_of(MOST_LANES);
        let is_too_narrow = vectors % WIDEST_PANEL == MOST_LANES;
        if is_too_narrow || self.on_amx() { channels.next_multiple_of(GRAIN) } else { vectors }
    }
}

/// A matrix in the type of its operands.
#[derive(Default)]
pub struct Weights {
    inputs: usize,
    outputs: usize,
    kind: Kind,
    exact: Packed<f32>,
    rounded: Packed<bf16>,
    integers: Rounded,
}

#[derive(Default)]
enum Kind {
    #[default]
    F32,
    Bf16,
    I16,
}

impl Weights {
    /// From `[inputs, outputs]`, of which the outputs are [`Operands::padded`].
    pub fn load(&mut self, operands: Operands, matrix: &[f32], outputs: usize) {
        self.inputs = matrix.len() / outputs;
        self.outputs = outputs;
        if operands.precision == Precision::Bf16 {
            self.kind = Kind::Bf16;
            self.rounded.fill(operands.isa, View::new(matrix, outputs));
        } else {
            self.kind = Kind::F32;
            self.exact.fill(operands.isa, View::new(matrix, outputs));
        }
    }

    /// From `[outputs, inputs]`, for products of 16-bit integers.
    pub fn load_integers(&mut self, isa: Isa, matrix: &[f32], inputs: usize) {
        self.inputs = inputs;
        self.outputs = matrix.len() / inputs;
        self.kind = Kind::I16;
        self.integers.pack(isa, matrix, inputs);
    }
}

/// One thread's kernel.
pub struct Matmul {
    operands: Operands,
    multiplier: Multiplier,
    rounded: [Matrix<bf16>; 2],
    integers: Rounded,
}

impl Matmul {
    pub fn new(operands: Operands) -> Self {
        Self {
            operands,
            multiplier: Multiplier::new(operands.isa),
            rounded: Default::default(),
            integers: Rounded::default(),
        }
    }

    /// `out = start + inputs × weights`.
    pub fn multiply(&mut self, inputs: &[f32], weights: &Weights, start: Start, out: &mut [f32]) {
        let isa = self.operands.isa;
        let tokens = View::new(inputs, weights.inputs);
        match weights.kind {
            Kind::F32 => {
                self.multiplier.multiply(&[(tokens, &weights.exact)], start, ViewMut::new(out, weights.outputs))
            }
            Kind::Bf16 => {
                let tokens = as_operand(isa, tokens, &mut self.rounded[0]);
                self.multiplier.multiply(&[(tokens, &weights.rounded)], start, ViewMut::new(out, weights.outputs));
            }
            Kind::I16 => self.integers.multiply(isa, inputs, weights.inputs, &weights.integers, start, out),
        }
    }

    /// `sum += gradsᵀ × inputs`, over so many `tokens`. `sum` starts with `[outputs, inputs]`.
    pub fn add_weight_grad(&mut self, tokens: usize, grads: &[f32], inputs: &[f32], sum: &mut [f32]) {
        let [grads, inputs] = [grads, inputs].map(|values| View::new(values, values.len() / tokens));
        let sum = ViewMut::new(&mut sum[..grads.width() * inputs.width()], inputs.width());
        if self.operands.precision == Precision::Bf16 {
            let [left, right] = &mut self.rounded;
            let inputs = as_operand(self.operands.isa, inputs, right);
            self.multiplier.add_weight_grads(as_operand(self.operands.isa, grads, left), [(inputs, sum)]);
        } else {
            self.multiplier.add_weight_grads(grads, [(inputs, sum)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn products_and_weight_gradients_are_the_plain_sums_at_every_padded_width() {
        let precisions = |isa| [Precision::F32, Precision::Bf16].map(|precision| Operands { isa, precision });
        for operands in Isa::available().into_iter().flat_map(precisions) {
            for (tokens, inputs, outputs) in [(1, 5, 48), (7, 48, 80), (41, 100, 17), (9, 300, 112)] {
                let [inputs, outputs] = [inputs, outputs].map(|channels| operands.padded(channels));
                let mut random = Random::new("row major", &[]);
                // Small whole numbers, which neither type rounds.
                let mut draw = |len: usize| Vec::from_iter((0..len).map(|_| random.below(9) as f32 - 4.0));
                let [x, matrix, bias] = [tokens * inputs, inputs * outputs, outputs].map(&mut draw);
                let mut weights = Weights::default();
                weights.load(operands, &matrix, outputs);
                let mut matmul = Matmul::new(operands);
                let mut y = vec![f32::NAN; tokens * outputs];
                matmul.multiply(&x, &weights, Start::Row(&bias), &mut y);
                for (at, &got) in y.iter().enumerate() {
                    let terms = (0..inputs).map(|k| x[at / outputs * inputs + k] * matrix[k * outputs + at % outputs]);
                    assert_eq!(got, bias[at % outputs] + terms.sum::<f32>());
                }
                let grads = draw(tokens * outputs);
                let mut sum = vec![1.0; outputs * inputs];
                matmul.add_weight_grad(tokens, &grads, &x, &mut sum);
                for (at, &got) in sum.iter().enumerate() {
                    let terms =
                        (0..tokens).map(|token| grads[token * outputs + at / inputs] * x[token * inputs + at % inputs]);
                    assert_eq!(got, 1.0 + terms.sum::<f32>());
                }
            }
        }
    }
}
