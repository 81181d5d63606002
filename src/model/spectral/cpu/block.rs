//! One block. A unit goes through its norm, filter, both matmuls and the gate while it is in cache. Only the block's
//! input is saved: the backward pass computes the pre-activations again, which takes as long as fetching them would.

use super::gradient::{Gradient, Tensor};
use super::layer::Layer;
use super::tiling::{Scratch, Tables, Threads, Tiling};
use super::{filter, tokens};
use crate::model::spectral::plan::BlockWeights;
use melwave_kernels::Floats;
use melwave_kernels::channel_major::{Operands, TOKENS};

pub struct Block {
    filter: Vec<f32>,
    filter_tensor: Tensor,
    up: Layer,
    down: Layer,
}

impl Block {
    pub fn new(&Tables { operands, width, .. }: &Tables, at: &BlockWeights) -> Self {
        let (columns, stride) = (filter::TAPS, filter::GRAD_STRIDE);
        Self {
            filter: vec![0.0; width * columns],
            filter_tensor: Tensor { offset: at.conv, rows: width, columns, stride, transposed: false },
            up: Layer::reading_tokens(operands, (at.up.weight, Some(at.up.bias)), [4 * width, width]),
            down: Layer::writing_tokens(operands, (at.down, None), [width, 2 * width]),
        }
    }

    pub fn load(&mut self, operands: Operands, flat: &[f32]) {
        let len = self.filter.len();
        self.filter.copy_from_slice(&flat[self.filter_tensor.offset..][..len]);
        self.up.load(operands, flat);
        self.down.load(operands, flat);
    }

    pub fn tensors(&self) -> Vec<Tensor> {
        self.up.tensors().chain(self.down.tensors()).collect()
    }

    pub fn forward(&self, threads: &mut Threads, tiling: Tiling, input: &[f32], output: &mut Floats) {
        let (isa, len) = (tiling.tables.isa, tiling.tables.width * TOKENS);
        threads.each(tiling.units().zip(tiling.cut_units(output)), |scratch, (unit, output)| {
            let Scratch { matmul, buffers: [filtered, preacts, ..], .. } = scratch;
            let (filtered, preacts) = (filtered.resize(len), preacts.resize(4 * len));
            filter::forward(isa, &self.filter, tiling.units_around(input, unit), filtered);
            matmul.prefetch([&*output, tiling.unit_ahead(input, unit)]);
            matmul.forward(&self.up.weights, filtered, None, preacts);
            tokens::swiglu(isa, &self.up.bias, preacts);
            matmul.forward(&self.down.weights, preacts, Some(tiling.unit_of(input, unit)), output);
            tokens::measure_rms(isa, unit.tile.frames, output);
        });
    }

    /// Takes `grads` from the block's output to its `input`. `filtered_grads` is scratch.
    pub fn backward(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        input: &[f32],
        [grads, filtered_grads]: [&mut Floats; 2],
        gradient: &mut Gradient,
    ) {
        let (isa, len) = (tiling.tables.isa, tiling.tables.width * TOKENS);
        let units = tiling.units().zip(tiling.cut_units(filtered_grads));
        gradient.add(threads, &self.tensors(), units, |scratch, (unit, filtered_grads), sums| {
            let Scratch { matmul, buffers: [filtered, preacts, gated, ..], .. } = scratch;
            let (filtered, preacts, gated) = (filtered.resize(len), preacts.resize(4 * len), gated.resize(2 * len));
            let grads = &tiling.unit_of(grads, *unit)[..len];
            filter::forward(isa, &self.filter, tiling.units_around(input, *unit), filtered);
            matmul.prefetch([grads, filtered_grads, tiling.unit_ahead(input, *unit)]);
            matmul.forward(&self.up.weights, filtered, None, preacts);
            matmul.backward(&self.down.weights, grads, gated);
            tokens::swiglu_backward(isa, &self.up.bias, preacts, gated);
            matmul.add_weight_grad(gated, grads, sums[2]);
            tokens::add_bias_grad(isa, preacts, sums[1]);
            matmul.add_weight_grad(preacts, filtered, sums[0]);
            matmul.backward(&self.up.weights, preacts, filtered_grads);
        });
        // The filter reads the neighbouring units' gradients, so it has to wait for all of them.
        let units = tiling.units().zip(tiling.cut_units(grads));
        gradient.add(threads, &[self.filter_tensor], units, |scratch, (unit, grads), sums| {
            let (input, normalized_grads) = (tiling.unit_of(input, *unit), scratch.buffers[0].resize(len));
            let around = tiling.units_around(filtered_grads, *unit);
            filter::backward(isa, &self.filter, around, input, normalized_grads, sums[0]);
            tokens::normalize_backward(isa, input, normalized_grads, grads);
        });
    }
}
