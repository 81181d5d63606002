//! The loop over time, for a group of items on one thread. The longest item comes first, so those that have not
//! ended are the first rows of each matmul. No item's result depends on the others.

use crate::model::autoregressive::cpu::linear::Linear;
use crate::model::autoregressive::cpu::workers::Worker;
use melwave_kernels::elementwise::{self, Dropout};
use melwave_kernels::{Element, Matrix, View, ViewMut};

/// One item's rows of a layer's tape.
pub struct Sequence<'a, E> {
    pub gates: ViewMut<'a, E>,
    pub hidden: ViewMut<'a, E>,
    pub memory: ViewMut<'a, E>,
    /// The layer's outputs, or in the backward pass their gradients.
    pub stream: ViewMut<'a, E>,
    pub dropout: Option<Dropout>,
    /// `[h then c, units]`.
    pub state: Option<&'a mut [f32]>,
}

impl<E: Element> Sequence<'_, E> {
    pub fn len(&self) -> usize {
        self.gates.view().height()
    }
}

fn running<E: Element>(sequences: &[Sequence<E>], time: usize) -> usize {
    sequences.partition_point(|sequence| sequence.len() > time)
}

pub fn forward<E: Element>(worker: &mut Worker<E>, recurrent: &Linear<E>, sequences: &mut [Sequence<E>]) {
    let isa = worker.isa;
    let Worker { multiplier, floats, operands, .. } = worker;
    let mut states = Matrix::default();
    let [mut hidden, mut memory] = states.zeroed(sequences.len(), 2 * recurrent.inputs()).groups();
    for (item, sequence) in sequences.iter().enumerate() {
        if let Some(state) = &sequence.state {
            let state = View::new(state, state.len() / 2);
            hidden.only_row(item).copy_from(state.only_row(0));
            memory.only_row(item).copy_from(state.only_row(1));
        }
    }
    for time in 0..sequences[0].len() {
        let count = running(sequences, time);
        multiplier.forget_prefetches();
        for Sequence { gates, hidden, memory, stream, .. } in &sequences[..count] {
            [gates, hidden, memory, stream].into_iter().for_each(|all| multiplier.prefetch(all.view().only_row(time)));
        }
        let before = elementwise::as_operand(isa, hidden.view().rows(0..count), operands);
        let preacts = recurrent.apply(multiplier, before, floats).into_view();
        for (item, sequence) in sequences[..count].iter_mut().enumerate() {
            let state = [hidden.only_row(item), memory.only_row(item)];
            let saved = [sequence.hidden.only_row(time), sequence.memory.only_row(time)];
            let gates = sequence.gates.only_row(time);
            let out = sequence.stream.only_row(time);
            elementwise::recorded_cell(isa, preacts.only_row(item), gates, state, saved, out);
            if let Some(dropout) = sequence.dropout {
                dropout.apply(isa, time, sequence.stream.row(time));
            }
        }
    }
    for (item, sequence) in sequences.iter_mut().enumerate() {
        if let Some(state) = &mut sequence.state {
            let units = state.len() / 2;
            state[..units].copy_from_slice(&hidden.row(item)[..units]);
            state[units..].copy_from_slice(&memory.row(item)[..units]);
        }
    }
}

/// Replaces each sequence's gates by the gradients of their pre-activations.
pub fn backward<E: Element>(worker: &mut Worker<E>, recurrent: &Linear<E>, sequences: &mut [Sequence<E>]) {
    let isa = worker.isa;
    let Worker { multiplier, floats, operands, .. } = worker;
    let mut cell_grads = Matrix::default();
    let mut cell_grads = cell_grads.zeroed(sequences.len(), recurrent.inputs());
    let mut later_gates = operands.zeroed(sequences.len(), recurrent.outputs());
    for time in (0..sequences[0].len()).rev() {
        let count = running(sequences, time);
        multiplier.forget_prefetches();
        for Sequence { gates, memory, stream, .. } in &sequences[..count] {
            [gates, memory, stream].into_iter().for_each(|all| multiplier.prefetch(all.view().only_row(time)));
        }
        let from_later = recurrent.input_grads(multiplier, later_gates.view().rows(0..count), floats).into_view();
        for (item, sequence) in sequences[..count].iter_mut().enumerate() {
            if let Some(dropout) = sequence.dropout {
                dropout.apply(isa, time, sequence.stream.row(time));
            }
            let grads = (sequence.stream.view().only_row(time), from_later.only_row(item));
            let before = sequence.memory.view().only_row(time);
            let gates = sequence.gates.only_row(time);
            elementwise::cell_backward(isa, grads, before, cell_grads.only_row(item), gates);
            later_gates.row(item).copy_from_slice(sequence.gates.row(time));
        }
    }
}
