//! One layer: its matmuls over all rows, and its items dealt out to the threads for the loop over time.

use std::cmp::Reverse;

use super::GATES;
use super::recurrence::{self, Sequence};
use crate::config::LstmConfig;
use crate::model::Layout;
use crate::model::autoregressive::cpu::Sweep;
use crate::model::autoregressive::cpu::linear::{Linear, Load};
use crate::model::autoregressive::cpu::weight_view::WeightView;
use crate::model::autoregressive::cpu::workers::Worker;
use melwave_kernels::elementwise::{self, Dropout};
use melwave_kernels::{Element, Matrix, View, ViewMut};

/// More items than this in one loop would push the weights out of the cache.
const LARGEST_GROUP: usize = 24;

pub struct LstmLayer<E> {
    shape: LstmConfig,
    number: usize,
    /// The model's first layer leaves this matmul to the [`Source`](super::source::Source).
    input: Option<Linear<E>>,
    /// With both biases.
    recurrent: Linear<E>,
}

#[derive(Default)]
pub struct LayerTape<E> {
    /// In turn: what the gates get from the input, their activations, and the gradients of their pre-activations.
    pub gates: Matrix<E>,
    /// The state before each row.
    hidden: Matrix<E>,
    memory: Matrix<E>,
}

impl<E: Element> LstmLayer<E> {
    pub fn new(shape: &LstmConfig, layout: &Layout, number: usize) -> Self {
        let name = |tensor: &str| format!("lstm.{tensor}_l{number}");
        let linear = |tensor: &str| Linear::new(WeightView::matrix(layout.get(&name(tensor))).with_row_groups(GATES));
        let recurrent = linear("weight_hh").with_bias(layout, &name("bias_ih")).with_bias(layout, &name("bias_hh"));
        Self { shape: *shape, number, input: (number > 0).then(|| linear("weight_ih")), recurrent }
    }

    pub fn weights(&mut self) -> impl Iterator<Item = &mut dyn Load> {
        self.input.iter_mut().chain([&mut self.recurrent]).map(|linear| linear as _)
    }

    /// `states` has each item's carried state, or nothing.
    pub fn forward<'a>(
        &self,
        sweep: &mut Sweep<E>,
        tape: &'a mut LayerTape<E>,
        inputs: View<E>,
        states: impl Iterator<Item = &'a mut [f32]>,
        outputs: ViewMut<'a, E>,
    ) {
        let rows = outputs.view().height();
        if let Some(input) = &self.input {
            sweep.workers.run(sweep.tiles, tape.gates.reshape(rows, input.outputs()), |worker, tile, gates| {
                let Worker { isa, multiplier, floats, .. } = worker;
                multiplier.prefetch_after(tile.of(inputs));
                elementwise::convert(*isa, input.apply(multiplier, tile.of(inputs), floats).view(), gates);
            });
        }
        tape.hidden.reshape(rows, self.recurrent.inputs());
        tape.memory.reshape(rows, self.recurrent.inputs());
        let groups = self.groups(sweep, tape, outputs, states);
        sweep
            .workers
            .threads
            .each(groups, |worker, mut group| recurrence::forward(worker, &self.recurrent, &mut group));
    }

    /// Takes the `grads` of the outputs to the gates, and on to the inputs, whose gradients replace them.
    /// `sum` is scratch for the weights' gradient.
    pub fn backward(
        &self,
        sweep: &mut Sweep<E>,
        tape: &mut LayerTape<E>,
        inputs: View<E>,
        mut grads: ViewMut<E>,
        sum: &mut Matrix<f32>,
        gradient: &mut [f32],
    ) {
        let groups = self.groups(sweep, tape, grads.reborrow(), std::iter::empty());
        sweep
            .workers
            .threads
            .each(groups, |worker, mut group| recurrence::backward(worker, &self.recurrent, &mut group));
        if let Some(input) = &self.input {
            let gates = tape.gates.view();
            sweep.workers.run(sweep.tiles, grads, |Worker { isa, multiplier, floats, .. }, tile, grads| {
                multiplier.prefetch_after(tile.of(gates));
                elementwise::convert(*isa, input.input_grads(multiplier, tile.of(gates), floats).view(), grads);
            });
        }
        self.recurrent.add_weight_grad_in_strips(sweep, tape.gates.view(), tape.hidden.view(), sum, gradient);
        if let Some(input) = &self.input {
            input.add_weight_grad_in_strips(sweep, tape.gates.view(), inputs, sum, gradient);
        }
    }

    /// Deals the items, longest first, each to the group that has the fewest rows so far.
    fn groups<'a>(
        &self,
        Sweep { workers, pass, hop, .. }: &Sweep<E>,
        tape: &'a mut LayerTape<E>,
        mut stream: ViewMut<'a, E>,
        mut states: impl Iterator<Item = &'a mut [f32]>,
    ) -> Vec<Vec<Sequence<'a, E>>> {
        let items = &pass.features.items;
        let [mut gates, mut hidden, mut memory] =
            [&mut tape.gates, &mut tape.hidden, &mut tape.memory].map(Matrix::view_mut);
        let LstmConfig { dropout: probability, hidden: units, .. } = self.shape;
        let training = pass.training.filter(|_| probability > 0.0);
        let sequences = items.iter().map(|item| {
            let [gates, hidden, memory, stream] =
                [&mut gates, &mut hidden, &mut memory, &mut stream].map(|all| all.take_rows(item.frames * hop));
            let key = training.map(|training| training.dropout_key(item.slot, self.number));
            let dropout = key.map(|key| Dropout { key, probability, units });
            Sequence { gates, hidden, memory, stream, dropout, state: states.next() }
        });
        let mut sequences: Vec<_> = sequences.collect();
        sequences.sort_by_key(|sequence| Reverse(sequence.len()));
        let count = items.len().div_ceil(LARGEST_GROUP).next_multiple_of(workers.threads.count()).min(items.len());
        let mut groups: Vec<Vec<Sequence<E>>> = (0..count).map(|_| Vec::new()).collect();
        for sequence in sequences {
            let lightest = groups.iter_mut().min_by_key(|group| group.iter().map(Sequence::len).sum::<usize>());
            lightest.expect("a pass has an item").push(sequence);
        }
        groups
    }
}
