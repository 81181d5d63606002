//! The WaveNet's layers in plain tensor operations.

use std::collections::VecDeque;

use candle_core::{DType, Result, Tensor};
use candle_nn::ops::sigmoid;

use crate::config::WavenetConfig;
use crate::features::Item;
use crate::model::Layout;
use crate::model::autograd::{add_bias, project, relu, tap_matrix};
use crate::model::autoregressive::reference::{Graph, Layers, RowValues};

impl Layers for WavenetConfig {
    fn forward(&self, graph: &mut Graph, input: Option<&Tensor>, _state: &mut Option<Tensor>) -> Result<Tensor> {
        let [mut x, skip, cond] = inputs(graph, self, input)?;
        let cond = graph.tape.cut(cond)?;
        let edges = graph.linear("cond.proj", &cond)?.reshape(((), graph.layout.layers.len(), 2 * self.residual))?;
        let mut gated = Vec::new();
        for (index, layer) in graph.layout.layers.clone().enumerate() {
            let earlier = delayed(graph, &x, self.dilation(layer))?;
            let cond = graph.upsample(&edges.get_on_dim(1, index)?)?;
            let z = gate(graph, layer, &earlier, &x, &cond)?;
            let z = graph.tape.cut(z)?;
            if layer + 1 < self.layers {
                let next = (&x + graph.linear(&format!("layers.{layer}.res"), &z)?)?;
                x = graph.tape.cut(next)?;
            }
            gated.push(z);
        }
        let skip = (skip + project(&Tensor::cat(&gated, 1)?, graph.weight("skip.weight"))?)?;
        if graph.layout.is_last {
            graph.head(&relu(&add_bias(&skip, graph.weight("skip.bias"))?)?)
        } else {
            Tensor::cat(&[x.flatten_all()?, skip.flatten_all()?, cond.flatten_all()?], 0)
        }
    }

    fn values_per_row(&self, layout: &Layout, classes: usize) -> RowValues {
        let layers = layout.layers.len() * self.residual;
        let head = usize::from(layout.is_last);
        RowValues {
            saved: 24 * layers + 4 * self.skip + classes + head * (10 * self.skip + 6 * classes),
            transient: 6 * layers + 24 * self.residual + 16 * self.skip + 10 * classes,
            boundary: self.residual + self.skip + self.cond,
        }
    }

    /// The last inputs, oldest first.
    fn memory(&self, layer: usize) -> (usize, usize) {
        (self.dilation(layer), self.residual)
    }

    fn step(&self, graph: &Graph, memory: &mut [VecDeque<Tensor>], cond: &Tensor) -> Result<Tensor> {
        let mut x = graph.embed()?;
        let mut gated = Vec::new();
        for (layer, (inputs, cond)) in memory.iter_mut().zip(cond.chunk(self.layers, 1)?).enumerate() {
            let z = gate(graph, layer, &inputs[0], &x, &cond)?;
            inputs.pop_front();
            inputs.push_back(x.clone());
            if layer + 1 < self.layers {
                x = (x + graph.linear(&format!("layers.{layer}.res"), &z)?)?;
            }
            gated.push(z);
        }
        graph.head(&relu(&graph.linear("skip", &Tensor::cat(&gated, 1)?)?)?)
    }
}

fn gate(graph: &Graph, layer: usize, earlier: &Tensor, x: &Tensor, cond: &Tensor) -> Result<Tensor> {
    let weight = tap_matrix(graph.weight(&format!("layers.{layer}.gate.weight")))?;
    let halves = (project(&Tensor::cat(&[earlier, x], 1)?, &weight)? + cond)?.chunk(2, 1)?;
    halves[0].tanh()? * sigmoid(&halves[1].contiguous()?)?
}

/// The residual stream, the skip sum so far and the conditioner's hidden layer.
fn inputs(graph: &Graph, shape: &WavenetConfig, input: Option<&Tensor>) -> Result<[Tensor; 3]> {
    let rows = graph.lengths().sum::<usize>();
    let edges = graph.items.iter().map(Item::edges).sum::<usize>();
    let Some(input) = input else {
        let no_skip = Tensor::zeros((rows, shape.skip), DType::F32, graph.device)?;
        return Ok([graph.embed()?, no_skip, graph.conditioner()?]);
    };
    let matrix = |start, height, width| input.narrow(0, start, height * width)?.reshape((height, width));
    Ok([
        matrix(0, rows, shape.residual)?,
        matrix(rows * shape.residual, rows, shape.skip)?,
        matrix(rows * (shape.residual + shape.skip), edges, shape.cond)?,
    ])
}

/// `x[t - delay]`, with zeros before the start of each item.
fn delayed(graph: &Graph, x: &Tensor, delay: usize) -> Result<Tensor> {
    let rows = x.dim(0)?;
    let inside = graph.lengths().flat_map(|length| (0..length).map(move |t| f32::from(t >= delay)));
    let inside = Tensor::from_iter(inside, graph.device)?.unsqueeze(1)?;
    x.pad_with_zeros(0, delay.min(rows), 0)?.narrow(0, 0, rows)?.broadcast_mul(&inside)
}
