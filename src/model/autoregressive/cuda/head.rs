//! The two last layers of either model, and the loss.

use anyhow::Result;

use super::linear::{Gemms, Linear, dense};
use crate::device::Buffer;
use crate::model::autoregressive::Extent;
use crate::model::{Layout, Pass};
use melwave_cuda::device::GpuBuffer;
use melwave_cuda::kernels::{
    Activation, Epilogue, GemmContext, Loss, Matrix, MatrixBuffer, ReluMask, WeightPlan, padded_rows,
};

pub struct CudaHead {
    hidden: Linear,
    out: Linear,
}

pub struct HeadWork {
    /// The backward overwrites it with its gradient.
    hidden: MatrixBuffer,
    relu_mask: ReluMask,
    logits: GpuBuffer<f32>,
    logits_gradient: MatrixBuffer,
}

impl HeadWork {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        let hidden = ctx.matrix_buffer()?;
        let logits_gradient = ctx.matrix_buffer()?;
        Ok(Self { hidden, relu_mask: ReluMask::new(ctx)?, logits: ctx.gpu.zeros(0)?, logits_gradient })
    }
}

impl CudaHead {
    pub fn new(plan: &mut WeightPlan, ctx: &GemmContext, layout: &Layout) -> Self {
        let [hidden, out] = ["head.hidden", "head.out"].map(|name| Linear::new(plan, ctx, &dense(layout, name)));
        Self { hidden, out }
    }

    /// Overwrites `nll` with each row's loss.
    pub fn forward(
        &self,
        gemms: &Gemms,
        work: &mut HeadWork,
        pass: Pass,
        input: Matrix,
        nll: &mut Buffer<f32>,
    ) -> Result<()> {
        let rows = pass.features.rows();
        let classes = self.out.outputs;
        let hidden = work.hidden.reshape(rows, self.hidden.outputs)?;
        self.hidden.forward(gemms, input, None, Activation::Relu(&mut work.relu_mask), hidden)?;
        nll.set_len(rows)?;
        let gradient = match pass.training {
            Some(training) => Some((work.logits_gradient.reshape(rows, classes)?, training.loss_scale)),
            None => None,
        };
        let loss =
            Loss { classes, targets: pass.features.targets.gpu(), nll: nll.gpu(), gradient, logits: &mut work.logits };
        gemms.ctx.gemm_loss(hidden, gemms.weights.matrix(self.out.matrix), gemms.weights.bias(self.out.bias), loss)
    }

    /// Writes the input's gradient, after `epilogue`, to `out`, which may be the input itself.
    pub fn backward(
        &self,
        gemms: &Gemms,
        work: &HeadWork,
        input: Matrix,
        epilogue: Epilogue,
        out: Matrix,
    ) -> Result<()> {
        let hidden = work.hidden.view();
        let through_relu = Epilogue { activation: Activation::ReluGradient(&work.relu_mask), ..Epilogue::default() };
        self.out.backward(gemms, hidden, work.logits_gradient.view(), through_relu, hidden)?;
        self.hidden.backward(gemms, input, hidden, epilogue, out)
    }

    /// Of one [`HeadWork`].
    pub fn bytes(&self, ctx: &GemmContext, extent: Extent) -> usize {
        let rows = extent.rows;
        let hidden = self.hidden.outputs;
        let classes = self.out.outputs;
        let logits = if ctx.fuses_loss(classes) { 0 } else { padded_rows(rows) * classes * size_of::<f32>() };
        ctx.matrix_bytes(rows, hidden + extent.if_training(classes)) + ReluMask::bytes(rows, hidden) + logits
    }
}
