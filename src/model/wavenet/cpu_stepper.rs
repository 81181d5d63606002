//! A WaveNet's step, with each layer's earlier inputs in a ring.

use crate::config::WavenetConfig;
use crate::kernels::generate::{Between, Dense, Gemv, Packer, conditioned_gate};
use crate::model::autoregressive::cpu_stepper::group::SteppedLayers;
use crate::model::autoregressive::cpu_stepper::tensors::{Gates, Tensors};
use melwave_kernels::{Matrix, View, elementwise, padded};

/// The earlier tap's inputs are known ahead, so it is computed for enough samples at once to make this many rows.
const ROWS_AHEAD: usize = 16;

pub struct Wavenet {
    /// `[classes, residual]`.
    embedding: Vec<f32>,
    residual: usize,
    layers: Vec<SteppedWavenetLayer>,
}

struct SteppedWavenetLayer {
    dilation: usize,
    earlier_tap: Dense,
    current_tap: Dense,
    residual: Option<Dense>,
    skip: Dense,
}

#[derive(Default)]
pub struct WavenetState {
    time: usize,
    layers: Vec<LayerState>,
    x: Matrix<f32>,
    gated: Matrix<f32>,
    skip: Matrix<f32>,
    active: Matrix<f32>,
}

#[derive(Default)]
struct LayerState {
    /// `[dilation × streams, residual]`.
    ring: Matrix<f32>,
    /// `[ahead × streams, 2 × residual]`.
    preacts: Matrix<f32>,
    /// A power of two, as the dilation is.
    ahead: usize,
}

impl Wavenet {
    /// Also returns the conditioner's projection.
    pub fn new(
        shape: &WavenetConfig,
        tensors: &Tensors,
        per_frame: &mut Packer,
        packer: &mut Packer,
    ) -> (Self, Vec<Dense>) {
        let width = shape.residual;
        let [skip, skip_bias] = tensors.linear("skip");
        let layer = |index: usize| {
            let gate = tensors.get(&format!("layers.{index}.gate.weight"));
            let halves = Gates { count: 2, width };
            let [earlier_tap, current_tap] =
                [0, 1].map(|tap| halves.pack(packer, width, |row, input| gate.at(row, 2 * input + tap), |_| 0.0));
            let residual =
                (index + 1 < shape.layers).then(|| tensors.pack_linear(&format!("layers.{index}.res"), packer));
            let bias = |row: usize| if index == 0 { skip_bias.values[row] } else { 0.0 };
            let skip = packer.push([shape.skip, width], |row, input| skip.at(row, index * width + input), bias);
            SteppedWavenetLayer { dilation: shape.dilation(index), earlier_tap, current_tap, residual, skip }
        };
        let layers = (0..shape.layers).map(layer).collect();
        let [weight, bias] = tensors.linear("cond.proj");
        let gates = Gates { count: 2 * shape.layers, width };
        let projection = gates.pack(per_frame, shape.cond, |row, input| weight.at(row, input), |row| bias.values[row]);
        (Self { embedding: tensors.get("embed.weight").values.to_vec(), residual: width, layers }, vec![projection])
    }
}

impl SteppedLayers for Wavenet {
    type State = WavenetState;

    fn start(&self, streams: usize) -> WavenetState {
        let mut state = WavenetState::default();
        let first = &self.layers[0];
        let width = padded(self.residual);
        for layer in &self.layers {
            let ahead = layer.dilation.min(1 << (ROWS_AHEAD / streams).max(1).ilog2());
            let mut own = LayerState { ahead, ..LayerState::default() };
            own.ring.zeroed(layer.dilation * streams, width);
            own.preacts.reshape(ahead * streams, 2 * width);
            state.layers.push(own);
        }
        state.x.reshape(streams, first.residual.map_or(width, |dense| dense.outputs));
        state.gated.reshape(streams, width);
        state.skip.reshape(streams, first.skip.outputs);
        state.active.reshape(streams, first.skip.outputs);
        state
    }

    fn step<'a>(&self, gemv: &mut Gemv, state: &'a mut WavenetState, previous: &[u32], cond: Between) -> View<'a, f32> {
        let WavenetState { time, layers, x, gated, skip, active } = state;
        let isa = gemv.isa();
        let streams = previous.len();
        let width = padded(self.residual);
        let embedding = View::new(&self.embedding, self.residual);
        for (stream, &class) in previous.iter().enumerate() {
            x.view_mut().rows(stream..stream + 1).copy_from(embedding.rows(class as usize..class as usize + 1));
        }
        for (index, (layer, LayerState { ring, preacts, ahead })) in self.layers.iter().zip(layers).enumerate() {
            let slot = (*time & (layer.dilation - 1)) * streams;
            let turn = (*time & (*ahead - 1)) * streams;
            if turn == 0 {
                gemv.apply(layer.earlier_tap, ring.view().rows(slot..slot + *ahead * streams), preacts.view_mut());
            }
            elementwise::convert(isa, x.view().columns(0..width), ring.view_mut().rows(slot..slot + streams));
            gemv.add(layer.current_tap, x.view(), preacts.view_mut().rows(turn..turn + streams));
            let edges = cond.edges.map(|edge| edge.columns(index * 2 * width..(index + 1) * 2 * width));
            let sums = preacts.view().rows(turn..turn + streams);
            conditioned_gate(isa, sums, Between { edges, ..cond }, gated.view_mut());
            if let Some(residual) = layer.residual {
                gemv.add(residual, gated.view(), x.view_mut());
            }
            match index {
                0 => gemv.apply(layer.skip, gated.view(), skip.view_mut()),
                _ => gemv.add(layer.skip, gated.view(), skip.view_mut()),
            }
        }
        *time += 1;
        elementwise::relu(isa, skip.view(), active.view_mut());
        active.view()
    }
}
