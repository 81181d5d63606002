//! Weights packed for the kernels, and the reduction of their gradients into the flat buffer.
//!
//! A model lists what it needs in a [`WeightPlan`]. That fixes a map to flat indices, so padding, transposing and
//! reordering cost one launch of `weights.cu` per step in each direction.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;

use super::matrix::{BLOCK_ROWS, padded_rows, padded_width};
use super::{GemmContext, Matrix};
use crate::device::{Argument, GpuBuffer, Launch, Module, Ptr};

static MODULE: Module = module!("weights");
/// In a table of indices: no weight.
pub(super) const PADDING: u32 = u32::MAX;
/// The packs of 8 values that one block of `reduce_gradients` reduces.
const STRIP: usize = 64;

/// Maps a layer's weights and biases to indices in the flat buffer. `None` is padding.
pub struct WeightMap<'a> {
    pub outputs: usize,
    pub inputs: usize,
    weight: Box<dyn Fn(usize, usize) -> Option<usize> + 'a>,
    biases: Box<dyn Fn(usize) -> [Option<usize>; 2] + 'a>,
}

impl<'a> WeightMap<'a> {
    /// `weight(output, input)` is also called for the padding.
    pub fn new(outputs: usize, inputs: usize, weight: impl Fn(usize, usize) -> Option<usize> + 'a) -> Self {
        let outputs = padded_width(outputs);
        let inputs = padded_width(inputs);
        Self { outputs, inputs, weight: Box::new(weight), biases: Box::new(|_| [None; 2]) }
    }

    /// An output's bias is the sum of up to two values.
    pub fn with_biases(self, biases: impl Fn(usize) -> [Option<usize>; 2] + 'a) -> Self {
        Self { biases: Box::new(biases), ..self }
    }

    pub fn transposed(&self) -> WeightMap<'_> {
        WeightMap::new(self.inputs, self.outputs, |input, output| self.weight(output, input))
    }

    pub fn weight(&self, output: usize, input: usize) -> Option<usize> {
        if output < self.outputs { (self.weight)(output, input) } else { None }
    }

    /// Appends the indices of these `outputs` as `[plane of 8 inputs][output][8]`.
    fn append_planes(&self, outputs: Range<usize>, map: &mut Vec<u32>) {
        for plane in (0..self.inputs).step_by(8) {
            for output in outputs.clone() {
                map.extend((plane..plane + 8).map(|input| index_or_padding(self.weight(output, input))));
            }
        }
    }

    fn biases(&self, output: usize) -> [u32; 2] {
        if output < self.outputs { (self.biases)(output).map(index_or_padding) } else { [PADDING; 2] }
    }
}

pub(super) fn index_or_padding(index: Option<usize>) -> u32 {
    index.map_or(PADDING, |index| index as u32)
}

/// One past the largest index.
pub(super) fn reach(indices: &[u32]) -> usize {
    indices.iter().map(|index| index.wrapping_add(1)).max().unwrap_or(0) as usize
}

#[derive(Clone, Copy)]
pub struct MatrixSlot {
    first: usize,
    rows: usize,
    channels: usize,
}

#[derive(Clone, Copy)]
pub struct BiasSlot {
    first: usize,
    len: usize,
}

#[derive(Clone, Copy)]
pub struct GradientSlot {
    first: usize,
    outputs: usize,
    inputs: usize,
    splits: usize,
}

#[derive(Default)]
pub struct WeightPlan {
    matrix_map: Vec<u32>,
    bias_map: Vec<[u32; 2]>,
    gradient_map: Vec<u32>,
    /// `Strip` in `weights.cu`.
    strips: Vec<[u32; 5]>,
    partial_values: usize,
}

impl WeightPlan {
    pub fn matrix(&mut self, source: &WeightMap) -> MatrixSlot {
        let slot =
            MatrixSlot { first: self.matrix_map.len(), rows: padded_rows(source.outputs), channels: source.inputs };
        for block in (0..slot.rows).step_by(BLOCK_ROWS) {
            source.append_planes(block..block + BLOCK_ROWS, &mut self.matrix_map);
        }
        slot
    }

    pub fn bias(&mut self, source: &WeightMap) -> BiasSlot {
        // Padded, since kernels read the bias of a whole tile.
        let slot = BiasSlot { first: self.bias_map.len(), len: source.outputs.next_multiple_of(256) };
        self.bias_map.extend((0..slot.len).map(|output| source.biases(output)));
        slot
    }

    /// Reserves a gradient's split-K partial sums. No flat value may belong to two gradients.
    pub fn gradient(&mut self, source: &WeightMap, splits: usize) -> GradientSlot {
        let outputs = source.outputs;
        let inputs = source.inputs;
        let slot = GradientSlot { first: self.partial_values, outputs, inputs, splits };
        let first_index = self.gradient_map.len();
        source.append_planes(0..outputs, &mut self.gradient_map);
        self.gradient_map.extend((0..outputs).flat_map(|output| source.biases(output).into_iter().chain([PADDING; 6])));
        let map = &self.gradient_map[first_index..];
        for (start, indices) in (0..).step_by(STRIP).zip(map.chunks(STRIP * 8)) {
            if indices.iter().any(|&index| index != PADDING) {
                let strip = [slot.first / 8 + start, first_index / 8 + start, indices.len() / 8, map.len() / 8, splits];
                self.strips.push(strip.map(|number| number as u32));
            }
        }
        self.partial_values += map.len() * splits;
        slot
    }

