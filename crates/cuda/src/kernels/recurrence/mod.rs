//! The LSTM's time loop: one persistent kernel for each layer's forward, and one for its backward. `cluster.cuh`
//! describes how the work is divided, and `model::lstm::cuda` holds the tests.
//!
//! All matrices have their rows in the order of a [`Packing`]. The gates' columns go by unit and then by gate.

mod packing;

use anyhow::Result;

use self::packing::Group;
pub use self::packing::Packing;
use super::{GemmContext, Matrix, WeightMap, padded_width};
use crate::device::{Argument, GpuBuffer, Launch, Module, Ptr};
use melwave_kernels::random::dropout_rule;

static FORWARD: Module = module!("recurrence/forward");
static BACKWARD: Module = module!("recurrence/backward");
const WARPS: usize = 8;
const THREADS: usize = 32 * WARPS;
/// The planes of 8 units that a block may own. Fewer are faster, as long as all clusters fit on the card at once.
const FEW_PLANES: usize = 2;
const MANY_PLANES: usize = 5;
/// The clusters that a typical batch needs.
const USUAL_CLUSTERS: usize = 8;

/// One layer's matrices.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RecurrenceOperands<'a> {
    /// The recurrent weights, in the order for this direction.
    pub weights: Matrix<'a>,
    /// The input GEMM's part of the pre-activations. A training forward overwrites it with the gates' derivatives, and
    /// the backward with the pre-activations' gradient.
    pub gates: Matrix<'a>,
    /// After dropout. In the backward, its gradient.
    pub output: Matrix<'a>,
    /// `h` before each step. Absent when only scoring, like the next two.
    pub previous: Matrix<'a>,
    /// `1 - forget gate`, which bf16 holds precisely when the gate is near 1.
    pub forget_complement: Matrix<'a>,
    /// The derivative of `h` by `c`.
    pub dh_dc: Matrix<'a>,
}

#[derive(Clone, Copy)]
pub struct Dropout<'a> {
    pub rate: f64,
    /// From `first` on, a key for each item.
    pub keys: &'a GpuBuffer<u32>,
    pub first: usize,
}

/// `[items, layers, h then c, hidden]`, of which the loop reads and overwrites one layer.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub values: &'a GpuBuffer<f32>,
    pub layer: usize,
    pub layers: usize,
}

/// As in `cluster.cuh`. Optional pointers are null.
#[repr(C)]
struct Loop<'a> {
    layer: RecurrenceOperands<'a>,
    groups: Ptr<Group>,
    mailboxes: Ptr<u8>,
    dropout_keys: Ptr<u32>,
    state: Ptr<f32>,
    group_count: u32,
    hidden: u32,
    state_pitch: u32,
    dropout_threshold: u32,
    dropout_scale: f32,
}

impl Argument for Loop<'_> {}

pub struct Recurrence {
    hidden: usize,
    /// Planes per block.
    planes: usize,
    /// Blocks per cluster.
    blocks: usize,
    mailboxes: GpuBuffer<u8>,
}

impl Recurrence {
    /// `None` if one cluster would need more multiprocessors than the card has.
    pub fn new(ctx: &GemmContext, hidden: usize) -> Result<Option<Self>> {
        let blocks_of = |planes| padded_width(hidden).div_ceil(8 * planes);
        let available = ctx.gpu.multiprocessors();
        let planes = if USUAL_CLUSTERS * blocks_of(FEW_PLANES) <= available { FEW_PLANES } else { MANY_PLANES };
        let recurrence = Self { hidden, planes, blocks: blocks_of(planes), mailboxes: ctx.gpu.zeros(0)? };
        Ok((recurrence.blocks <= available).then_some(recurrence))
    }

    /// The most that the mailboxes hold: on each multiprocessor, one sender's two buffers.
    pub fn bytes(&self, ctx: &GemmContext) -> usize {
        ctx.gpu.multiprocessors() * 2 * padded_width(self.hidden) * 8 * ctx.precision.bytes()
    }

    /// The values in a thread's row of the weights.
    fn own_weights(&self) -> usize {
        let slices = (padded_width(self.hidden) / 16).div_ceil(WARPS).next_multiple_of(self.planes);
        padded_width(slices * 2 * self.planes * 8)
    }

