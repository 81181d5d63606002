//! `out = activation(input × weightsᵀ + bias + addend)`, launched from `gemm.cu`.

use anyhow::Result;

use super::context::Tiling;
use super::matrix::{BLOCK_ROWS, padded_rows};
use super::{Bias, GemmContext, Input, Matrix};
use crate::device::{Argument, GpuBuffer, Kernel, Launch, Module, Ptr};

static MODULE: Module = module!("gemm");
/// Up to this many rows narrow tiles are faster, since wide ones are too few to fill the multiprocessors.
const FEW_ROWS: usize = 1024;
/// Up to this K the epilogue takes as long as the mainloop, so a multiprocessor should overlap the two.
const SHORT_K: usize = 256;

/// Which of a GEMM's outputs were positive, one bit each.
pub struct ReluMask(GpuBuffer<u32>);

impl ReluMask {
    pub fn new(ctx: &GemmContext) -> Result<Self> {
        Ok(Self(ctx.gpu.zeros(0)?))
    }

    pub fn bytes(rows: usize, channels: usize) -> usize {
        Self::words(padded_rows(rows), channels) * size_of::<u32>()
    }

    fn words(rows: usize, channels: usize) -> usize {
        rows * channels.next_multiple_of(256) / 32
    }
}

#[derive(Default)]
pub enum Activation<'a> {
    #[default]
    None,
    Relu(&'a mut ReluMask),
    /// Takes the mask that `Relu` saved for an output of the same shape.
    ReluGradient(&'a ReluMask),
    Tanh,
    /// Needs the result of `Tanh`.
    TanhGradient(Matrix<'a>),
}

/// What is applied to a GEMM's accumulators before they are stored.
#[derive(Default)]
pub struct Epilogue<'a> {
    pub bias: Option<Bias<'a>>,
    /// May be the output itself.
    pub addend: Option<Matrix<'a>>,
    pub activation: Activation<'a>,
}

/// `Gemm` in `gemm.cuh`.
#[repr(C)]
pub(super) struct Gemm<'a> {
    input: Input<'a>,
    weights: Matrix<'a>,
    output_planes: u32,
    reversed: u32,
}

/// `LinearEpilogue` in `gemm.cu`.
#[repr(C)]
struct RawEpilogue<'a> {
    bias: Ptr<f32>,
    addend: Matrix<'a>,
    tanh_output: Matrix<'a>,
    out: Matrix<'a>,
    row_major_out: Ptr<f32>,
    relu_mask: Ptr<u32>,
    activation: u32,
    row_major_width: u32,
}

impl Argument for Gemm<'_> {}
impl Argument for RawEpilogue<'_> {}