    pub fn finish(mut self, ctx: &GemmContext) -> Result<Weights> {
        let gpu = &ctx.gpu;
        let maps = [&self.matrix_map, self.bias_map.as_flattened(), &self.gradient_map];
        // The longest reductions start first.
        self.strips.sort_by_key(|&[.., splits]| std::cmp::Reverse(splits));
        Ok(Weights {
            flat_len: maps.into_iter().map(reach).fold(0, usize::max),
            element_bytes: ctx.precision.bytes(),
            matrices: gpu.zeros(self.matrix_map.len() * ctx.precision.bytes())?,
            matrix_map: gpu.upload(&self.matrix_map)?,
            biases: gpu.zeros(self.bias_map.len())?,
            bias_map: gpu.upload(&self.bias_map)?,
            partials: gpu.zeros(0)?,
            partial_bytes: self.partial_values * ctx.precision.bytes(),
            gradient_map: gpu.upload(&self.gradient_map)?,
            strips: gpu.upload(&self.strips)?,
        })
    }
}

pub struct Weights {
    flat_len: usize,
    element_bytes: usize,
    matrices: GpuBuffer<u8>,
    matrix_map: GpuBuffer<u32>,
    biases: GpuBuffer<f32>,
    bias_map: GpuBuffer<[u32; 2]>,
    partials: GpuBuffer<u8>,
    partial_bytes: usize,
    gradient_map: GpuBuffer<u32>,
    strips: GpuBuffer<[u32; 5]>,
}

#[derive(Clone, Copy)]
pub struct Bias<'a> {
    values: Ptr<f32>,
    len: usize,
    weights: PhantomData<&'a Weights>,
}

impl Bias<'_> {
    pub(super) fn covering(self, outputs: usize) -> Ptr<f32> {
        assert!(outputs <= self.len);
        self.values
    }
}

/// `Partials` in `partials.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RawPartials {
    data: Ptr<u8>,
    outputs: u32,
    input_planes: u32,
}

#[derive(Clone, Copy)]
pub struct Partials<'a> {
    pub(super) raw: RawPartials,
    pub(super) splits: usize,
    weights: PhantomData<&'a Weights>,
}

impl Partials<'_> {
    pub(super) fn outputs(self) -> usize {
        self.raw.outputs as usize
    }

    pub(super) fn inputs(self) -> usize {
        self.raw.input_planes as usize * 8
    }
}

impl Weights {
    pub fn bytes(&self, training: bool) -> usize {
        let words = self.matrix_map.len() + 3 * self.biases.len() + self.gradient_map.len() + 5 * self.strips.len();
        4 * words + self.matrices.len() + if training { self.partial_bytes } else { 0 }
    }

    pub fn load(&mut self, ctx: &GemmContext, flat: &GpuBuffer<f32>) -> Result<()> {
        assert!(flat.len() >= self.flat_len);
        let packs = self.matrix_map.len() / 8;
        let biases = self.bias_map.len();
        let arguments: [&dyn Argument; 7] = [
            &flat.ptr(),
            &self.matrices.ptr(),
            &self.matrix_map.ptr(),
            &(packs as u32),
            &self.biases.ptr(),
            &self.bias_map.ptr(),
            &(biases as u32),
        ];
        // SAFETY: each target is as long as its map, whose indices are all inside `flat`.
        unsafe { ctx.kernel(&MODULE, "pack_weights")?.launch(Launch::elementwise(packs + biases), &arguments) }
    }

    pub fn matrix(&self, slot: MatrixSlot) -> Matrix<'_> {
        Matrix::inside(&self.matrices, slot.first, slot.rows, slot.channels, self.element_bytes)
    }

    pub fn bias(&self, slot: BiasSlot) -> Bias<'_> {
        assert!(slot.first + slot.len <= self.biases.len());
        Bias { values: self.biases.ptr().add(slot.first), len: slot.len, weights: PhantomData }
    }

    /// Allocates the partial sums, which a model that only scores never needs.
    pub fn begin_gradients(&mut self) -> Result<()> {
        self.partials.set_len(self.partial_bytes)
    }

    pub fn partials(&self, slot: GradientSlot) -> Partials<'_> {
        assert!(
            (slot.first + slot.splits * slot.outputs * (slot.inputs + 8)) * self.element_bytes <= self.partials.len()
        );
        let data = self.partials.ptr().add(slot.first * self.element_bytes);
        let raw = RawPartials { data, outputs: slot.outputs as u32, input_planes: (slot.inputs / 8) as u32 };
        Partials { raw, splits: slot.splits, weights: PhantomData }
    }

    /// Adds every gradient of the plan to `flat`. All must have been written since the last call.
    pub fn add_gradients_to(&self, ctx: &GemmContext, flat: &GpuBuffer<f32>) -> Result<()> {
        assert!(flat.len() >= self.flat_len && self.partials.len() == self.partial_bytes);
        let launch = Launch { early: true, ..Launch::new(self.strips.len(), 4 * STRIP) };
        let arguments: [&dyn Argument; 4] =
            [&flat.ptr(), &self.partials.ptr(), &self.gradient_map.ptr(), &self.strips.ptr()];
        // SAFETY: the plan made the strips to fit the partials and the map, whose indices are all inside `flat`.
        unsafe { ctx.kernel(&MODULE, "reduce_gradients")?.launch(launch, &arguments) }
    }
}
