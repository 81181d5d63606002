//! The LSTM, layer after layer. Only the recurrent matmul runs in the loop over time.

mod layer;
mod recurrence;
mod source;

use self::layer::{LayerTape, LstmLayer};
use self::source::{Source, SourceTape};
use crate::config::LstmConfig;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cpu::head::{CpuHead, HeadTape};
use crate::model::autoregressive::cpu::linear::Load;
use crate::model::autoregressive::cpu::{Backward, CpuLayers, Forward, Sweep};
use crate::model::{Layout, Spec};
use melwave_kernels::{Element, Matrix, View, ViewMut, elementwise, padded};

const GATES: usize = 4;

pub struct Lstm<E> {
    hidden: usize,
    source: Option<Source>,
    layers: Vec<LstmLayer<E>>,
    head: Option<CpuHead<E>>,
    /// Of a layer's outputs, and then of its inputs.
    grads: Matrix<E>,
    weight_sum: Matrix<f32>,
}

#[derive(Default)]
pub struct LstmTape<E> {
    source: SourceTape,
    /// The inputs of each layer, and of the head or the next group.
    streams: Vec<Matrix<E>>,
    layers: Vec<LayerTape<E>>,
    head: HeadTape<E>,
}

impl<E: Element> Lstm<E> {
    pub fn new(spec: &Spec, shape: &LstmConfig, layout: &Layout) -> Self {
        Self {
            hidden: shape.hidden,
            source: layout.is_first.then(|| Source::new(spec, layout)),
            layers: layout.layers.clone().map(|layer| LstmLayer::new(shape, layout, layer)).collect(),
            head: layout.is_last.then(|| CpuHead::new(layout)),
            grads: Matrix::default(),
            weight_sum: Matrix::default(),
        }
    }

    fn import(&self, sweep: &mut Sweep<E>, given: &[f32], out: ViewMut<E>) {
        let given = View::new(given, self.hidden);
        sweep.workers.run(sweep.tiles, out, |worker, tile, out| worker.import(tile.of(given), out));
    }

    fn export(&self, sweep: &mut Sweep<E>, values: View<E>, out: &mut [f32]) {
        let out = ViewMut::new(out, self.hidden);
        sweep.workers.run(sweep.tiles, out, |worker, tile, out| worker.export(tile.of(values), out));
    }
}

impl<E: Element> CpuLayers for Lstm<E> {
    type Element = E;
    type Tape = LstmTape<E>;

    fn weights(&mut self) -> Vec<&mut dyn Load> {
        let ends =
            self.source.iter_mut().flat_map(Source::weights).chain(self.head.iter_mut().flat_map(CpuHead::weights));
        self.layers.iter_mut().flat_map(LstmLayer::weights).chain(ends).collect()
    }

    fn bytes(&self, extent: Extent) -> usize {
        let width = padded(self.hidden);
        let matrix = |columns| Matrix::<E>::bytes(extent.rows, columns);
        let layers = self.layers.len() * (matrix(GATES * width) + 3 * matrix(width));
        let input = self.source.as_ref().map_or(matrix(width), |_| 0);
        extent.lanes * (input + layers + self.head.as_ref().map_or(0, |head| head.bytes(extent)))
            + extent.if_training(matrix(width) + Matrix::<f32>::bytes(GATES * width, width))
            + self.source.as_ref().map_or(0, |source| source.bytes(extent))
    }

    fn boundary_len(&self, rows: usize, _edges: usize) -> usize {
        rows * self.hidden
    }

    fn forward(&self, sweep: &mut Sweep<E>, tape: &mut LstmTape<E>, Forward { input, mut state, output }: Forward) {
        let rows = sweep.pass.features.rows();
        let width = padded(self.hidden);
        let count = self.layers.len();
        tape.streams.resize_with(count + 1, Matrix::default);
        tape.layers.resize_with(count, LayerTape::default);
        if let Some(source) = &self.source {
            source.forward(sweep, &mut tape.source, tape.layers[0].gates.reshape(rows, GATES * width));
        } else if let Some(given) = input {
            self.import(sweep, given, tape.streams[0].reshape(rows, width));
        }
        for (index, (layer, saved)) in self.layers.iter().zip(&mut tape.layers).enumerate() {
            let [inputs, outputs] = tape.streams.get_disjoint_mut([index, index + 1]).expect("neighbours");
            let states = state.as_deref_mut().unwrap_or_default().chunks_exact_mut(2 * self.hidden);
            layer.forward(sweep, saved, inputs.view(), states.skip(index).step_by(count), outputs.reshape(rows, width));
        }
        let last = tape.streams[count].view();
        match &self.head {
            Some(head) => head.forward(sweep, &mut tape.head, output, |worker, tile, mut inputs| {
                worker.multiplier.prefetch_after(tile.of(last));
                inputs.copy_from(tile.of(last));
            }),
            None => self.export(sweep, last, output),
        }
    }

    fn backward(
        &mut self,
        sweep: &mut Sweep<E>,
        tape: &mut LstmTape<E>,
        Backward { later, earlier, gradient }: Backward,
    ) {
        let mut scratch = std::mem::take(&mut self.grads);
        let isa = sweep.workers.isa;
        let mut grads = scratch.reshape(sweep.pass.features.rows(), padded(self.hidden));
        if let Some(head) = &self.head {
            head.backward(sweep, &tape.head, gradient, grads.reborrow(), |_, _, grads, out| {
                elementwise::convert(isa, grads.view(), out);
            });
        } else if let Some(given) = later {
            self.import(sweep, given, grads.reborrow());
        }
        for ((layer, saved), inputs) in self.layers.iter().zip(&mut tape.layers).zip(&tape.streams).rev() {
            layer.backward(sweep, saved, inputs.view(), grads.reborrow(), &mut self.weight_sum, gradient);
        }
        if let Some(source) = &mut self.source {
            source.backward(sweep, &mut tape.source, tape.layers[0].gates.view(), gradient);
        } else if let Some(earlier) = earlier {
            self.export(sweep, grads.view(), earlier);
        }
        self.grads = scratch;
    }
}
