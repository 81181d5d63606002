//! Where a stage's weights lie once packed, and the parts of their gradients. All stages are alike.

use anyhow::Result;

use melwave_core::spectral::constants::{BANDS, FILTER_TAPS, NEIGHBOURS_PER_BIN, PITCHED_PER_BIN};
use melwave_core::spectral::{BlockWeights, Linear, Octave, Plan};
use melwave_cuda::kernels::spectral::{
    BandWeights, Launcher, MlpIndices, MlpSlots, MlpWeights, Order, Packed, PartialSlot, PartialSums, PartialsLayout,
    Slot, TokenShape, View,
};
use melwave_kernels::Precision;

/// A read or write layer of one slice.
#[derive(Clone, Copy)]
pub struct BandSlots {
    weight: Slot,
    bias: Slot,
    transposed: Slot,
    pub gradient: PartialSlot,
}

pub struct BlockSlots {
    conv: Slot,
    mlp: MlpSlots,
    pub conv_gradient: PartialSlot,
}

pub struct Weights {
    stages: Packed,
    /// Those before the stages, in f32. Empty but in the first group.
    first: (Packed, Slot),
    pub partials: PartialSums,
    /// For each octave, the mark in `partials` after its gradients. The blocks' come first.
    pub marks: Vec<usize>,
    /// For each slice.
    pub read: Vec<BandSlots>,
    pub write: Vec<BandSlots>,
    pub blocks: Vec<BlockSlots>,
}

/// Indices here count from the start of a stage's weights.
struct Builder<'a> {
    on: &'a Launcher,
    shape: &'a TokenShape,
    start: usize,
    per_bin: usize,
    /// Blocks that the card runs at once, of the kernels that write partial sums.
    resident: usize,
    order: Order,
    partials: PartialsLayout,
}

/// The index of an element of a `[rows, columns]` tensor, unless it is padding.
fn element(first: usize, rows: usize, columns: usize) -> impl Fn(usize, usize) -> Option<usize> + Copy {
    move |row, column| (row < rows && column < columns).then(|| first + row * columns + column)
}

/// Which of a band's features or taps lies in a column. `Columns` in `stage.cu` has the bins' fifth pairs last.
fn number_in(Octave { bins, .. }: Octave, per_bin: usize) -> impl Fn(usize) -> usize + Copy {
    move |column| match column.checked_sub(PITCHED_PER_BIN * bins) {
        _ if per_bin != NEIGHBOURS_PER_BIN => column,
        None => column / PITCHED_PER_BIN * per_bin + column % PITCHED_PER_BIN,
        Some(rest) => rest / 2 * per_bin + PITCHED_PER_BIN + rest % 2,
    }
}

impl Builder<'_> {
    fn bias(&self, layer: Linear) -> usize {
        layer.bias.expect("only `down` has no bias") - self.start
    }

    /// For each slice of the octave.
    fn band_layer(&mut self, octave: &Octave, layer: Linear, writes: bool) -> Vec<BandSlots> {
        let shape = self.shape;
        // The usual bands fill the card once.
        let usual = &shape.slices[..BANDS / 8];
        let tiles: usize = usual.iter().map(|slice| 2 * PartialsLayout::tiles(slice.width, shape.padded())).sum();
        let parts = (self.resident / tiles).max(1);
        let slices = octave.bands / 8;
        let side = shape.slices[octave.first_band / 8].width;
        let [outputs, inputs] = if writes { [side, shape.padded()] } else { [shape.padded(), side] };
        let weight = element(layer.weight - self.start, layer.outputs, layer.inputs);
        let bias = element(self.bias(layer), 1, layer.outputs);
        let number = number_in(*octave, self.per_bin);
        let weight =
            move |output, input| if writes { weight(number(output), input) } else { weight(output, number(input)) };
        let bias = move |output| bias(0, if writes { number(output) } else { output });
        let slots = BandSlots {
            weight: self.order.gemm(outputs, inputs, weight),
            bias: self.order.vector(outputs, bias),
            transposed: self.order.gemm(inputs, outputs, |input, output| weight(output, input)),
            gradient: self.partials.matrix([outputs, inputs], parts * slices, weight, bias),
        };
        (0..slices).map(|slice| BandSlots { gradient: slots.gradient.share(slice, slices), ..slots }).collect()
    }

    fn block(&mut self, block: &BlockWeights) -> BlockSlots {
        let width = self.shape.width;
        let padded = self.shape.padded();
        let conv = element(block.conv - self.start, width, FILTER_TAPS);
        let conv = move |at: usize| conv(at % padded, at / padded);
        let [up, down] = [block.up, block.down].map(|layer| layer.weight - self.start);
        let mlp = MlpIndices { width, up, bias: self.bias(block.up), down };
        BlockSlots {
            conv: self.order.vector(FILTER_TAPS * padded, conv),
            conv_gradient: self.partials.vector(FILTER_TAPS * padded, (self.resident * 32 / padded).max(1), conv),
            mlp: MlpSlots::new(self.on, self.shape, mlp, &mut self.order, &mut self.partials),
        }
    }
}

impl Weights {
    pub fn new(plan: &Plan, shape: &TokenShape, on: &Launcher) -> Result<Self> {
        let stage = &plan.stages[0];
        let resident = 2 * on.gpu.multiprocessors();
        let order = Order::new(on);
        let partials = PartialsLayout::default();
        let mut builder =
            Builder { on, shape, start: stage.range.start, per_bin: plan.config.per_bin(), resident, order, partials };
        let blocks = stage.blocks.iter().map(|block| builder.block(block)).collect();
        let (mut read, mut write, mut marks) = (Vec::new(), Vec::new(), Vec::new());
        for (index, octave) in plan.octaves.iter().enumerate() {
            read.extend(builder.band_layer(octave, stage.read[index], false));
            write.extend(builder.band_layer(octave, stage.write[index], true));
            marks.push(builder.partials.mark());
        }

        let mut order = Order::new(&Launcher { precision: Precision::F32, ..on.clone() });
        let slot = order.vector(stage.range.start, |at| (at < stage.range.start).then_some(at));
        Ok(Self {
            stages: builder.order.finish(plan.stages.len(), stage.range.len())?,
            first: (order.finish(1, stage.range.start)?, slot),
            partials: builder.partials.finish(&on.gpu)?,
            marks,
            read,
            write,
            blocks,
        })
    }

    pub fn load(&self, plan: &Plan, weights: View) -> Result<()> {
        self.stages.load(weights.after_floats(plan.stages[0].range.start))?;
        self.first.0.load(weights)
    }

    pub fn bytes(&self, trains: bool) -> usize {
        self.stages.bytes() + self.first.0.bytes() + self.partials.bytes(trains)
    }

    pub fn first(&self) -> View<'_> {
        self.first.0.view(0, self.first.1)
    }

    pub fn forward(&self, stage: usize, layer: &[BandSlots]) -> BandWeights<'_> {
        let view = |slot| self.stages.view(stage, slot);
        layer.iter().map(|slots| (view(slots.weight), Some(view(slots.bias)))).collect()
    }

    pub fn transposed(&self, stage: usize, layer: &[BandSlots]) -> BandWeights<'_> {
        layer.iter().map(|slots| (self.stages.view(stage, slots.transposed), None)).collect()
    }

    pub fn conv(&self, stage: usize, block: &BlockSlots) -> View<'_> {
        self.stages.view(stage, block.conv)
    }

    pub fn mlp<'a>(&'a self, stage: usize, block: &'a BlockSlots) -> MlpWeights<'a> {
        MlpWeights { packed: &self.stages, stage, slots: &block.mlp }
    }
}
