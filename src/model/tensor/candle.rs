//! The operations on candle's tensors, in forms whose gradients candle gets right.

use std::sync::Arc;

use candle_core::{self as candle, Error, Result};

use super::{Backend, Fill, Op, Tensor};

/// An error takes the place of every result that depends on it, so that formulas need no `?`.
#[derive(Clone)]
pub struct Candle(std::result::Result<candle::Tensor, Arc<Error>>);

impl From<candle::Tensor> for Tensor<Candle> {
    fn from(tensor: candle::Tensor) -> Self {
        Self(Candle(Ok(tensor)))
    }
}

impl Tensor<Candle> {
    pub fn result(&self) -> anyhow::Result<candle::Tensor> {
        Ok(self.0.0.clone()?)
    }
}

impl Backend for Candle {
    fn apply(op: Op, inputs: &[&Self]) -> Self {
        let inputs: std::result::Result<Vec<_>, _> = inputs.iter().map(|input| input.0.clone()).collect();
        Self(inputs.and_then(|inputs| run(op, &inputs).map_err(Arc::new)))
    }
}

fn run(op: Op, inputs: &[candle::Tensor]) -> Result<candle::Tensor> {
    let x = &inputs[0];
    match op {
        Op::Constant { shape, values } => candle::Tensor::from_slice(values, shape, x.device()),
        Op::Add => x.broadcast_add(&inputs[1]),
        Op::Sub => x.broadcast_sub(&inputs[1]),
        Op::Mul => x.broadcast_mul(&inputs[1]),
        Op::Div => x.broadcast_div(&inputs[1]),
        Op::Maximum => x.broadcast_maximum(&inputs[1]),
        Op::AddScalar(number) => x + f64::from(number),
        Op::MulScalar(number) => x * f64::from(number),
        Op::Abs => x.abs(),
        Op::Exp => x.exp(),
        Op::Log => x.log(),
        Op::Sqrt => x.sqrt(),
        Op::Sigmoid => candle_nn::ops::sigmoid(x),
        Op::Sin => x.sin(),
        Op::Cos => x.cos(),
        Op::Round => x.round(),
        Op::IsPositive => x.gt(0f32)?.to_dtype(x.dtype()),
        // The comparison also replaces NaN.
        Op::Clamp { least, most } => {
            x.gt(least)?.where_cond(x, &candle::Tensor::full(least, x.shape(), x.device())?)?.minimum(most)
        }
        Op::Mean { axis } => x.mean_keepdim(axis),
        Op::SumOfSquares { axis } => x.sqr()?.sum_keepdim(axis),
        Op::Max { axis } => x.max_keepdim(axis),
        Op::ArgMax { axis } => x.argmax_keepdim(axis)?.to_dtype(x.dtype()),
        Op::Reshape(shape) => x.reshape(resolved(shape, x.dims())),
        Op::Permute(axes) => x.permute(axes)?.contiguous(),
        Op::Concat { axis } => candle::Tensor::cat(inputs, axis)?.contiguous(),
        Op::Gather { axis, indices } => {
            let indices = candle::Tensor::from_iter(indices.iter().map(|&index| index as u32), x.device())?;
            x.contiguous()?.index_select(&indices, axis)
        }
        Op::Trim { axis, ends: [start, end] } => x.narrow(axis, start, x.dim(axis)? - start - end)?.contiguous(),
        Op::Pad { axis, ends: [start, end], fill: Fill::Zeros } => x.pad_with_zeros(axis, start, end),
        Op::Pad { axis, ends: [start, end], fill: Fill::Edge } => x.pad_with_same(axis, start, end)?.contiguous(),
        Op::Next { axis, fill } => {
            run(Op::Trim { axis, ends: [1, 0] }, &[run(Op::Pad { axis, ends: [0, 1], fill }, inputs)?])
        }
        Op::MatMul => x.broadcast_matmul(&inputs[1].contiguous()?),
        Op::Depthwise { time_pad, .. } => depthwise(x, &inputs[1], time_pad),
    }
}

fn resolved(shape: &[i64], before: &[usize]) -> Vec<usize> {
    let known =
        |(axis, &length): (usize, &i64)| if length == 0 { before[axis] } else { length.unsigned_abs() as usize };
    let mut lengths: Vec<usize> = shape.iter().enumerate().map(known).collect();
    if let Some(open) = shape.iter().position(|&length| length == -1) {
        lengths[open] = before.iter().product::<usize>() / lengths.iter().product::<usize>();
    }
    lengths
}

/// As shifted products, because candle's convolutions get their gradients wrong.
fn depthwise(x: &candle::Tensor, filters: &candle::Tensor, time_pad: usize) -> Result<candle::Tensor> {
    let (channels, _, height, length) = filters.dims4()?;
    let padded = x.pad_with_zeros(2, height / 2, height / 2)?.pad_with_zeros(3, time_pad, time_pad)?;
    let rows = x.dim(2)?;
    let time = padded.dim(3)? + 1 - length;
    let taps = filters.reshape((channels, ()))?.t()?.contiguous()?;
    let term = |tap: usize| {
        let shifted = padded.narrow(2, tap / length, rows)?.narrow(3, tap % length, time)?;
        shifted.contiguous()?.broadcast_mul(&taps.get(tap)?.reshape((channels, 1, 1))?)
    };
    (1..height * length).try_fold(term(0)?, |sum, tap| sum + term(tap)?)
}