    /// Reorders the recurrent weights, `[4 × unit + gate, input]`, into mma fragments for the forward and the backward.
    pub fn arrange<'a>(&self, recurrent: &'a WeightMap) -> [WeightMap<'a>; 2] {
        let planes = self.planes;
        let width = padded_width(self.hidden);
        [false, true].map(|is_backward| {
            WeightMap::new(self.blocks * THREADS, self.own_weights(), move |thread, index| {
                let lane = thread % 32;
                let value = index % 8;
                let tile = index / 8 % (2 * planes);
                // The position in the 16 × 16 tile, in mma's fragment layout.
                let row = lane / 4 + value / 2 % 2 * 8;
                let column = lane % 4 * 2 + value % 2 + value / 4 * 8;
                let own_units = (thread / THREADS * planes + tile / 2) * 8;
                let slice = 16 * (index / (16 * planes) * WARPS + thread % THREADS / 32);
                let (unit, gate, input) = if is_backward {
                    (own_units + lane % 4 * 2 + tile % 2, value / 4 * 2 + value % 2, slice + row)
                } else {
                    (own_units + row % 8, tile % 2 * 2 + row / 8, slice + column)
                };
                if input < width { recurrent.weight(4 * unit + gate, input) } else { None }
            })
        })
    }

    pub fn forward(
        &mut self,
        ctx: &GemmContext,
        packing: &Packing,
        layer: RecurrenceOperands,
        dropout: Option<Dropout>,
        state: Option<State>,
    ) -> Result<()> {
        let mut job = self.job(packing, layer, dropout);
        if let Some(State { values, layer, layers }) = state {
            let pitch = layers * 2 * self.hidden;
            assert!(layer < layers && values.len() == packing.items() * pitch);
            (job.state, job.state_pitch) = (values.ptr().add(layer * 2 * self.hidden), pitch as u32);
        }
        self.launch(ctx, (&FORWARD, "forward"), job, 1)
    }

    pub fn backward(
        &mut self,
        ctx: &GemmContext,
        packing: &Packing,
        layer: RecurrenceOperands,
        dropout: Option<Dropout>,
    ) -> Result<()> {
        assert!(!layer.previous.is_absent());
        self.launch(ctx, (&BACKWARD, "backward"), self.job(packing, layer, dropout), self.blocks)
    }

    fn job<'a>(&self, packing: &Packing, layer: RecurrenceOperands<'a>, dropout: Option<Dropout>) -> Loop<'a> {
        let rows = packing.padded_rows();
        let width = padded_width(self.hidden);
        let kept = [layer.previous, layer.forget_complement, layer.dh_dc];
        assert!(layer.weights.has_shape(self.blocks * THREADS, self.own_weights()));
        assert!(layer.gates.has_shape(rows, 4 * width) && layer.output.has_shape(rows, width));
        assert!(layer.previous.is_absent() || kept.iter().all(|matrix| matrix.has_shape(rows, width)));
        assert!(dropout.is_none_or(|dropout| dropout.first + packing.items() <= dropout.keys.len()));
        let (dropout_threshold, dropout_scale) = dropout_rule(dropout.map_or(0.0, |dropout| dropout.rate));
        Loop {
            layer,
            groups: packing.groups.ptr(),
            mailboxes: Ptr::NULL,
            dropout_keys: dropout.map_or(Ptr::NULL, |dropout| dropout.keys.ptr().add(dropout.first)),
            state: Ptr::NULL,
            group_count: packing.groups.len() as u32,
            hidden: self.hidden as u32,
            state_pitch: 0,
            dropout_threshold,
            dropout_scale,
        }
    }

    /// Each unit receives from `senders` blocks per step.
    fn launch(&mut self, ctx: &GemmContext, (module, name): (&Module, &str), job: Loop, senders: usize) -> Result<()> {
        let clusters = (ctx.gpu.multiprocessors() / self.blocks).min(job.group_count as usize);
        self.mailboxes.set_len(clusters * 2 * senders * padded_width(self.hidden) * 8 * ctx.precision.bytes())?;
        self.mailboxes.fill_zero()?;
        // A cooperative grid starts only when all of it fits, so two replicas on one card cannot starve each other.
        let launch = Launch { blocks: [self.blocks, clusters, 1], cooperative: true, ..Launch::new(0, THREADS) };
        let kernel = ctx.kernel(module, &format!("{name}_{}", self.planes))?;
        // SAFETY: `job` checked every shape against the packing, and the mailboxes were sized above.
        unsafe { kernel.launch(launch, &[&Loop { mailboxes: self.mailboxes.ptr(), ..job }]) }
    }
}
