//! The LSTM on the fused CUDA kernels.

mod layers;
#[cfg(test)]
mod tests;

use anyhow::Result;

use self::layers::{Activations, Layers};
use crate::config::LstmConfig;
use crate::device::Buffer;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cuda::Boundary;
use crate::model::autoregressive::cuda::conditioner::{Conditioner, ConditionerWork};
use crate::model::autoregressive::cuda::head::{CudaHead, HeadWork};
use crate::model::autoregressive::cuda::linear::{Embedding, Gemms, dense};
use crate::model::{CarriedState, Given, Layout, Network, Pass, Spec, Wanted};
use melwave_cuda::kernels::{Epilogue, GemmContext, MatrixBuffer, Moments, WeightPlan};

struct Lstm {
    gemms: Gemms,
    hidden: usize,
    hop: usize,
    /// Only in the first group.
    input_layers: Option<(Conditioner, Embedding)>,
    layers: Layers,
    head: Option<CudaHead>,
    lanes: Vec<Lane>,
    /// The group's input or its gradient, in the batch's order of rows. All lanes share it, like the moments.
    input: MatrixBuffer,
    moments: Moments,
}

/// One micro-batch's activations.
struct Lane {
    conditioning: ConditionerWork,
    saved: Activations,
    /// In the batch's order of rows. The backward overwrites it with its gradient.
    output: MatrixBuffer,
    head: HeadWork,
}

impl Lane {
    fn new(ctx: &GemmContext, hop: usize) -> Result<Self> {
        let conditioning = ConditionerWork::new(ctx, hop)?;
        let saved = Activations::new(ctx)?;
        Ok(Self { conditioning, saved, output: ctx.matrix_buffer()?, head: HeadWork::new(ctx)? })
    }
}

/// `None` if the layers are too wide for the card.
pub fn open(spec: &Spec, shape: LstmConfig, layout: &Layout, ctx: GemmContext) -> Result<Option<Box<dyn Network>>> {
    let mut plan = WeightPlan::default();
    let Some(layers) = Layers::new(&mut plan, &ctx, shape, layout)? else { return Ok(None) };
    let input_layers = layout.is_first.then(|| {
        let conditioner = Conditioner::new(&mut plan, &ctx, spec, layout, &dense(layout, "cond.proj"))?;
        anyhow::Ok((conditioner, Embedding::new(&mut plan, &ctx, layout)))
    });
    Ok(Some(Box::new(Lstm {
        hidden: shape.hidden,
        hop: spec.mel.hop,
        input_layers: input_layers.transpose()?,
        layers,
        head: layout.is_last.then(|| CudaHead::new(&mut plan, &ctx, layout)),
        lanes: Vec::new(),
        input: ctx.matrix_buffer()?,
        moments: Moments::new(&ctx)?,
        gemms: Gemms { weights: plan.finish(&ctx)?, ctx },
    })))
}

impl Network for Lstm {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.gemms.weights.load(&self.gemms.ctx, weights.gpu())
    }

    fn forward(&mut self, pass: Pass, input: Given, state: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let gemms = &self.gemms;
        let ctx = &self.gemms.ctx;
        let rows = pass.features.rows();
        let boundary = Boundary([(rows, self.hidden)]);
        ctx.begin_pass();
        while self.lanes.len() <= pass.lane {
            self.lanes.push(Lane::new(ctx, self.hop)?);
        }
        let lane = &mut self.lanes[pass.lane];
        self.layers.prepare(&mut lane.saved, pass, self.hop)?;
        let packing = &lane.saved.packing;
        let packed_input = self.layers.input(&lane.saved, 0);
        if let Some((conditioner, embedding)) = &self.input_layers {
            conditioner.forward(gemms, &mut lane.conditioning, pass.features, None)?;
            let embedded = (pass.features.previous.gpu(), gemms.weights.matrix(embedding.table));
            let conditioning = (&lane.conditioning.edges, &lane.conditioning.row_index);
            packing.first_input(ctx, embedded, conditioning, packed_input)?;
        } else if let Some(input) = input {
            let unpacked = self.input.reshape(rows, self.hidden)?;
            ctx.import(boundary.parts(input)[0], unpacked)?;
            packing.pack(ctx, unpacked, packed_input)?;
        }
        self.layers.forward(gemms, &lane.saved, state.as_deref().map(Buffer::gpu))?;
        let last = lane.output.reshape(rows, self.hidden)?;
        packing.unpack(ctx, self.layers.output(&lane.saved), last)?;
        match &self.head {
            Some(head) => head.forward(gemms, &mut lane.head, pass, last, output),
            None => boundary.write(ctx, [last], output),
        }
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.gemms.weights.begin_gradients()?;
        let gemms = &self.gemms;
        let ctx = &self.gemms.ctx;
        let rows = pass.features.rows();
        let boundary = Boundary([(rows, self.hidden)]);
        ctx.begin_pass();
        let lane = &mut self.lanes[pass.lane];
        let packing = &lane.saved.packing;
        let last = lane.output.view();
        if let Some(head) = &self.head {
            head.backward(gemms, &lane.head, last, Epilogue::default(), last)?;
        } else if let Some(given) = later {
            ctx.import(boundary.parts(given)[0], last)?;
        }
        packing.pack(ctx, last, self.layers.output(&lane.saved))?;
        self.layers.backward(gemms, &lane.saved)?;
        let packed = self.layers.input(&lane.saved, 0);
        let first = self.input.reshape(rows, packed.channels())?;
        packing.unpack(ctx, packed, first)?;
        if let Some((conditioner, embedding)) = &self.input_layers {
            self.moments.reshape(&lane.conditioning.row_index, self.hop, first.channels())?;
            ctx.frame_moments(&lane.conditioning.row_index, first, &self.moments, 0)?;
            let concurrently = || embedding.backward(gemms, pass.features, first);
            conditioner.backward(gemms, &mut lane.conditioning, &self.moments, None, concurrently)?;
        } else if let Some(earlier) = earlier {
            boundary.write(ctx, [first], earlier)?;
        }
        gemms.weights.add_gradients_to(ctx, gradient.gpu())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let ctx = &self.gemms.ctx;
        let extent = Extent::new(items, frames, self.hop, lanes);
        let lane = ctx.matrix_bytes(extent.rows, self.hidden)
            + self.input_layers.as_ref().map_or(0, |(conditioner, _)| conditioner.bytes(ctx, extent))
            + self.head.as_ref().map_or(0, |head| head.bytes(ctx, extent));
        extent.lanes * lane
            + self.layers.bytes(ctx, extent, self.hop)
            + extent.boundary_bytes(extent.rows * self.hidden, self.input_layers.is_some(), self.head.is_some())
            + self.gemms.weights.bytes(extent.training)
    }
}
