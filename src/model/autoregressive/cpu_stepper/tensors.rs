//! A model's tensors, padded and packed for the CPU generation kernels.

use crate::kernels::generate::{Dense, Packer};
pub use crate::model::autoregressive::stepper::Tensors;
use melwave_kernels::padded;

/// A tensor's first axis against the others.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub values: &'a [f32],
    pub rows: usize,
    pub columns: usize,
}

/// Equal groups of outputs, such as gates, each of which is padded by itself.
#[derive(Clone, Copy)]
pub struct Gates {
    pub count: usize,
    pub width: usize,
}

impl<'a> Tensors<'a> {
    pub fn get(&self, name: &str) -> Tensor<'a> {
        let parameter = self.layout.get(name);
        let rows = parameter.shape[0];
        Tensor { values: &self.weights[parameter.range()], rows, columns: parameter.len() / rows }
    }

    pub fn linear(&self, name: &str) -> [Tensor<'a>; 2] {
        ["weight", "bias"].map(|part| self.get(&format!("{name}.{part}")))
    }

    pub fn pack_linear(&self, name: &str, packer: &mut Packer) -> Dense {
        let [weight, bias] = self.linear(name);
        packer.push([weight.rows, weight.columns], |row, column| weight.at(row, column), |row| bias.values[row])
    }
}

impl Tensor<'_> {
    pub fn at(self, row: usize, column: usize) -> f32 {
        self.values[row * self.columns + column]
    }
}

impl Gates {
    /// `weight` and `bias` take rows as the model file counts them.
    pub fn pack(
        self,
        packer: &mut Packer,
        inputs: usize,
        weight: impl Fn(usize, usize) -> f32,
        bias: impl Fn(usize) -> f32,
    ) -> Dense {
        let units = || (0..padded(self.width)).map(|unit| (unit < self.width).then_some(unit));
        let rows: Vec<_> =
            (0..self.count).flat_map(|gate| units().map(move |u| Some(gate * self.width + u?))).collect();
        let weight = |output: usize, input| rows[output].map_or(0.0, |row| weight(row, input));
        packer.push([rows.len(), inputs], weight, |output| rows[output].map_or(0.0, &bias))
    }
}
