//! The tables by which `weights.cu` packs weights and unpacks their gradients.

use anyhow::Result;

use super::{Address, Launcher, View, grid};
use crate::device::{Argument, Gpu, GpuBuffer, Module};
use crate::kernels::weights::{PADDING, index_or_padding, reach};

pub(super) static MODULE: Module = module!("spectral/weights");
/// Of the tiles of `weight_grad`.
pub(super) const SIDE: usize = 96;
/// Sums that a block of `add_partials` takes.
const RUN: usize = 128;

/// A matrix or vector among packed weights.
#[derive(Clone, Copy)]
pub struct Slot {
    first: usize,
    count: usize,
}

/// For each packed weight, its index among the model's.
pub struct Order {
    on: Launcher,
    indices: Vec<u32>,
}

impl Order {
    pub fn new(on: &Launcher) -> Self {
        Self { on: on.clone(), indices: Vec::new() }
    }

    /// Padded to a multiple of 32.
    pub fn vector(&mut self, count: usize, index: impl Fn(usize) -> Option<usize>) -> Slot {
        let slot = Slot { first: self.indices.len(), count: count.next_multiple_of(32) };
        self.indices.extend((0..slot.count).map(|at| index_or_padding(index(at))));
        slot
    }

    /// `index(output, input)` in the order in which `warp_gemm` in `warp_gemm.cuh` reads it: tiles of 32 × 32 along the
    /// inputs first, each as `[mma j][16-byte piece][lane][value]`.
    pub fn gemm(&mut self, outputs: usize, inputs: usize, index: impl Fn(usize, usize) -> Option<usize>) -> Slot {
        let across = inputs.div_ceil(32);
        let piece = 16 / self.on.precision.bytes();
        self.vector(outputs.div_ceil(32) * across * 1024, |at| {
            let tile = at / 1024;
            let j = at / 256 % 4;
            let lane = at / piece % 32;
            let output = lane / 8 * 8 + 2 * j + lane / 4 % 2;
            let input = lane % 4 * 8 + at % 256 / (32 * piece) * piece + at % piece;
            index(tile / across * 32 + output, tile % across * 32 + input)
        })
    }

    /// For `repeats` runs of weights that lie `stride` apart.
    pub fn finish(self, repeats: usize, stride: usize) -> Result<Packed> {
        assert!(reach(&self.indices) <= stride);
        let memory = self.on.gpu.zeros(repeats * self.indices.len() * self.on.precision.bytes())?;
        Ok(Packed { indices: self.on.gpu.upload(&self.indices)?, on: self.on, memory, repeats, stride })
    }
}

#[repr(C)]
struct Packing([Address; 3], [u32; 2]);

impl Argument for Packing {}

pub struct Packed {
    on: Launcher,
    indices: GpuBuffer<u32>,
    memory: GpuBuffer<u8>,
    repeats: usize,
    stride: usize,
}

impl Packed {
    pub fn load(&self, weights: View) -> Result<()> {
        let on = &self.on;
        let count = self.indices.len();
        let buffers = [weights.floats(self.repeats * self.stride), self.indices.ptr().0, self.memory.ptr().0];
        let packing = Packing(buffers, [count as u32, self.stride as u32]);
        // SAFETY: the view was checked, and the indices in `Order::finish`.
        unsafe { on.launch(&MODULE, "pack_weights", grid(count.div_ceil(512), self.repeats, 256), &packing) }
    }

    pub fn view(&self, repeat: usize, slot: Slot) -> View<'_> {
        let bytes = self.on.precision.bytes();
        View::from(&self.memory).part((repeat * self.indices.len() + slot.first) * bytes, slot.count * bytes)
    }

    pub fn bytes(&self) -> usize {
        self.memory.len() + 4 * self.indices.len()
    }
}

/// A gradient in `parts`, each of `count` floats.
#[derive(Clone, Copy)]
pub struct PartialSlot {
    first: usize,
    count: usize,
    pub(super) parts: usize,
}

