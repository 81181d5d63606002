//! The WaveNet, layer after layer, so that only one layer's weights and gradients have to stay in cache.

mod layer;

use self::layer::{Grads, Saved, WavenetLayer};
use crate::config::WavenetConfig;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cpu::conditioner::{Conditioner, ConditionerTape};
use crate::model::autoregressive::cpu::head::{CpuHead, HeadTape};
use crate::model::autoregressive::cpu::linear::{Embedding, Load};
use crate::model::autoregressive::cpu::tile::Tile;
use crate::model::autoregressive::cpu::workers::Worker;
use crate::model::autoregressive::cpu::{Backward, CpuLayers, Forward, Sweep};
use crate::model::{Features, Layout, Spec};
use melwave_kernels::{Element, Matrix, Start, View, ViewMut, elementwise, padded};

pub struct Wavenet<E> {
    shape: WavenetConfig,
    conditioner: Conditioner,
    embedding: Option<Embedding>,
    layers: Vec<WavenetLayer<E>>,
    head: Option<CpuHead<E>>,
    stream_grads: Matrix<f32>,
    skip_grads: Matrix<E>,
    /// Of the gate's pre-activations, in a layer and in the one above it.
    preact_grads: [Matrix<E>; 2],
    edge_grads: Matrix<f32>,
    edge_parts: Matrix<f32>,
}

#[derive(Default)]
pub struct WavenetTape<E> {
    conditioner: ConditionerTape,
    /// The inputs of each layer, and of the next group.
    streams: Vec<Matrix<E>>,
    gated: Vec<Matrix<E>>,
    sigmoids: Vec<Matrix<E>>,
    head: HeadTape<E>,
}

impl<E: Element> Wavenet<E> {
    pub fn new(spec: &Spec, shape: &WavenetConfig, layout: &Layout) -> Self {
        Self {
            shape: *shape,
            conditioner: Conditioner::new(spec, layout, 2 * layout.layers.len()),
            embedding: layout.is_first.then(|| Embedding::new(layout)),
            layers: layout.layers.clone().map(|layer| WavenetLayer::new(shape, layout, layer)).collect(),
            head: layout.is_last.then(|| CpuHead::new(layout)),
            stream_grads: Matrix::default(),
            skip_grads: Matrix::default(),
            preact_grads: Default::default(),
            edge_grads: Matrix::default(),
            edge_parts: Matrix::default(),
        }
    }

    /// Of the residual stream.
    fn width(&self) -> usize {
        padded(self.shape.residual)
    }

