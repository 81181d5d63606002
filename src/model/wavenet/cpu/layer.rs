//! One gated layer, forward and backward, over all tiles.

use crate::config::WavenetConfig;
use crate::model::Layout;
use crate::model::autoregressive::cpu::Sweep;
use crate::model::autoregressive::cpu::linear::{Linear, Load};
use crate::model::autoregressive::cpu::tile::Tile;
use crate::model::autoregressive::cpu::weight_view::WeightView;
use crate::model::autoregressive::cpu::workers::{Outputs, Worker};
use melwave_kernels::{Element, Matrix, Start, View, ViewMut, elementwise};

pub struct WavenetLayer<E> {
    dilation: isize,
    /// The gate's two taps.
    earlier: Linear<E>,
    current: Linear<E>,
    /// The model's last layer has none.
    residual: Option<Linear<E>>,
    /// This layer's columns of the skip weights. The model's last layer has the bias too.
    pub skip: Linear<E>,
}

/// A layer's saved activations, over all rows.
#[derive(Clone, Copy)]
pub struct Saved<'a, E> {
    pub inputs: View<'a, E>,
    pub gated: View<'a, E>,
    pub sigmoid: View<'a, E>,
}

/// The gradients that a layer reads and writes, over all rows.
pub struct Grads<'a, E> {
    pub skip: View<'a, E>,
    /// The layer above and the gradients of its pre-activations. They have not been added to `stream` yet, because a
    /// row needs those of later tiles, which other threads were still writing.
    pub above: Option<(&'a WavenetLayer<E>, View<'a, E>)>,
    pub stream: ViewMut<'a, f32>,
    pub preacts: ViewMut<'a, E>,
    pub edges: ViewMut<'a, f32>,
    pub edge_parts: &'a mut Matrix<f32>,
}

/// Each tile's part in the gradients of its frame edges, some of which it shares with its neighbours.
struct EdgeParts<'a>(ViewMut<'a, f32>);

impl EdgeParts<'_> {
    fn rows(tiles: &[Tile]) -> usize {
        tiles.iter().map(|tile| tile.edges().len()).sum()
    }
}

impl Outputs for EdgeParts<'_> {
    fn split_off(&mut self, tiles: &[Tile]) -> Self {
        Self(self.0.take_rows(Self::rows(tiles)))
    }
}

impl<E: Element> WavenetLayer<E> {
    pub fn new(shape: &WavenetConfig, layout: &Layout, layer: usize) -> Self {
        let width = shape.residual;
        let is_last = layer + 1 == shape.layers;
        let gate = WeightView::matrix(layout.get(&format!("layers.{layer}.gate.weight"))).with_row_groups(2);
        let first_skip = (layer - layout.layers.start) * width;
        let skip = Linear::new(WeightView::matrix(layout.get("skip.weight")).with_columns(first_skip, width, 1));
        Self {
            dilation: shape.dilation(layer) as isize,
            earlier: Linear::new(gate.with_columns(0, width, 2)),
            current: Linear::new(gate.with_columns(1, width, 2)),
            residual: (!is_last).then(|| Linear::named(layout, &format!("layers.{layer}.res"), 1)),
            skip: if is_last { skip.with_bias(layout, "skip.bias") } else { skip },
        }
    }

    pub fn weights(&mut self) -> impl Iterator<Item = &mut dyn Load> {
        let always = [&mut self.earlier, &mut self.current, &mut self.skip];
        always.into_iter().chain(&mut self.residual).map(|linear| linear as _)
    }

