//! What the first layer's gates get from its input. That input is a class's vector plus a line between two frame
//! edges, so its matmul with the weights is taken once for each class and edge rather than once for each sample.

use super::GATES;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cpu::Sweep;
use crate::model::autoregressive::cpu::conditioner::{Conditioner, ConditionerTape};
use crate::model::autoregressive::cpu::linear::{Embedding, Linear, Load};
use crate::model::autoregressive::cpu::weight_view::WeightView;
use crate::model::autoregressive::cpu::workers::Worker;
use crate::model::{Layout, Spec};
use melwave_kernels::{Element, Matrix, View, ViewMut, elementwise};

pub struct Source {
    conditioner: Conditioner,
    embedding: Embedding,
    weights: Linear<f32>,
    vector_grads: Matrix<f32>,
}

/// Both have a row for each class, and then one for each edge.
#[derive(Default)]
pub struct SourceTape {
    conditioner: ConditionerTape,
    vectors: Matrix<f32>,
    /// The backward pass replaces them by their gradients.
    projected: Matrix<f32>,
}

impl Source {
    pub fn new(spec: &Spec, layout: &Layout) -> Self {
        Self {
            conditioner: Conditioner::new(spec, layout, 1),
            embedding: Embedding::new(layout),
            weights: Linear::new(WeightView::matrix(layout.get("lstm.weight_ih_l0")).with_row_groups(GATES)),
            vector_grads: Matrix::default(),
        }
    }

    pub fn weights(&mut self) -> impl Iterator<Item = &mut dyn Load> {
        self.conditioner.weights().chain([&mut self.embedding as &mut dyn Load, &mut self.weights])
    }

    fn classes(&self) -> usize {
        self.embedding.view.shape().0
    }

    pub fn forward<E: Element>(
        &self,
        Sweep { workers, tiles, pass, .. }: &mut Sweep<E>,
        tape: &mut SourceTape,
        gates: ViewMut<E>,
    ) {
        self.conditioner.forward(workers, pass.features, None, &mut tape.conditioner);
        let mut vectors = tape.vectors.reshape(self.classes() + pass.features.edges(), self.weights.inputs());
        vectors.take_rows(self.classes()).copy_from(self.embedding.table.view());
        vectors.copy_from(tape.conditioner.edges.view());
        self.weights.apply_to_all(workers, tape.vectors.view(), &mut tape.projected);
        let (classes, edges) = tape.projected.view().split_rows(self.classes());
        let previous = pass.features.previous.host();
        workers.run(tiles, gates, |worker, tile, mut gates| {
            for (rows, pair, phase) in tile.frames() {
                let previous = &previous[tile.rows()][rows.clone()];
                elementwise::gather_on_line(worker.isa, (classes, previous), edges.rows(pair), phase, gates.rows(rows));
            }
        });
    }

    /// From the `grads` of the first layer's gates.
    pub fn backward<E: Element>(
        &mut self,
        Sweep { workers, tiles, pass, .. }: &mut Sweep<E>,
        tape: &mut SourceTape,
        grads: View<E>,
        gradient: &mut [f32],
    ) {
        let previous = pass.features.previous.host();
        let count = self.classes();
        let strips = tape.projected.view_mut().strips(workers.strip_width(grads.width()));
        workers.threads.each(strips, |&mut Worker { isa, .. }, (columns, mut edges)| {
            edges.fill_zero();
            let mut classes = edges.take_rows(count);
            for tile in *tiles {
                let grads = tile.of(grads).columns(columns.clone());
                elementwise::scatter(isa, grads, &previous[tile.rows()], classes.reborrow());
                tile.upsample_backward(isa, grads, edges.rows(tile.edges()));
            }
        });
        let vectors = tape.vectors.view();
        let mut vector_grads = self.vector_grads.zeroed(vectors.height(), vectors.width());
        let inputs = (vectors, Some(vector_grads.reborrow()));
        self.weights.backward_from_all(workers, tape.projected.view(), inputs, gradient);
        let (classes, edges) = vector_grads.view().split_rows(count);
        self.embedding.view.add(classes, gradient);
        self.conditioner.backward(workers, &tape.conditioner, (edges, None), gradient);
    }

    /// Of every lane's [`SourceTape`], and the gradients.
    pub fn bytes(&self, extent: Extent) -> usize {
        let [vectors, projected] = [self.weights.inputs(), self.weights.outputs()]
            .map(|width| Matrix::<f32>::bytes(self.classes() + extent.edges, width));
        self.conditioner.bytes(extent) + extent.lanes * (vectors + projected) + vectors
    }
}