    /// Of what passes between groups: the residual stream, the skip sum and the conditioner's hidden layer.
    fn parts<'a>(&self, features: &Features, values: Option<&'a [f32]>) -> [Option<View<'a, f32>>; 3] {
        let Some(values) = values else { return [None; 3] };
        let shape = self.shape;
        let (stream, rest) = values.split_at(features.rows() * shape.residual);
        let (skip, hidden) = rest.split_at(features.rows() * shape.skip);
        [View::new(stream, shape.residual), View::new(skip, shape.skip), View::new(hidden, shape.cond)].map(Some)
    }

    fn parts_mut<'a>(&self, features: &Features, values: &'a mut [f32]) -> [ViewMut<'a, f32>; 3] {
        let shape = self.shape;
        let (stream, rest) = values.split_at_mut(features.rows() * shape.residual);
        let (skip, hidden) = rest.split_at_mut(features.rows() * shape.skip);
        [ViewMut::new(stream, shape.residual), ViewMut::new(skip, shape.skip), ViewMut::new(hidden, shape.cond)]
    }

    fn first_stream(&self, sweep: &mut Sweep<E>, given: Option<View<f32>>, stream: &mut Matrix<E>) {
        let previous = sweep.pass.features.previous.host();
        sweep.workers.run(sweep.tiles, stream.reshape(previous.len(), self.width()), |worker, tile, stream| {
            if let Some(embedding) = &self.embedding {
                elementwise::gather(worker.isa, embedding.table.view(), &previous[tile.rows()], None, stream);
            } else if let Some(given) = given {
                worker.import(tile.of(given), stream);
            }
        });
    }

    /// Returns which of the tape's streams holds the last layer's output.
    fn forward_layers(&self, sweep: &mut Sweep<E>, tape: &mut WavenetTape<E>) -> usize {
        let rows = sweep.pass.features.rows();
        let width = self.width();
        // With no backward pass to come, two matrices take turns.
        let slots = if sweep.pass.training.is_some() { tape.streams.len() } else { 2 };
        for (index, layer) in self.layers.iter().enumerate() {
            let [inputs, next] =
                tape.streams.get_disjoint_mut([index % slots, (index + 1) % slots]).expect("neighbours");
            let edges = tape.conditioner.edges.view().columns(2 * width * index..2 * width * (index + 1));
            let outputs = [&mut tape.gated[index], &mut tape.sigmoids[index % slots], next];
            layer.forward(sweep, (inputs.view(), edges), outputs.map(|matrix| matrix.reshape(rows, width)));
        }
        self.layers.len() % slots
    }

    /// Leaves a tile of the skip sum, with what earlier groups have `given`, in the worker's floats.
    fn sum_skips(&self, worker: &mut Worker<E>, tile: &Tile, gated: &[Matrix<E>], given: Option<View<f32>>) {
        let bias = &self.layers[self.layers.len() - 1].skip.bias;
        let mut sum = worker.floats.reshape(tile.height(), bias.len());
        let mut start = Start::Row(bias);
        if let Some(given) = given {
            sum.copy_from(tile.of(given));
            elementwise::accumulate(worker.isa, View::repeat(bias, tile.height()), sum.reborrow());
            start = Start::Output;
        }
        let terms: Vec<_> =
            gated.iter().zip(&self.layers).map(|(gated, layer)| (tile.of(gated.view()), &layer.skip.forward)).collect();
        worker.multiplier.multiply_streamed(&terms, start, sum);
    }

    /// Sets the gradients of the stream and of the skip sum: from the head, or else as a later group has `given` them.
    fn begin_backward(
        &mut self,
        sweep: &mut Sweep<E>,
        tape: &WavenetTape<E>,
        given: Option<[View<f32>; 2]>,
        gradient: &mut [f32],
    ) {
        let rows = sweep.pass.features.rows();
        let width = self.width();
        let isa = sweep.workers.isa;
        let grads = (self.stream_grads.reshape(rows, width), self.skip_grads.reshape(rows, padded(self.shape.skip)));
        if let Some(head) = &self.head {
            head.backward(sweep, &tape.head, gradient, grads, |_, active, grads, (mut stream, skip)| {
                stream.fill_zero();
                elementwise::relu_backward(isa, grads.view(), active, skip);
            });
        } else if let Some([given_stream, given_skip]) = given {
            sweep.workers.run(sweep.tiles, grads, |worker, tile, (mut stream, skip)| {
                stream.copy_from(tile.of(given_stream));
                worker.import(tile.of(given_skip), skip);
            });
        }
    }

    /// Leaves the first layer's gradients in the first of `preact_grads`.
    fn backward_layers(&mut self, sweep: &mut Sweep<E>, tape: &WavenetTape<E>, gradient: &mut [f32]) {
        let features = sweep.pass.features;
        let width = self.width();
        let mut edges = self.edge_grads.zeroed(features.edges(), 2 * width * self.layers.len());
        for (index, layer) in self.layers.iter().enumerate().rev() {
            self.preact_grads.swap(0, 1);
            let [preacts, preacts_above] = &mut self.preact_grads;
            let [inputs, gated, sigmoid] = [&tape.streams, &tape.gated, &tape.sigmoids].map(|all| all[index].view());
            let grads = Grads {
                skip: self.skip_grads.view(),
                above: self.layers.get(index + 1).map(|above| (above, preacts_above.view())),
                stream: self.stream_grads.view_mut(),
                preacts: preacts.reshape(features.rows(), 2 * width),
                edges: edges.columns(2 * width * index..2 * width * (index + 1)),
                edge_parts: &mut self.edge_parts,
            };
            layer.backward(sweep, Saved { inputs, gated, sigmoid }, grads, gradient);
        }
    }

    /// Takes the gradients through the first layer, and on to the embedding or to an `earlier` group's stream and skips.
    fn end_backward(
        &mut self,
        sweep: &mut Sweep<E>,
        earlier: Option<(ViewMut<f32>, ViewMut<f32>)>,
        gradient: &mut [f32],
    ) {
        let shape = self.embedding.as_ref().map_or((0, 0), |embedding| embedding.view.shape());
        let previous = sweep.pass.features.previous.host();
        let outputs = (self.stream_grads.view_mut(), earlier);
        let [sum] = sweep.workers.sum([shape], sweep.tiles, outputs, |worker, tile, (mut stream, earlier), [sum]| {
            worker.multiplier.prefetch_after(stream.view());
            worker.multiplier.prefetch_after(tile.of(self.preact_grads[0].view()));
            self.layers[0].add_input_grads(worker, tile, self.preact_grads[0].view(), stream.reborrow());
            if let Some((mut earlier_stream, earlier_skip)) = earlier {
                earlier_stream.copy_from(stream.view());
                worker.export(tile.of(self.skip_grads.view()), earlier_skip);
            } else {
                elementwise::scatter(worker.isa, stream.view(), &previous[tile.rows()], sum);
            }
        });
        self.embedding.iter().for_each(|embedding| embedding.view.add(sum, gradient));
    }
}

