//! The weights of a group of stages, padded and reordered as the kernels take them. None depends on the recipe.

use melwave_kernels::Floats;
use melwave_kernels::channel_major::Operands;
use melwave_kernels::row_major::Weights;

use super::tables::{Tables, Threads};
use crate::spectral::constants::{FILTER_TAPS, TRAITS};
use crate::spectral::{BlockWeights, Linear, Plan, StageWeights};

/// Where the indices of one axis of a tensor lie in the kernels' rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Plain,
    /// The gates and then the values, each padded.
    Halves {
        half: usize,
        padded: usize,
    },
    /// From `[bins, per_bin]` to `[per_bin, bins]`.
    Planes {
        bins: usize,
        per_bin: usize,
    },
}

impl Order {
    #[inline]
    pub fn position(self, index: usize) -> usize {
        match self {
            Self::Plain => index,
            Self::Halves { half, padded } => index + if index < half { 0 } else { padded - half },
            Self::Planes { bins, per_bin } => index % per_bin * bins + index / per_bin,
        }
    }
}

/// The inputs or the outputs of a layer.
#[derive(Clone, Copy)]
pub struct Side {
    pub order: Order,
    pub padded: usize,
}

/// What the layers are packed for.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Forward,
    /// For a backward pass too.
    BothWays,
    /// For a forward pass whose products are of 16-bit integers.
    Integers,
}

pub struct PackedLayer {
    pub at: Linear,
    pub inputs: Side,
    pub outputs: Side,
    pub forward: Weights,
    /// The transpose, if the layer is trained.
    pub backward: Weights,
    /// Zeros if it has none.
    pub bias: Floats,
}

impl PackedLayer {
    fn new(at: Linear, inputs: Side, outputs: Side) -> Self {
        Self { at, inputs, outputs, forward: Weights::default(), backward: Weights::default(), bias: Floats::default() }
    }

    fn load(&mut self, operands: Operands, flat: &[f32], packing: Packing, dense: &mut Floats) {
        let Self { at, inputs, outputs, .. } = *self;
        let columns: Vec<usize> = (0..at.inputs).map(|input| inputs.order.position(input)).collect();
        let spread = |dense: &mut Floats, row_step: usize, column_step: usize| {
            let dense = dense.zeroed(inputs.padded * outputs.padded);
            for (output, row) in flat[at.weight..].chunks_exact(at.inputs).take(at.outputs).enumerate() {
                let first = outputs.order.position(output) * row_step;
                row.iter().zip(&columns).for_each(|(&weight, column)| dense[first + column * column_step] = weight);
            }
        };
        if packing == Packing::Integers {
            spread(dense, inputs.padded, 1);
            self.forward.load_integers(operands.isa, dense, inputs.padded);
        } else {
            spread(dense, 1, outputs.padded);
            self.forward.load(operands, dense, outputs.padded);
        }
        if packing == Packing::BothWays {
            spread(dense, inputs.padded, 1);
            self.backward.load(operands, dense, inputs.padded);
        }
        let bias = self.bias.zeroed(outputs.padded);
        for (output, &value) in at.bias.map_or(&[][..], |bias| &flat[bias..][..at.outputs]).iter().enumerate() {
            bias[outputs.order.position(output)] = value;
        }
    }
}

pub struct PackedBlock {
    /// Where the filter lies in the flat weights.
    pub filter_offset: usize,
    /// `[FILTER_TAPS, width]`, and the same with its taps in reverse order.
    pub filter: Floats,
    pub flipped: Floats,
    pub up: PackedLayer,
    pub down: PackedLayer,
}

impl PackedBlock {
    fn new(at: &BlockWeights, token: Side) -> Self {
        let gated = Side { order: Order::Plain, padded: 2 * token.padded };
        let both =
            Side { order: Order::Halves { half: at.down.inputs, padded: gated.padded }, padded: 2 * gated.padded };
        Self {
            filter_offset: at.conv,
            filter: Floats::default(),
            flipped: Floats::default(),
            up: PackedLayer::new(at.up, token, both),
            down: PackedLayer::new(at.down, gated, token),
        }
    }

