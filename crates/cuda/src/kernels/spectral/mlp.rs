//! A block's gated MLP: where its weights lie, and the launchers of its kernels in `tokens.cu` and `mlp_96.cu`.

use anyhow::Result;

use super::tokens::{RawNormGradient, TOKENS};
use super::{
    Address, Hidden, Launcher, NormGradient, Order, Packed, PartialSlot, PartialSums, PartialsLayout, Slot, TokenShape,
    Tokens, View, grid,
};
use crate::device::{Argument, Launch, Module};

static MLP_96: Module = module!("spectral/mlp_96");
const WIDTH: usize = 96;
const GATES: usize = 192;
/// Of a tile of 64 × 96 in bf16.
const TILE_BYTES: usize = 2 * 64 * WIDTH;
/// What a block of `mlp_96_weight_grad` writes, in fours for each of 128 threads.
const GRADIENT_QUADS: usize = 37;

/// The indices of an MLP's weights among the model's.
#[derive(Clone, Copy)]
pub struct MlpIndices {
    pub width: usize,
    /// `[4 × width, width]`: the gates, then the values.
    pub up: usize,
    pub bias: usize,
    /// `[width, 2 × width]`.
    pub down: usize,
}

impl MlpIndices {
    /// Of the gates (0), the values (1) or `down` (2).
    fn weight(self, matrix: usize, gate: usize, channel: usize) -> Option<usize> {
        let Self { width, up, down, .. } = self;
        let index = if matrix < 2 {
            up + (2 * width * matrix + gate) * width + channel
        } else {
            down + 2 * width * channel + gate
        };
        (gate < 2 * width && channel < width).then_some(index)
    }

    fn bias(self, matrix: usize, gate: usize) -> Option<usize> {
        (gate < 2 * self.width).then_some(self.bias + 2 * self.width * matrix + gate)
    }

    /// The kernels' outputs of `up` alternate between 32 gates and their 32 values.
    fn up(self, output: usize, channel: usize) -> Option<usize> {
        self.weight(output / 32 % 2, output / 64 * 32 + output % 32, channel)
    }

    fn up_bias(self, output: usize) -> Option<usize> {
        self.bias(output / 32 % 2, output / 64 * 32 + output % 32)
    }
}

pub struct MlpSlots {
    bias: Slot,
    form: Form,
}

enum Form {
    /// `up`, `down` and their transposes, and the gradients of the first two.
    AnyWidth([Slot; 4], [PartialSlot; 2]),
    /// The weights as `Chunks` and as `MlpWeightGrad` take them, and their gradient.
    Width96 { chunks: Slot, by_gates: Slot, gradient: PartialSlot },
}

impl MlpSlots {
    pub fn new(
        on: &Launcher,
        shape: &TokenShape,
        of: MlpIndices,
        order: &mut Order,
        sums: &mut PartialsLayout,
    ) -> Self {
        let padded = shape.padded();
        let gates = shape.gates();
        let multiprocessors = on.gpu.multiprocessors();
        let bias = order.vector(2 * gates, |output| of.up_bias(output));
        if shape.is_96(on.precision) {
            let chunks = order.vector(3 * GATES * WIDTH, |at| Self::in_chunks(of, at));
            let by_gates = order.vector(3 * GATES * WIDTH, |at| {
                let tile = at / (64 * WIDTH);
                let within = at % (64 * WIDTH);
                of.weight(tile % 3, tile / 3 * 64 + within / 8 % 64, within / 512 * 8 + within % 8)
            });
            let gradient =
                sums.vector(3 * GRADIENT_QUADS * 512, (multiprocessors / 3).max(1), |at| Self::in_sums(of, at));
            return Self { bias, form: Form::Width96 { chunks, by_gates, gradient } };
        }
        let (up, down) = (|output, channel| of.up(output, channel), |channel, gate| of.weight(2, gate, channel));
        let weights = [
            order.gemm(2 * gates, padded, up),
            order.gemm(padded, gates, down),
            order.gemm(padded, 2 * gates, |channel, output| up(output, channel)),
            order.gemm(gates, padded, |gate, channel| down(channel, gate)),
        ];
        let tiles = PartialsLayout::tiles(2 * gates, padded) + PartialsLayout::tiles(padded, gates);
        let parts = (2 * multiprocessors / tiles).max(1);
        let gradients = [
            sums.matrix([2 * gates, padded], parts, up, |output| of.up_bias(output)),
            sums.matrix([padded, gates], parts, down, |_| None),
        ];
        Self { bias, form: Form::AnyWidth(weights, gradients) }
    }

    fn in_chunks(of: MlpIndices, at: usize) -> Option<usize> {
        // An MMA's column 8j + 2t + e is channel 8t + 2j + e, so that a lane has eight neighbouring channels.
        let channel = |column: usize| column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
        let chunk = at / (96 * WIDTH);
        let at = at % (96 * WIDTH);
        match at.checked_sub(64 * WIDTH) {
            None => of.up(64 * chunk + at / 8 % 64, channel(at / 512 * 8 + at % 8)),
            Some(at) => of.weight(2, 32 * chunk + at / (8 * WIDTH) * 8 + at % 8, channel(at / 8 % WIDTH)),
        }
    }

    fn in_sums(of: MlpIndices, at: usize) -> Option<usize> {
        let quad = at / 512 % GRADIENT_QUADS;
        let thread = at / 4 % 128;
        let i = at % 4;
        let gate = at / (512 * GRADIENT_QUADS) * 64 + thread / 32 * 16 + thread % 32 / 4;
        match quad / 12 {
            3 => of.bias(i / 2, gate + i % 2 * 8).filter(|_| thread.is_multiple_of(4)),
            matrix => of.weight(matrix, gate + i / 2 * 8, quad % 12 * 8 + thread % 4 * 2 + i % 2),
        }
    }
}

