//! The WaveNet on the fused CUDA kernels.

mod backward;
mod layers;
#[cfg(test)]
mod tests;
mod weight_maps;

use anyhow::Result;

use self::backward::{BackwardScratch, Inputs};
use self::layers::{Activations, Layers};
use self::weight_maps::WeightMaps;
use crate::config::WavenetConfig;
use crate::device::Buffer;
use crate::model::autoregressive::Extent;
use crate::model::autoregressive::cuda::Boundary;
use crate::model::autoregressive::cuda::conditioner::{Conditioner, ConditionerWork};
use crate::model::autoregressive::cuda::head::{CudaHead, HeadWork};
use crate::model::autoregressive::cuda::linear::{Embedding, Gemms, Linear};
use crate::model::{CarriedState, Given, Layout, Network, Pass, Spec, Wanted};
use melwave_cuda::kernels::{Activation, Epilogue, GemmContext, MatrixBuffer, ReluMask, WeightPlan};

pub struct Wavenet {
    gemms: Gemms,
    shape: WavenetConfig,
    hop: usize,
    conditioner: Conditioner,
    embedding: Option<Embedding>,
    layers: Layers,
    skip: Linear,
    head: Option<CudaHead>,
    lanes: Vec<Lane>,
    scratch: BackwardScratch,
}

/// One micro-batch's activations. The backward overwrites `skip_sum` with its gradient.
struct Lane {
    conditioning: ConditionerWork,
    xs: MatrixBuffer,
    zs: MatrixBuffer,
    sigmoids: MatrixBuffer,
    skip_sum: MatrixBuffer,
    skip_mask: ReluMask,
    head: HeadWork,
}

impl Lane {
    fn new(ctx: &GemmContext, hop: usize) -> Result<Self> {
        Ok(Self {
            conditioning: ConditionerWork::new(ctx, hop)?,
            xs: ctx.matrix_buffer()?,
            zs: ctx.matrix_buffer()?,
            sigmoids: ctx.matrix_buffer()?,
            skip_sum: ctx.matrix_buffer()?,
            skip_mask: ReluMask::new(ctx)?,
            head: HeadWork::new(ctx)?,
        })
    }
}

impl Wavenet {
    pub fn new(spec: &Spec, shape: WavenetConfig, layout: &Layout, ctx: GemmContext) -> Result<Self> {
        let mut plan = WeightPlan::default();
        let maps = WeightMaps { shape, layout };
        Ok(Self {
            shape,
            hop: spec.mel.hop,
            conditioner: Conditioner::new(&mut plan, &ctx, spec, layout, &maps.projection())?,
            embedding: layout.is_first.then(|| Embedding::new(&mut plan, &ctx, layout)),
            layers: Layers::new(&mut plan, &ctx, maps, spec.mel.hop)?,
            skip: Linear::new(&mut plan, &ctx, &maps.skip()),
            head: layout.is_last.then(|| CudaHead::new(&mut plan, &ctx, layout)),
            lanes: Vec::new(),
            scratch: BackwardScratch::new(&ctx)?,
            gemms: Gemms { weights: plan.finish(&ctx)?, ctx },
        })
    }

    /// The residual stream, the skip sum and the conditioner's hidden layer.
    fn boundary(&self, rows: usize, edges: usize) -> Boundary<3> {
        Boundary([(rows, self.shape.residual), (rows, self.shape.skip), (edges, self.shape.cond)])
    }
}

impl Network for Wavenet {
    fn load_weights(&mut self, weights: &Buffer<f32>) -> Result<()> {
        self.gemms.weights.load(&self.gemms.ctx, weights.gpu())
    }