    fn load_filter(&mut self, flat: &[f32]) {
        let width = self.up.inputs.padded;
        let filter = self.filter.zeroed(FILTER_TAPS * width);
        let flipped = self.flipped.zeroed(FILTER_TAPS * width);
        for (index, &weight) in flat[self.filter_offset..][..self.up.at.inputs * FILTER_TAPS].iter().enumerate() {
            let channel = index / FILTER_TAPS;
            filter[index % FILTER_TAPS * width + channel] = weight;
            flipped[(FILTER_TAPS - 1 - index % FILTER_TAPS) * width + channel] = weight;
        }
    }
}

pub struct PackedStage {
    /// A layer for each octave.
    pub read: Vec<PackedLayer>,
    pub blocks: Vec<PackedBlock>,
    pub write: Vec<PackedLayer>,
}

impl PackedStage {
    fn new(at: &StageWeights, token: Side, per_bin: usize, operands: Operands) -> Self {
        let bins = |len| Side { order: Order::Planes { bins: len / per_bin, per_bin }, padded: operands.padded(len) };
        Self {
            read: at.read.iter().map(|&at| PackedLayer::new(at, bins(at.inputs), token)).collect(),
            blocks: at.blocks.iter().map(|at| PackedBlock::new(at, token)).collect(),
            write: at.write.iter().map(|&at| PackedLayer::new(at, token, bins(at.outputs))).collect(),
        }
    }
}

pub struct Layers {
    pub rounds: usize,
    pub stages: Vec<PackedStage>,
    /// In the first group: the weights before those of the stages, and where the bands' tokens and the traits' lie.
    first: Vec<f32>,
    first_offsets: Option<(usize, usize)>,
}

impl Layers {
    pub fn new(plan: &Plan, operands: Operands) -> Self {
        let token = Side { order: Order::Plain, padded: operands.padded(plan.config.width) };
        Self {
            rounds: plan.config.rounds,
            stages: plan.stages.iter().map(|at| PackedStage::new(at, token, plan.config.per_bin(), operands)).collect(),
            first: vec![0.0; plan.stages[0].range.start],
            first_offsets: plan.band.zip(plan.traits),
        }
    }

    pub fn is_first(&self) -> bool {
        self.first_offsets.is_some()
    }

    /// Packs the layers of so many `octaves`.
    pub fn load(&mut self, threads: &mut Threads, operands: Operands, flat: &[f32], octaves: usize, packing: Packing) {
        let first = self.first.len();
        self.first.copy_from_slice(&flat[..first]);
        let mut layers = Vec::new();
        for PackedStage { read, blocks, write } in &mut self.stages {
            layers.extend(read.iter_mut().take(octaves).chain(write.iter_mut().take(octaves)));
            for block in blocks {
                block.load_filter(flat);
                layers.extend([&mut block.up, &mut block.down]);
            }
        }
        threads.each(layers, |scratch, layer| layer.load(operands, flat, packing, &mut scratch.buffers[0]));
    }

    /// The tokens with which every frame of a recipe starts: each band's own, and what its traits add.
    pub fn first_tokens(&self, tables: &Tables, out: &mut Floats) {
        let Some((band, traits)) = self.first_offsets else { return };
        let rows = out.zeroed(tables.tokens_len()).chunks_exact_mut(tables.width);
        for ((row, own), values) in rows.zip(self.first[band..].chunks(tables.channels)).zip(&tables.recipe.traits) {
            for ((out, own), weights) in row.iter_mut().zip(own).zip(self.first[traits..].chunks(TRAITS)) {
                *out = own + weights.iter().zip(values).map(|(weight, value)| weight * value).sum::<f32>();
            }
        }
    }
}
