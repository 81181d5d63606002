//! Where a stage's weights lie once packed, and the parts of their gradients. All stages are alike.

use anyhow::Result;

use super::tables::slice_octaves;
use melwave_core::spectral::constants::{BANDS, FILTER_TAPS, PER_BIN};
use melwave_core::spectral::{BlockWeights, Linear, Plan};
use melwave_cuda::kernels::spectral::{
    BandWeights, Launcher, MlpIndices, MlpSlots, MlpWeights, Order, Packed, PartialSlot, PartialSums, PartialsLayout,
    Slot, TokenShape, View,
};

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
    /// Empty but in the first group.
    band: (Packed, Slot),
    pub partials: PartialSums,
    pub read: [BandSlots; 5],
    pub write: [BandSlots; 5],
    pub blocks: Vec<BlockSlots>,
}

/// Indices here count from the start of a stage's weights.
struct Builder<'a> {
    on: &'a Launcher,
    shape: &'a TokenShape,
    start: usize,
    /// Blocks that the card runs at once, of the kernels that write partial sums.
    resident: usize,
    order: Order,
    partials: PartialsLayout,
}

/// The index of an element of a `[rows, columns]` tensor, unless it is padding.
fn element(first: usize, rows: usize, columns: usize) -> impl Fn(usize, usize) -> Option<usize> + Copy {
    move |row, column| (row < rows && column < columns).then(|| first + row * columns + column)
}

impl Builder<'_> {
    fn bias(&self, layer: Linear) -> usize {
        layer.bias.expect("only `down` has no bias") - self.start
    }

    fn band_layer(&mut self, plan: &Plan, layers: [Linear; 4], writes: bool) -> [BandSlots; 5] {
        let octaves = slice_octaves(plan);
        let shape = self.shape;
        let tiles: usize =
            shape.slices.iter().map(|slice| 2 * PartialsLayout::tiles(slice.width, shape.padded())).sum();
        let parts = (self.resident / tiles).max(1);
        let ordered = |bins: usize, channels: usize| if writes { [bins, channels] } else { [channels, bins] };
        let slices_of = |octave: usize| plan.octaves[octave].bands / 8;
        let of_octaves: [BandSlots; 4] = std::array::from_fn(|octave| {
            let [rows, columns] = ordered(plan.octaves[octave].bins * PER_BIN, shape.width);
            let [outputs, inputs] = ordered(shape.slices[plan.octaves[octave].first_band / 8].width, shape.padded());
            let weight = element(layers[octave].weight - self.start, rows, columns);
            let bias = element(self.bias(layers[octave]), 1, rows);
            let bias = move |output| bias(0, output);
            BandSlots {
                weight: self.order.gemm(outputs, inputs, weight),
                bias: self.order.vector(outputs, bias),
                transposed: self.order.gemm(inputs, outputs, |input, output| weight(output, input)),
                gradient: self.partials.matrix([outputs, inputs], parts * slices_of(octave), weight, bias),
            }
        });
        std::array::from_fn(|slice| {
            let octave = octaves[slice];
            let slots = of_octaves[octaves[slice]];
            let gradient = slots.gradient.share(slice - plan.octaves[octave].first_band / 8, slices_of(octave));
            BandSlots { gradient, ..slots }
        })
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
        let mut builder = Builder { on, shape, start: stage.range.start, resident, order, partials };
        let read = builder.band_layer(plan, stage.read, false);
        let write = builder.band_layer(plan, stage.write, true);
        let blocks = stage.blocks.iter().map(|block| builder.block(block)).collect();

        let mut order = Order::new(on);
        let padded = shape.padded();
        let bands = plan.band.map_or(0, |_| BANDS);
        let band = element(0, bands, shape.width);
        let slot = order.vector(bands * padded, |at| band(at / padded, at % padded));
        Ok(Self {
            stages: builder.order.finish(plan.stages.len(), stage.range.len())?,
            band: (order.finish(1, bands * shape.width)?, slot),
            partials: builder.partials.finish(&on.gpu)?,
            read,
            write,
            blocks,
        })
    }

    pub fn load(&self, plan: &Plan, weights: View) -> Result<()> {
        self.stages.load(weights.after_floats(plan.stages[0].range.start))?;
        plan.band.map_or(Ok(()), |band| self.band.0.load(weights.after_floats(band)))
    }

    pub fn bytes(&self, trains: bool) -> usize {
        self.stages.bytes() + self.band.0.bytes() + self.partials.bytes(trains)
    }

    pub fn band(&self) -> View<'_> {
        self.band.0.view(0, self.band.1)
    }

    pub fn forward(&self, stage: usize, layer: &[BandSlots; 5]) -> BandWeights<'_> {
        layer.map(|slots| (self.stages.view(stage, slots.weight), Some(self.stages.view(stage, slots.bias))))
    }

    pub fn transposed(&self, stage: usize, layer: &[BandSlots; 5]) -> BandWeights<'_> {
        layer.map(|slots| (self.stages.view(stage, slots.transposed), None))
    }

    pub fn conv(&self, stage: usize, block: &BlockSlots) -> View<'_> {
        self.stages.view(stage, block.conv)
    }

    pub fn mlp<'a>(&'a self, stage: usize, block: &'a BlockSlots) -> MlpWeights<'a> {
        MlpWeights { packed: &self.stages, stage, slots: &block.mlp }
    }
}