impl<E: Element> CpuLayers for Wavenet<E> {
    type Element = E;
    type Tape = WavenetTape<E>;

    fn weights(&mut self) -> Vec<&mut dyn Load> {
        let ends =
            self.embedding.iter_mut().map(|table| table as _).chain(self.head.iter_mut().flat_map(CpuHead::weights));
        self.conditioner.weights().chain(ends).chain(self.layers.iter_mut().flat_map(WavenetLayer::weights)).collect()
    }

    fn bytes(&self, extent @ Extent { rows, edges, .. }: Extent) -> usize {
        let skip = self.shape.skip;
        let layers = self.layers.len();
        let width = self.width();
        let matrix = |columns| Matrix::<E>::bytes(rows, columns);
        let saved = if extent.training { 3 * layers + 1 } else { layers + 4 };
        let tape = saved * matrix(width) + self.head.as_ref().map_or(0, |head| head.bytes(extent));
        let edge_parts = Matrix::<f32>::bytes(2 * edges + rows / 64, 2 * width);
        let grads = Matrix::<f32>::bytes(rows, width) + matrix(padded(skip)) + 2 * matrix(2 * width) + edge_parts;
        extent.lanes * tape + extent.if_training(grads) + self.conditioner.bytes(extent)
    }

    fn boundary_len(&self, rows: usize, edges: usize) -> usize {
        let WavenetConfig { residual, skip, cond, .. } = self.shape;
        rows * (residual + skip) + edges * cond
    }

    fn forward(&self, sweep: &mut Sweep<E>, tape: &mut WavenetTape<E>, Forward { input, output, .. }: Forward) {
        let features = sweep.pass.features;
        let [given_stream, given_skip, given_hidden] = self.parts(features, input);
        for matrices in [&mut tape.streams, &mut tape.gated, &mut tape.sigmoids] {
            matrices.resize_with(self.layers.len() + 1, Matrix::default);
        }
        self.conditioner.forward(&mut sweep.workers, features, given_hidden, &mut tape.conditioner);
        self.first_stream(sweep, given_stream, &mut tape.streams[0]);
        let last = self.forward_layers(sweep, tape);
        if let Some(head) = &self.head {
            return head.forward(sweep, &mut tape.head, output, |worker, tile, active| {
                self.sum_skips(worker, tile, &tape.gated, given_skip);
                elementwise::relu(worker.isa, worker.floats.view(), active);
            });
        }
        let [stream, skip, mut hidden] = self.parts_mut(features, output);
        hidden.copy_from(tape.conditioner.hidden.view());
        sweep.workers.run(sweep.tiles, (stream, skip), |worker, tile, (stream, mut skip)| {
            worker.export(tile.of(tape.streams[last].view()), stream);
            self.sum_skips(worker, tile, &tape.gated, given_skip);
            skip.copy_from(worker.floats.view());
        });
    }

    fn backward(
        &mut self,
        sweep: &mut Sweep<E>,
        tape: &mut WavenetTape<E>,
        Backward { later, earlier, gradient }: Backward,
    ) {
        let features = sweep.pass.features;
        let [given_stream, given_skip, given_hidden] = self.parts(features, later);
        let earlier = earlier.map(|grads| self.parts_mut(features, grads));
        let (earlier_rows, earlier_hidden) = earlier.map(|[stream, skip, hidden]| ((stream, skip), hidden)).unzip();
        self.begin_backward(sweep, tape, given_stream.zip(given_skip).map(Into::into), gradient);
        self.backward_layers(sweep, tape, gradient);
        self.end_backward(sweep, earlier_rows, gradient);
        let grads = (self.edge_grads.view(), given_hidden);
        let hidden_grads = self.conditioner.backward(&mut sweep.workers, &tape.conditioner, grads, gradient);
        if let Some(mut earlier) = earlier_hidden {
            earlier.copy_from(hidden_grads);
        }
    }
}
