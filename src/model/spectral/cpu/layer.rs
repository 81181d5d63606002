//! A linear layer's weights, as the kernels take them.

use super::gradient::Tensor;
use melwave_kernels::channel_major::{Operands, Weights};

pub struct Layer {
    pub weights: Weights,
    /// May be empty.
    pub bias: Vec<f32>,
    weight: Tensor,
    bias_offset: Option<usize>,
}

impl Layer {
    /// A layer whose inputs are tokens. `offsets` are those of its weight, `[outputs, inputs]`, and of any bias.
    pub fn reading_tokens(operands: Operands, offsets: (usize, Option<usize>), [rows, columns]: [usize; 2]) -> Self {
        let ((offset, bias_offset), stride) = (offsets, operands.grad_stride(columns));
        let weight = Tensor { offset, rows, columns, stride, transposed: false };
        Self { weights: Weights::default(), bias: Vec::new(), weight, bias_offset }
    }

    /// A layer whose outputs are tokens. The sums of its gradient are transposed, so that they too have a column for
    /// each channel of a token.
    pub fn writing_tokens(operands: Operands, offsets: (usize, Option<usize>), shape: [usize; 2]) -> Self {
        let layer = Self::reading_tokens(operands, offsets, shape);
        Self { weight: Tensor { stride: operands.grad_stride(shape[0]), transposed: true, ..layer.weight }, ..layer }
    }

    pub fn load(&mut self, operands: Operands, flat: &[f32]) {
        let Tensor { offset, rows, columns, .. } = self.weight;
        self.weights.load(operands, &flat[offset..][..rows * columns], columns);
        self.bias_offset.inspect(|&offset| flat[offset..][..rows].clone_into(&mut self.bias));
    }

    /// The weight, and then any bias.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor> {
        [self.weight].into_iter().chain(self.bias_offset.map(|offset| Tensor::bias(offset, self.weight.rows)))
    }
}