    fn forward(&mut self, pass: Pass, input: Given, _: CarriedState, output: &mut Buffer<f32>) -> Result<()> {
        let gemms = &self.gemms;
        let ctx = &self.gemms.ctx;
        let features = pass.features;
        let boundary = self.boundary(features.rows(), features.edges());
        ctx.begin_pass();
        while self.lanes.len() <= pass.lane {
            self.lanes.push(Lane::new(ctx, self.hop)?);
        }
        let lane = &mut self.lanes[pass.lane];
        let given = input.map(|input| boundary.parts(input));
        let xs = lane.xs.reshape(features.rows(), self.layers.x_channels(pass.training.is_some()))?;
        let zs = lane.zs.reshape(features.rows(), self.layers.z_channels())?;
        let sigmoids = lane.sigmoids.reshape(features.rows(), self.layers.sigmoid_channels(pass.training.is_some()))?;
        let skip_sum = lane.skip_sum.reshape(features.rows(), self.shape.skip)?;

        self.conditioner.forward(gemms, &mut lane.conditioning, features, given.map(|[.., hidden]| hidden))?;
        if let Some(embedding) = &self.embedding {
            ctx.embed(features.previous.gpu(), gemms.weights.matrix(embedding.table), self.layers.x(xs, 0))?;
        } else if let Some([given_x, given_skip, _]) = given {
            ctx.import(given_x, self.layers.x(xs, 0))?;
            ctx.import(given_skip, skip_sum)?;
        }
        self.layers.forward(gemms, &Activations { xs, zs, sigmoids, conditioning: &lane.conditioning })?;
        let earlier_sum = given.map(|_| skip_sum);
        if let Some(head) = &self.head {
            self.skip.forward(gemms, zs, earlier_sum, Activation::Relu(&mut lane.skip_mask), skip_sum)?;
            return head.forward(gemms, &mut lane.head, pass, skip_sum, output);
        }
        self.skip.forward(gemms, zs, earlier_sum, Activation::None, skip_sum)?;
        boundary.write(ctx, [self.layers.output(xs), skip_sum, lane.conditioning.hidden.view()], output)
    }

    fn backward(&mut self, pass: Pass, later: Given, earlier: Wanted, gradient: &mut Buffer<f32>) -> Result<()> {
        self.gemms.weights.begin_gradients()?;
        let gemms = &self.gemms;
        let ctx = &self.gemms.ctx;
        let features = pass.features;
        let boundary = self.boundary(features.rows(), features.edges());
        ctx.begin_pass();
        let lane = &mut self.lanes[pass.lane];
        let given = later.map(|given| boundary.parts(given));
        let xs = lane.xs.view();
        let zs = lane.zs.view();
        let skip_sum = lane.skip_sum.view();

        if let Some(head) = &self.head {
            let through_relu =
                Epilogue { activation: Activation::ReluGradient(&lane.skip_mask), ..Epilogue::default() };
            head.backward(gemms, &lane.head, skip_sum, through_relu, skip_sum)?;
        } else if let Some([_, given_skip, _]) = given {
            ctx.import(given_skip, skip_sum)?;
        }
        ctx.weight_grad(skip_sum, zs, gemms.weights.partials(self.skip.gradient))?;
        let saved = Activations { xs, zs, sigmoids: lane.sigmoids.view(), conditioning: &lane.conditioning };
        let skips_transposed = gemms.weights.matrix(self.skip.transposed);
        let inputs = Inputs { gemms, saved: &saved, output: given.map(|[x, ..]| x), skip_sum, skips_transposed };
        self.layers.backward(inputs, &mut self.scratch)?;
        let x_gradient = self.scratch.input_gradient(&self.layers);
        let concurrently =
            || self.embedding.iter().try_for_each(|embedding| embedding.backward(gemms, features, x_gradient));
        let moments = &self.scratch.moments;
        let from_later = given.map(|[.., hidden]| hidden);
        let hidden_gradient =
            self.conditioner.backward(gemms, &mut lane.conditioning, moments, from_later, concurrently)?;
        if let Some(earlier) = earlier {
            boundary.write(ctx, [x_gradient, skip_sum, hidden_gradient], earlier)?;
        }
        gemms.weights.add_gradients_to(ctx, gradient.gpu())
    }

    fn bytes(&self, items: usize, frames: usize, lanes: usize) -> usize {
        let ctx = &self.gemms.ctx;
        let layers = &self.layers;
        let skip = self.shape.skip;
        let extent @ Extent { rows, edges, training, .. } = Extent::new(items, frames, self.hop, lanes);
        let channels = layers.x_channels(training) + layers.z_channels() + layers.sigmoid_channels(training) + skip;
        let lane = ctx.matrix_bytes(rows, channels)
            + self.conditioner.bytes(ctx, extent)
            + self.head.as_ref().map_or(0, |head| head.bytes(ctx, extent) + ReluMask::bytes(rows, skip));
        extent.lanes * lane
            + extent.if_training(layers.scratch_bytes(ctx, rows, self.hop))
            + extent.boundary_bytes(self.boundary(rows, edges).len(), self.embedding.is_some(), self.head.is_some())
            + self.gemms.weights.bytes(training)
    }
}
