//! The last two layers of both models, and the loss.

use super::Sweep;
use super::linear::{Linear, Load};
use super::tile::Tile;
use super::workers::{Outputs, Worker};
use crate::kernels::softmax::cross_entropy;
use crate::model::Layout;
use crate::model::autoregressive::Extent;
use melwave_kernels::{Element, Matrix, View, ViewMut, elementwise};

pub struct CpuHead<E> {
    hidden: Linear<E>,
    out: Linear<E>,
}

#[derive(Default)]
pub struct HeadTape<E> {
    inputs: Matrix<E>,
    hidden: Matrix<E>,
    logit_grads: Matrix<E>,
}

impl<E: Element> CpuHead<E> {
    pub fn new(layout: &Layout) -> Self {
        Self { hidden: Linear::named(layout, "head.hidden", 1), out: Linear::named(layout, "head.out", 1) }
    }

    pub fn weights(&mut self) -> [&mut dyn Load; 2] {
        [&mut self.hidden, &mut self.out]
    }

    /// Gives each row's negative log-likelihood. `fill` writes a tile of the head's inputs.
    pub fn forward(
        &self,
        Sweep { workers, tiles, pass, .. }: &mut Sweep<E>,
        tape: &mut HeadTape<E>,
        nll: &mut [f32],
        fill: impl Fn(&mut Worker<E>, &Tile, ViewMut<E>) + Sync,
    ) {
        let rows = nll.len();
        let targets = pass.features.targets.host();
        let inputs = tape.inputs.reshape(rows, self.hidden.inputs());
        let hidden = tape.hidden.reshape(rows, self.out.inputs());
        let scale = pass.training.map(|training| training.loss_scale);
        let grads = scale.map(|_| tape.logit_grads.reshape(rows, self.out.outputs()));
        let outputs = ((inputs, hidden), (grads, ViewMut::new(nll, 1)));
        workers.run(tiles, outputs, |worker, tile, ((mut inputs, mut hidden), (grads, nll))| {
            fill(worker, tile, inputs.reborrow());
            let Worker { isa, multiplier, floats, .. } = worker;
            multiplier.prefetch(hidden.view());
            grads.iter().for_each(|grads| multiplier.prefetch(grads.view()));
            multiplier.prefetch_after(inputs.view());
            elementwise::relu(*isa, self.hidden.apply(multiplier, inputs.view(), floats).view(), hidden.reborrow());
            let logits = self.out.apply(multiplier, hidden.view(), floats);
            cross_entropy(*isa, logits, &targets[tile.rows()], nll, scale.zip(grads));
        });
    }

    /// `pass_on` is given a tile, the inputs in it, their gradients, and its part of `outputs`.
    pub fn backward<O: Outputs>(
        &self,
        Sweep { workers, tiles, .. }: &mut Sweep<E>,
        tape: &HeadTape<E>,
        gradient: &mut [f32],
        outputs: O,
        pass_on: impl Fn(&Tile, View<E>, ViewMut<f32>, O) + Sync,
    ) {
        let shapes = [self.hidden.sum_shape(), self.out.sum_shape()];
        let [hidden_sum, out_sum] =
            workers.sum(shapes, tiles, outputs, |worker, tile, outputs, [hidden_sum, out_sum]| {
                let Worker { isa, multiplier, floats, operands, .. } = worker;
                let [inputs, hidden, grads] =
                    [&tape.inputs, &tape.hidden, &tape.logit_grads].map(|all| tile.of(all.view()));
                multiplier.prefetch(hidden);
                multiplier.prefetch(inputs);
                let mut hidden_grads = operands.reshape(tile.height(), hidden.width());
                let active_grads = self.out.input_grads(multiplier, grads, floats);
                elementwise::relu_backward(*isa, active_grads.view(), hidden, hidden_grads.reborrow());
                self.out.add_weight_grad(multiplier, grads, hidden, out_sum);
                self.hidden.add_weight_grad(multiplier, hidden_grads.view(), inputs, hidden_sum);
                multiplier.prefetch_after(grads);
                pass_on(tile, inputs, self.hidden.input_grads(multiplier, hidden_grads.view(), floats), outputs);
            });
        self.hidden.add_gradient(hidden_sum, gradient);
        self.out.add_gradient(out_sum, gradient);
    }

    /// Of a [`HeadTape`].
    pub fn bytes(&self, extent: Extent) -> usize {
        let widths = [self.hidden.inputs(), self.out.inputs(), extent.if_training(self.out.outputs())];
        widths.into_iter().filter(|&width| width > 0).map(|width| Matrix::<E>::bytes(extent.rows, width)).sum()
    }
}