impl GemmContext {
    /// `out` must not be the input.
    pub fn gemm<'a>(
        &self,
        input: impl Into<Input<'a>>,
        weights: Matrix,
        epilogue: Epilogue,
        out: Matrix,
    ) -> Result<()> {
        let input = input.into();
        assert_eq!(out.rows(), input.rows());
        self.launch_gemm(input, weights, epilogue, out.channels(), (out, Ptr::NULL))
    }

    /// The same with a row-major f32 result, `[padded rows, outputs]`.
    pub fn gemm_row_major(
        &self,
        input: Matrix,
        weights: Matrix,
        epilogue: Epilogue,
        outputs: usize,
        out: &mut GpuBuffer<f32>,
    ) -> Result<()> {
        out.set_len(input.rows() * outputs)?;
        self.launch_gemm(input.into(), weights, epilogue, outputs, (Matrix::ABSENT, out.ptr()))
    }

    fn launch_gemm(
        &self,
        input: Input,
        weights: Matrix,
        epilogue: Epilogue,
        outputs: usize,
        (out, row_major_out): (Matrix, Ptr<f32>),
    ) -> Result<()> {
        let rows = input.rows();
        let has_tanh = matches!(epilogue.activation, Activation::Tanh | Activation::TanhGradient(_));
        let (activation, relu_mask, tanh_output) = match epilogue.activation {
            Activation::None => (0, Ptr::NULL, Matrix::ABSENT),
            Activation::Relu(relu_mask) => {
                relu_mask.0.set_len(ReluMask::words(rows, outputs))?;
                (1, relu_mask.0.ptr(), Matrix::ABSENT)
            }
            Activation::ReluGradient(relu_mask) => {
                assert_eq!(relu_mask.0.len(), ReluMask::words(rows, outputs));
                (2, relu_mask.0.ptr(), Matrix::ABSENT)
            }
            Activation::Tanh => (3, Ptr::NULL, Matrix::ABSENT),
            Activation::TanhGradient(output) => (4, Ptr::NULL, output),
        };
        let addend = epilogue.addend.unwrap_or(Matrix::ABSENT);
        assert!([addend, tanh_output].iter().all(|matrix| matrix.is_absent() || matrix.has_shape(rows, outputs)));
        let bias = epilogue.bias.map_or(Ptr::NULL, |bias| bias.covering(outputs));
        let epilogue = RawEpilogue {
            bias,
            addend,
            tanh_output,
            out,
            row_major_out,
            relu_mask,
            activation,
            row_major_width: outputs as u32,
        };
        let tiling = match self.tiling(outputs) {
            _ if has_tanh || rows <= FEW_ROWS => Tiling::NARROW,
            Tiling(256) if addend.is_absent() && !out.is_absent() && self.suits_pingpong(input, outputs)? => {
                let (launch, gemm) = self.plan_pingpong(input, weights, outputs);
                // SAFETY: as below.
                return unsafe { self.gpu.kernel(&MODULE, "pingpong_gemm")?.launch(launch, &[&gemm, &epilogue]) };
            }
            Tiling(256) if input.channels() <= SHORT_K => Tiling(128),
            tiling => tiling,
        };
        let kernel = self.kernel(&MODULE, &format!("gemm_{}", tiling.0))?;
        let (launch, gemm) = self.plan_gemm(&kernel, tiling, input, weights, outputs);
        // SAFETY: every operand's shape was checked against `rows` and `outputs`.
        unsafe { kernel.launch(launch, &[&gemm, &epilogue]) }
    }

    /// The launch and first argument of any kernel built on `gemm_mainloop`.
    pub(super) fn plan_gemm<'a>(
        &self,
        kernel: &Kernel,
        tiling: Tiling,
        input: Input<'a>,
        weights: Matrix<'a>,
        outputs: usize,
    ) -> (Launch, Gemm<'a>) {
        let across = outputs.div_ceil(tiling.0);
        let resident = tiling.resident_blocks(&self.gpu);
        // With a grid that is a multiple of `across`, each block keeps the same weights for all its tiles.
        let blocks = if resident >= 8 * across { resident / across * across } else { resident };
        let launch = tiling.launch(kernel, [blocks.min(across * input.rows() / BLOCK_ROWS), 1, 1]);
        (launch, self.operands(input, weights, outputs))
    }

    /// Whether `pingpong_mainloop` supports this input, with a grid that leaves little of the card idle.
    pub(super) fn suits_pingpong(&self, input: Input, outputs: usize) -> Result<bool> {
        let is_pingpong = !input.has_tap() && input.channels() <= SHORT_K && input.channels().is_multiple_of(64);
        Ok(is_pingpong && 8 * outputs.div_ceil(256) <= self.gpu.multiprocessors() && self.is_hopper()?)
    }

    /// The launch and first argument of any kernel built on `pingpong_mainloop`.
    pub(super) fn plan_pingpong<'a>(
        &self,
        input: Input<'a>,
        weights: Matrix<'a>,
        outputs: usize,
    ) -> (Launch, Gemm<'a>) {
        let across = outputs.div_ceil(256);
        let blocks = (self.gpu.multiprocessors() / across).min(input.rows() / 64) * across;
        let shared_bytes = (256 + 3 * 64) * SHORT_K * 2;
        (Launch { shared_bytes, early: true, ..Launch::new(blocks, 3 * 128) }, self.operands(input, weights, outputs))
    }

    fn operands<'a>(&self, input: Input<'a>, weights: Matrix<'a>, outputs: usize) -> Gemm<'a> {
        assert!(weights.channels() == input.channels() && weights.rows() >= outputs && outputs.is_multiple_of(32));
        Gemm { input, weights, output_planes: (outputs / 8) as u32, reversed: self.next_direction() }
    }

    /// Whether the driver chose the sm_90a code, which has kernels that the sm_80 code lacks.
    pub fn is_hopper(&self) -> Result<bool> {
        Ok(self.kernel(&MODULE, "gemm_64")?.is_hopper())
    }
}
