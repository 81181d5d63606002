//! An LSTM's step.

use anyhow::Result;

use crate::config::LstmConfig;
use crate::kernels::generate::{Between, Dense, Format, Gemv, Packer, blend};
use crate::model::autoregressive::cpu_stepper::group::SteppedLayers;
use crate::model::autoregressive::cpu_stepper::tensors::{Gates, Tensors};
use melwave_kernels::{Isa, Matrix, View, ViewMut, elementwise, padded};

/// The first layer's input is a class's embedding plus a blend of two edges, so its matmul is taken of those instead:
/// once for each class, and once a frame.
pub struct Lstm {
    /// `[classes, 4 × width]`.
    table: Vec<f32>,
    width: usize,
    layers: Vec<SteppedLstmLayer>,
}

struct SteppedLstmLayer {
    input: Option<Dense>,
    recurrent: Dense,
}

#[derive(Default)]
pub struct LstmState {
    /// Each layer's output and memory.
    layers: Vec<[Matrix<f32>; 2]>,
    preacts: Matrix<f32>,
    gates: Matrix<f32>,
}

impl Lstm {
    /// Also returns the conditioner's projections.
    pub fn new(
        shape: &LstmConfig,
        tensors: &Tensors,
        isa: Isa,
        per_frame: &mut Packer,
        packer: &mut Packer,
    ) -> Result<(Self, Vec<Dense>)> {
        let pack = |packer: &mut Packer, from: &str, layer: usize, has_bias: bool| {
            let [weight, bias] = ["weight", "bias"].map(|part| tensors.get(&format!("lstm.{part}_{from}_l{layer}")));
            let bias = |row: usize| if has_bias { bias.values[row] } else { 0.0 };
            Gates { count: 4, width: shape.hidden }.pack(packer, weight.columns, |row, at| weight.at(row, at), bias)
        };
        let layer = |index: usize| SteppedLstmLayer {
            input: (index > 0).then(|| pack(packer, "ih", index, true)),
            recurrent: pack(packer, "hh", index, true),
        };
        let layers = (0..shape.layers).map(layer).collect();
        let projections = vec![tensors.pack_linear("cond.proj", per_frame), pack(per_frame, "ih", 0, true)];

        let mut once = Packer::new(isa, Format::F32);
        let embedding = tensors.get("embed.weight");
        let input = pack(&mut once, "ih", 0, false);
        let mut rows = Matrix::default();
        rows.reshape(embedding.rows, input.inputs).copy_from(View::new(embedding.values, embedding.columns));
        let mut table = vec![0.0; embedding.rows * input.outputs];
        Gemv::new(once)?.apply(input, rows.view(), ViewMut::new(&mut table, input.outputs));
        Ok((Self { table, width: padded(shape.hidden), layers }, projections))
    }
}

impl SteppedLayers for Lstm {
    type State = LstmState;

    fn start(&self, streams: usize) -> LstmState {
        let mut state = LstmState::default();
        state.layers.resize_with(self.layers.len(), Default::default);
        for matrix in state.layers.as_flattened_mut() {
            matrix.zeroed(streams, self.width);
        }
        state.preacts.reshape(streams, 4 * self.width);
        state.gates.reshape(streams, 4 * self.width);
        state
    }

    fn step<'a>(&self, gemv: &mut Gemv, state: &'a mut LstmState, previous: &[u32], cond: Between) -> View<'a, f32> {
        let LstmState { layers, preacts, gates } = state;
        let isa = gemv.isa();
        blend(isa, cond, gates.view_mut());
        let table = View::new(&self.table, 4 * self.width);
        elementwise::gather(isa, table, previous, Some(gates.view()), preacts.view_mut());
        for (index, layer) in self.layers.iter().enumerate() {
            if let Some(input) = layer.input {
                gemv.apply(input, layers[index - 1][0].view(), preacts.view_mut());
            }
            let [output, memory] = &mut layers[index];
            gemv.add(layer.recurrent, output.view(), preacts.view_mut());
            elementwise::cell(isa, preacts.view(), memory.view_mut(), output.view_mut());
        }
        layers[self.layers.len() - 1][0].view()
    }
}
