//! The LSTM's layers in plain tensor operations.

use std::cmp::Reverse;
use std::collections::VecDeque;

use candle_core::{DType, Result, Tensor};
use candle_nn::ops::sigmoid;

use crate::config::LstmConfig;
use crate::model::Layout;
use crate::model::autograd::{add_bias, project};
use crate::model::autoregressive::reference::{Graph, Layers, RowValues};
use melwave_kernels::random::hash32;

impl Layers for LstmConfig {
    fn forward(&self, graph: &mut Graph, input: Option<&Tensor>, state: &mut Option<Tensor>) -> Result<Tensor> {
        let mut x = match input {
            Some(input) => input.reshape(((), self.hidden))?,
            None => (graph.embed()? + graph.upsample(&graph.linear("cond.proj", &graph.conditioner()?)?)?)?,
        };
        let state_shape = (graph.items.len(), graph.layout.layers.len(), 2 * self.hidden);
        let first = state
            .take()
            .map_or_else(|| Tensor::zeros(state_shape, DType::F32, graph.device), |s| s.reshape(state_shape))?;
        let packing = Packing::new(&graph.lengths().collect::<Vec<_>>());
        let mut last_states = Vec::new();
        for (index, layer) in graph.layout.layers.clone().enumerate() {
            let (output, last) = recur(graph, layer, &packing, &x, &first.get_on_dim(1, index)?)?;
            x = dropout(graph, self, layer, output)?;
            last_states.push(last);
        }
        *state = Some(Tensor::stack(&last_states, 1)?);
        if graph.layout.is_last { graph.head(&x) } else { Ok(x) }
    }

    fn values_per_row(&self, layout: &Layout, classes: usize) -> RowValues {
        let layers = layout.layers.len() * self.hidden;
        let head = usize::from(layout.is_last);
        RowValues {
            saved: 44 * layers + 6 * self.embed + classes + head * (6 * self.head + 6 * classes),
            transient: 48 * self.hidden + 6 * self.embed + 10 * (self.head + classes),
            boundary: self.hidden,
        }
    }

    fn memory(&self, _layer: usize) -> (usize, usize) {
        (1, 2 * self.hidden)
    }

    fn step(&self, graph: &Graph, memory: &mut [VecDeque<Tensor>], cond: &Tensor) -> Result<Tensor> {
        let mut x = (graph.embed()? + cond)?;
        for (layer, state) in memory.iter_mut().enumerate() {
            state[0] = cell(graph, layer, &drive(graph, layer, &x)?, &state[0])?;
            x = state[0].chunk(2, 1)?[0].contiguous()?;
        }
        graph.head(&x)
    }
}

/// Rows by time and then by item, longest first, so that each step holds just the items that have not ended.
struct Packing {
    longest_first: Vec<usize>,
    /// How many items each step has.
    active: Vec<usize>,
    /// The batch's row at each packed place.
    rows: Vec<usize>,
    /// The packed place of each row of the batch.
    places: Vec<usize>,
    /// The packed place of each item's last row.
    ends: Vec<usize>,
}

impl Packing {
    fn new(lengths: &[usize]) -> Self {
        let starts: Vec<usize> = (0..lengths.len()).map(|item| lengths[..item].iter().sum()).collect();
        let mut longest_first: Vec<usize> = (0..lengths.len()).collect();
        longest_first.sort_by_key(|&item| Reverse(lengths[item]));
        let mut active = Vec::new();
        let mut rows = Vec::new();
        for t in 0..lengths[longest_first[0]] {
            let count = longest_first.partition_point(|&item| lengths[item] > t);
            rows.extend(longest_first[..count].iter().map(|&item| starts[item] + t));
            active.push(count);
        }
        let mut places = vec![0; rows.len()];
        rows.iter().enumerate().for_each(|(place, &row)| places[row] = place);
        let ends = starts.iter().zip(lengths).map(|(start, length)| places[start + length - 1]).collect();
        Self { longest_first, active, rows, places, ends }
    }
}

/// One layer's output `[rows, hidden]` and last states `[items, h then c]`.
fn recur(graph: &mut Graph, layer: usize, packing: &Packing, x: &Tensor, first: &Tensor) -> Result<(Tensor, Tensor)> {
    let drives = drive(graph, layer, &graph.select_rows(x, packing.rows.iter().copied())?)?;
    let mut state = graph.select_rows(first, packing.longest_first.iter().copied())?;
    let mut states = Vec::new();
    for drive in graph.tape.split(drives, &packing.active)? {
        let next = cell(graph, layer, &drive, &state.narrow(0, 0, drive.dim(0)?)?)?;
        state = graph.tape.cut(next)?;
        states.push(state.clone());
    }
    let states = Tensor::cat(&states, 0)?;
    let output = graph.select_rows(&states.chunk(2, 1)?[0], packing.places.iter().copied())?;
    Ok((output, graph.select_rows(&states.detach(), packing.ends.iter().copied())?))
}

/// What the gates get from the layer's input and from both biases.
fn drive(graph: &Graph, layer: usize, x: &Tensor) -> Result<Tensor> {
    let weight = |name: &str| graph.weight(&format!("lstm.{name}_l{layer}"));
    add_bias(&project(x, weight("weight_ih"))?, &(weight("bias_ih") + weight("bias_hh"))?)
}

/// The next `[items, h then c]`. The gates are in PyTorch's order: input, forget, candidate, output.
fn cell(graph: &Graph, layer: usize, drive: &Tensor, state: &Tensor) -> Result<Tensor> {
    let before = state.chunk(2, 1)?;
    let gates = (drive + project(&before[0].contiguous()?, graph.weight(&format!("lstm.weight_hh_l{layer}")))?)?;
    let open = sigmoid(&gates)?.chunk(4, 1)?;
    let candidate = gates.chunk(4, 1)?[2].tanh()?;
    let memory = ((&open[1] * &before[1])? + (&open[0] * candidate)?)?;
    Tensor::cat(&[&(&open[3] * memory.tanh()?)?, &memory], 1)
}

fn dropout(graph: &Graph, shape: &LstmConfig, layer: usize, x: Tensor) -> Result<Tensor> {
    let Some(training) = graph.training.filter(|_| shape.dropout > 0.0) else { return Ok(x) };
    let threshold = (shape.dropout * 2f64.powi(32)) as u32;
    let scale = (1.0 - shape.dropout).recip() as f32;
    let mask = graph.items.iter().zip(graph.lengths()).flat_map(|(item, length)| {
        let key = training.dropout_key(item.slot, layer);
        (0..length * shape.hidden).map(move |unit| if hash32(key, unit as u32) < threshold { 0.0 } else { scale })
    });
    Tensor::from_iter(mask, graph.device)?.reshape(x.shape())? * x
}