    /// `next` receives the inputs of the next layer, if there is one.
    pub fn forward(
        &self,
        Sweep { workers, tiles, .. }: &mut Sweep<E>,
        (inputs, edges): (View<E>, View<f32>),
        [gated, sigmoid, next]: [ViewMut<E>; 3],
    ) {
        workers.run(tiles, ((gated, sigmoid), next), |worker, tile, ((mut gated, sigmoid), next)| {
            let Worker { isa, multiplier, floats, operands, .. } = worker;
            let earlier = tile.shifted(inputs, -self.dilation, operands);
            let current = tile.of(inputs);
            [gated.view(), sigmoid.view(), next.view()].into_iter().for_each(|view| multiplier.prefetch(view));
            multiplier.prefetch_after(current);
            let mut preacts = floats.reshape(tile.height(), edges.width());
            tile.upsample(*isa, edges, preacts.reborrow());
            let taps = [(earlier, &self.earlier.forward), (current, &self.current.forward)];
            multiplier.multiply(&taps, Start::Output, preacts.reborrow());
            elementwise::gate(*isa, preacts.view(), gated.reborrow(), sigmoid);
            if let Some(residual) = &self.residual {
                elementwise::add(*isa, current, residual.apply(multiplier, gated.view(), floats).view(), next);
            }
        });
    }

    pub fn backward(
        &self,
        Sweep { workers, tiles, .. }: &mut Sweep<E>,
        saved: Saved<E>,
        grads: Grads<E>,
        gradient: &mut [f32],
    ) {
        let Grads { skip, above, stream, preacts, mut edges, edge_parts } = grads;
        let linears = [Some(&self.earlier), Some(&self.current), self.residual.as_ref(), Some(&self.skip)];
        let shapes = linears.map(|linear| linear.map_or((0, 0), Linear::sum_shape));
        let outputs = ((stream, preacts), EdgeParts(edge_parts.zeroed(EdgeParts::rows(tiles), edges.view().width())));
        let totals =
            workers.sum(shapes, tiles, outputs, |worker, tile, ((mut stream, mut preacts), edge_part), totals| {
                let [earlier_sum, current_sum, residual_sum, skip_sum] = totals;
                let [skip, inputs, gated, sigmoid] =
                    [skip, saved.inputs, saved.gated, saved.sigmoid].map(|all| tile.of(all));
                [skip, gated, sigmoid, preacts.view(), inputs]
                    .into_iter()
                    .for_each(|view| worker.multiplier.prefetch(view));
                worker.multiplier.prefetch_after(stream.view());
                if let Some((above, preacts)) = above {
                    worker.multiplier.prefetch_after(tile.of(preacts));
                    above.add_input_grads(worker, tile, preacts, stream.reborrow());
                }
                let Worker { isa, multiplier, floats, operands, .. } = worker;
                let mut gated_grads = self.skip.input_grads(multiplier, skip, floats);
                self.skip.add_weight_grad(multiplier, skip, gated, skip_sum);
                if let Some(residual) = &self.residual {
                    let stream = elementwise::as_operand(*isa, stream.view(), operands);
                    multiplier.multiply(&[(stream, &residual.backward)], Start::Output, gated_grads.reborrow());
                    residual.add_weight_grad(multiplier, stream, gated, residual_sum);
                }
                elementwise::gate_backward(*isa, gated_grads.view(), gated, sigmoid, preacts.reborrow());
                tile.upsample_backward(*isa, preacts.view(), edge_part.0);
                let earlier = tile.shifted(saved.inputs, -self.dilation, operands);
                multiplier.add_weight_grads(preacts.view(), [(inputs, current_sum), (earlier, earlier_sum)]);
            });
        for (linear, total) in linears.into_iter().zip(totals) {
            linear.inspect(|linear| linear.add_gradient(total, gradient));
        }
        let mut parts = edge_parts.view_mut();
        for tile in *tiles {
            elementwise::accumulate(workers.isa, parts.take_rows(tile.edges().len()).view(), edges.rows(tile.edges()));
        }
    }

    /// Backward of the gate's two taps: adds to a tile of the `stream`'s gradients, from those of the `preacts`.
    pub fn add_input_grads(&self, worker: &mut Worker<E>, tile: &Tile, preacts: View<E>, stream: ViewMut<f32>) {
        let later = tile.shifted(preacts, self.dilation, &mut worker.operands);
        let taps = [(tile.of(preacts), &self.current.backward), (later, &self.earlier.backward)];
        worker.multiplier.multiply(&taps, Start::Output, stream);
    }
}