impl PartialSlot {
    /// The `index`th of `shares` equal shares of the parts.
    pub fn share(self, index: usize, shares: usize) -> Self {
        let parts = self.parts / shares;
        Self { first: self.first + index * parts * self.count, parts, ..self }
    }
}

/// Where the parts of each gradient lie, and which of the model's weights each sum belongs to.
#[derive(Default)]
pub struct PartialsLayout {
    floats: usize,
    runs: Vec<[u32; 4]>,
    indices: Vec<u32>,
}

impl PartialsLayout {
    /// The blocks that `weight_grad` needs for each part of this matrix.
    pub fn tiles(outputs: usize, inputs: usize) -> usize {
        outputs.div_ceil(SIDE) * inputs.div_ceil(SIDE)
    }

    /// `count` is a multiple of 4.
    pub fn vector(&mut self, count: usize, parts: usize, index: impl Fn(usize) -> Option<usize>) -> PartialSlot {
        let slot = PartialSlot { first: self.floats, count, parts };
        let run = |at: usize| [slot.first + at, RUN.min(count - at), count, parts].map(|value| value as u32);
        self.runs.extend((0..count).step_by(RUN).map(run));
        self.indices.extend((0..count).map(|at| index_or_padding(index(at))));
        self.indices.resize(self.runs.len() * RUN, PADDING);
        self.floats += parts * count;
        slot
    }

    /// For a [`WeightGrad`], from the indices of `weight(output, input)` and `bias(output)`.
    pub fn matrix(
        &mut self,
        [outputs, inputs]: [usize; 2],
        parts: usize,
        weight: impl Fn(usize, usize) -> Option<usize>,
        bias: impl Fn(usize) -> Option<usize>,
    ) -> PartialSlot {
        self.vector(outputs * (inputs + 8), parts, |at| match (at / (inputs + 8), at % (inputs + 8)) {
            (output, input) if input < inputs => weight(output, input),
            (output, input) => bias(output).filter(|_| input == inputs),
        })
    }

    /// Stands for all gradients so far, in [`PartialSums::add_to`].
    pub fn mark(&self) -> usize {
        self.runs.len()
    }

    pub fn finish(self, gpu: &Gpu) -> Result<PartialSums> {
        let runs = gpu.upload(&self.runs)?;
        let indices = gpu.upload(&self.indices)?;
        Ok(PartialSums { memory: gpu.zeros(0)?, floats: self.floats, runs, indices, reach: reach(&self.indices) })
    }
}

pub struct PartialSums {
    memory: GpuBuffer<f32>,
    floats: usize,
    runs: GpuBuffer<[u32; 4]>,
    indices: GpuBuffer<u32>,
    reach: usize,
}

impl PartialSums {
    /// Before the first backward pass.
    pub fn allocate(&mut self) -> Result<()> {
        self.memory.set_len(self.floats)
    }

    pub fn bytes(&self, trains: bool) -> usize {
        4 * (4 * self.runs.len() + self.indices.len() + usize::from(trains) * self.floats)
    }

    pub(super) fn address(&self, slot: PartialSlot, count: usize) -> Address {
        assert_eq!(slot.count, count);
        View::from(&self.memory).after_floats(slot.first).floats(slot.parts * count)
    }

    /// Adds the gradients that were laid out before `mark`.
    pub fn add_to(&self, gradient: View, mark: usize) -> Result<()> {
        assert!(mark <= self.runs.len());
        let kernel = self.memory.device().kernel(&MODULE, "add_partials")?;
        let partials = View::from(&self.memory);
        let arguments: [&dyn Argument; 4] =
            [&partials.floats(self.floats), &self.runs.ptr(), &self.indices.ptr(), &gradient.floats(self.reach)];
        // SAFETY: the views were checked, and `PartialsLayout` made the tables for them.
        unsafe { kernel.launch(grid(mark, 1, 256), &arguments) }
    }
}
