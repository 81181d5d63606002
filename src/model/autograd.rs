//! What the reference forms add to candle's autograd: a few operations, and backpropagation in short stretches.
//!
//! candle walks and drops a graph recursively, so a long one overflows the stack, and the gradient of each slice of
//! a tensor is as large as the whole. A tape cuts the graph into stretches and joins their gradients itself.

use std::collections::HashMap;

use anyhow::Context;
use candle_core::{DType, Result, Tensor, TensorId, Var};

use super::tensor::{self, Candle};

/// candle's own `relu` has slope 1 at 0, where PyTorch has 0.
pub fn relu(x: &Tensor) -> Result<Tensor> {
    x * x.detach().gt(0.0)?.to_dtype(x.dtype())?
}

/// `x × weightᵀ`.
pub fn project(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    x.matmul(&weight.contiguous()?.t()?)
}

/// By way of f64: candle sums a broadcast's gradient row after row, which in f32 loses digits over many rows.
pub fn add_bias(x: &Tensor, bias: &Tensor) -> Result<Tensor> {
    x + bias.to_dtype(DType::F64)?.broadcast_as(x.shape())?.to_dtype(DType::F32)?
}

/// A convolution's `[outputs, inputs, taps]` as one matrix over the taps' inputs side by side.
/// candle's `conv1d` is slow, and its weight gradient is wrong for more than one item.
pub fn tap_matrix(weight: &Tensor) -> Result<Tensor> {
    weight.transpose(1, 2)?.contiguous()?.flatten_from(1)
}

/// The gradient of the sum of all values that `objective` makes of these tensors, with respect to each.
pub fn gradients<const N: usize>(
    tensors: [&tensor::Tensor<Candle>; N],
    objective: impl FnOnce([tensor::Tensor<Candle>; N]) -> Vec<tensor::Tensor<Candle>>,
) -> anyhow::Result<[tensor::Tensor<Candle>; N]> {
    let leaf = |tensor: &&tensor::Tensor<Candle>| Ok(Var::from_tensor(&tensor.result()?)?.into_inner());
    let leaves: Vec<Tensor> = tensors.iter().map(leaf).collect::<anyhow::Result<_>>()?;
    let parts = objective(std::array::from_fn(|index| leaves[index].clone().into()));
    let sums = parts.iter().map(|part| Ok(part.result()?.sum_all()?)).collect::<anyhow::Result<Vec<_>>>()?;
    let store = Tensor::stack(&sums, 0)?.sum_all()?.backward()?;
    let found: Vec<_> = leaves.iter().filter_map(|leaf| store.get(leaf)).map(|grad| grad.detach().into()).collect();
    found.try_into().ok().context("the objective does not depend on all its inputs")
}

pub struct Tape {
    /// Without a backward pass to come, nothing is kept.
    recording: bool,
    /// A tensor, and the leaves that stand for consecutive groups of its rows.
    cuts: Vec<(Tensor, Vec<Tensor>)>,
}

/// The gradient of every leaf that was reached.
#[derive(Default)]
pub struct Gradients(HashMap<TensorId, Tensor>);

impl Tape {
    pub fn new(recording: bool) -> Self {
        Self { recording, cuts: Vec::new() }
    }

    /// The same values as the start of a graph.
    pub fn leaf(&self, tensor: &Tensor) -> Result<Tensor> {
        Ok(if self.recording { Var::from_tensor(&tensor.detach())?.into_inner() } else { tensor.clone() })
    }

    /// Ends a stretch at `tensor` and starts the next one.
    pub fn cut(&mut self, tensor: Tensor) -> Result<Tensor> {
        let rows = tensor.dim(0)?;
        Ok(self.split(tensor, &[rows])?.remove(0))
    }

    /// Cuts `tensor` into consecutive groups of rows.
    pub fn split(&mut self, tensor: Tensor, sizes: &[usize]) -> Result<Vec<Tensor>> {
        let mut leaves = Vec::new();
        let mut start = 0;
        for &size in sizes {
            leaves.push(self.leaf(&tensor.narrow(0, start, size)?)?);
            start += size;
        }
        if self.recording {
            self.cuts.push((tensor, leaves.clone()));
        }
        Ok(leaves)
    }

    /// The gradients of `Σ output × grad`.
    pub fn backward(self, output: &Tensor, grad: &Tensor) -> Result<Gradients> {
        let mut gradients = Gradients::default();
        gradients.propagate(output, grad)?;
        for (tensor, leaves) in self.cuts.into_iter().rev() {
            let grads = leaves.iter().map(|leaf| gradients.take(leaf)).collect::<Result<Vec<_>>>()?;
            gradients.propagate(&tensor, &Tensor::cat(&grads, 0)?)?;
        }
        Ok(gradients)
    }
}

impl Gradients {
    pub fn take(&mut self, leaf: &Tensor) -> Result<Tensor> {
        self.0.remove(&leaf.id()).map_or_else(|| leaf.zeros_like(), Ok)
    }

    fn propagate(&mut self, tensor: &Tensor, grad: &Tensor) -> Result<()> {
        let objective = (tensor * grad)?.sum_all()?;
        let store = objective.backward()?;
        for leaf in objective.sorted_nodes().into_iter().filter(|node| node.is_variable()) {
            let Some(part) = store.get(leaf).map(Tensor::detach) else { continue };
            let sum = match self.0.get(&leaf.id()) {
                Some(earlier) => (earlier + part)?,
                None => part,
            };
            self.0.insert(leaf.id(), sum);
        }
        Ok(())
    }
}
