//! The classifier's GEMM with the loss and the logits' gradient, launched from `loss.cu`.

use anyhow::Result;

use super::context::Tiling;
use super::matrix::padded_rows;
use super::{Bias, Epilogue, GemmContext, Matrix};
use crate::device::{Argument, GpuBuffer, Launch, Module, Ptr};
use melwave_kernels::Precision;

static MODULE: Module = module!("loss");

pub struct Loss<'a> {
    pub classes: usize,
    pub targets: &'a GpuBuffer<u32>,
    /// Gets each row's negative log-likelihood.
    pub nll: &'a GpuBuffer<f32>,
    /// Gets the logits' gradient, times the given scale.
    pub gradient: Option<(Matrix<'a>, f32)>,
    /// Scratch for the shapes whose logits do not stay in registers.
    pub logits: &'a mut GpuBuffer<f32>,
}

/// `Loss` in `loss.cu`.
#[repr(C)]
struct RawLoss<'a> {
    targets: Ptr<u32>,
    nll: Ptr<f32>,
    gradient: Matrix<'a>,
    rows: u32,
    scale: f32,
}

impl Argument for RawLoss<'_> {}

impl GemmContext {
    /// Whether the logits stay in registers, so that [`Loss::logits`] is not used.
    pub fn fuses_loss(&self, classes: usize) -> bool {
        classes == 256 && self.precision == Precision::Bf16
    }

    /// The loss of the logits `input × weightsᵀ + bias`. The targets must be below `classes`.
    pub fn gemm_loss(&self, input: Matrix, weights: Matrix, bias: Bias, loss: Loss) -> Result<()> {
        let rows = loss.targets.len();
        let classes = loss.classes;
        let (gradient, scale) = loss.gradient.unwrap_or((Matrix::ABSENT, 0.0));
        assert!(loss.nll.len() == rows && input.rows() == padded_rows(rows));
        assert!(gradient.is_absent() || gradient.has_shape(input.rows(), classes));
        let raw = RawLoss { targets: loss.targets.ptr(), nll: loss.nll.ptr(), gradient, rows: rows as u32, scale };
        if self.fuses_loss(classes) {
            let is_pingpong = self.suits_pingpong(input.into(), classes)?;
            let kernel = self.gpu.kernel(&MODULE, if is_pingpong { "pingpong_gemm_loss" } else { "gemm_loss" })?;
            let (launch, gemm) = if is_pingpong {
                self.plan_pingpong(input.into(), weights, classes)
            } else {
                self.plan_gemm(&kernel, Tiling(256), input.into(), weights, classes)
            };
            // SAFETY: the shapes were checked above.
            return unsafe { kernel.launch(launch, &[&gemm, &bias.covering(classes), &raw]) };
        }
        let epilogue = Epilogue { bias: Some(bias), ..Epilogue::default() };
        self.gemm_row_major(input, weights, epilogue, classes, loss.logits)?;
        let arguments: [&dyn Argument; 3] = [&loss.logits.ptr(), &(classes as u32), &raw];
        // SAFETY: the shapes were checked above, and there are exactly eight threads for each row of logits.
        unsafe { self.kernel(&MODULE, "loss")?.launch(Launch::elementwise(8 * input.rows()), &arguments) }
    }
}