/// One stage's MLP.
#[derive(Clone, Copy)]
pub struct MlpWeights<'a> {
    pub packed: &'a Packed,
    pub stage: usize,
    pub slots: &'a MlpSlots,
}

/// What the MLP's backward writes.
pub struct MlpGradients<'a> {
    pub of_filtered: View<'a>,
    pub weights: &'a PartialSums,
    /// `TokenShape::mlp_scratch` values for each token.
    pub scratch: View<'a>,
}

#[derive(Default)]
#[repr(C)]
struct Mlp {
    shape: [u32; 5],
    bias: Address,
    weights: [Address; 4],
    filtered: Address,
    before: [Address; 2],
    after: [Address; 2],
    norm: RawNormGradient,
    gradients: [Address; 3],
}

#[repr(C)]
struct MlpWeightGrad([Address; 5], u32);

impl Argument for Mlp {}
impl Argument for MlpWeightGrad {}

impl Tokens<'_> {
    /// `after = norm(before + MLP(filtered))`.
    pub fn mlp(&self, weights: MlpWeights, filtered: View, [before, after]: [Hidden; 2], scratch: View) -> Result<()> {
        assert!(after.rms.is_some());
        let before = self.hidden(before);
        let after = self.hidden(after);
        let gated = self.on.values(scratch, self.count() * self.shape.mlp_scratch(self.on.precision, false));
        let mlp = Mlp { before, after, gradients: [0, 0, gated], ..Mlp::default() };
        self.launch_mlp(["mlp", "mlp_96"], weights, filtered, mlp)
    }

    pub fn mlp_backward(
        &self,
        weights: MlpWeights,
        filtered: View,
        norm: NormGradient,
        to: MlpGradients,
    ) -> Result<()> {
        let names = ["mlp_backward", "mlp_96_backward"];
        let padded = self.shape.padded();
        let gates = self.shape.gates();
        let mut mlp =
            Mlp { norm: self.norm_gradient(norm), gradients: [self.rows(to.of_filtered), 0, 0], ..Mlp::default() };
        match weights.slots.form {
            Form::AnyWidth(_, [up, down]) => {
                let bytes = self.count() * gates * self.on.precision.bytes();
                let of_up = to.scratch.part(0, 2 * bytes);
                let gated = to.scratch.part(2 * bytes, bytes);
                (mlp.gradients[1], mlp.gradients[2]) = (of_up.start, gated.start);
                self.launch_mlp(names, weights, filtered, mlp)?;
                let up = (self.all(of_up, 2 * gates), self.all(filtered, padded), up);
                let down = (self.all(norm.of_hidden, padded), self.all(gated, gates), down);
                self.weight_grads(to.weights, self.count(), &[up, down])
            }
            Form::Width96 { by_gates, gradient, .. } => {
                self.launch_mlp(names, weights, filtered, mlp)?;
                let buffers = [
                    self.packed(weights, by_gates, 3 * GATES * WIDTH),
                    self.packed(weights, weights.slots.bias, 2 * GATES),
                    self.rows(filtered),
                    self.rows(norm.of_hidden),
                    to.weights.address(gradient, 3 * GRADIENT_QUADS * 512),
                ];
                let kernel = self.on.gpu.kernel(&MLP_96, "mlp_96_weight_grad")?;
                let shared_bytes = TILE_BYTES * (3 + 2 * if kernel.is_hopper() { 4 } else { 2 });
                let launch = Launch { shared_bytes, ..grid(gradient.parts, 3, 256) };
                // SAFETY: each view and slot was checked, and there is a column of blocks for each part.
                unsafe { kernel.launch(launch, &[&MlpWeightGrad(buffers, self.count() as u32)]) }
            }
        }
    }

    fn packed(&self, weights: MlpWeights, slot: Slot, count: usize) -> Address {
        self.on.values(weights.packed.view(weights.stage, slot), count)
    }

    fn launch_mlp(
        &self,
        [any_width, width_96]: [&str; 2],
        weights: MlpWeights,
        filtered: View,
        mlp: Mlp,
    ) -> Result<()> {
        let gates = self.shape.gates();
        let tiles = self.count().div_ceil(64);
        let bias = self.packed(weights, weights.slots.bias, 2 * gates);
        let down = gates * self.shape.padded();
        let mut mlp = Mlp { shape: self.raw_shape(), bias, filtered: self.rows(filtered), ..mlp };
        match weights.slots.form {
            Form::AnyWidth(slots, _) => {
                mlp.weights = std::array::from_fn(|index| self.packed(weights, slots[index], (2 - index % 2) * down));
                let fixed = self.shape.kernel_for(any_width, self.on.precision, &[64]);
                // SAFETY: each view was checked, and the callers give each kernel those that it uses.
                unsafe { self.on.launch(&TOKENS, fixed.as_deref().unwrap_or(any_width), grid(tiles, 1, 128), &mlp) }
            }
            Form::Width96 { chunks, .. } => {
                assert!(self.shape.is_96(self.on.precision));
                mlp.weights[0] = self.packed(weights, chunks, 3 * down);
                let kernel = self.on.gpu.kernel(&MLP_96, width_96)?;
                // The biases, the weights or a third of them, and in the backward a tile for each warpgroup.
                let tiles_held = if kernel.is_hopper() { 9 } else { 3 } + if mlp.gradients[0] == 0 { 0 } else { 3 };
                let shared_bytes = 16 * GATES + TILE_BYTES * tiles_held;
                let launch = Launch { shared_bytes, ..grid(tiles.min(self.on.gpu.multiprocessors()), 1, 384) };
                // SAFETY: as above.
                unsafe { kernel.launch(launch, &[&mlp]) }
            }
        }
    }
}
