//! The gate for any shape and precision, launched from `gate.cu`.

use anyhow::Result;

use super::LayerOperands;
use crate::device::{Argument, Module};
use crate::kernels::context::Tiling;
use crate::kernels::row_index::RowIndexView;
use crate::kernels::{Edges, GemmContext, Matrix};
use melwave_kernels::Precision;

static MODULE: Module = module!("wavenet/gate");

/// As in `gate.cu`.
#[repr(C)]
struct GateEpilogue<'a> {
    row_index: RowIndexView<'a>,
    edges: Edges<'a>,
    z: Matrix<'a>,
    preact_grad: Matrix<'a>,
}

impl Argument for GateEpilogue<'_> {}

impl GemmContext {
    /// Writes `layer.z`. With `preact_grad`, it first reads z's gradient from there and writes the gate's backward.
    pub fn gate(&self, layer: &LayerOperands, preact_grad: Option<Matrix>) -> Result<()> {
        let rows = layer.x.rows();
        let outputs = 2 * layer.checked_width();
        assert!(preact_grad.is_none_or(|gradient| gradient.has_shape(rows, outputs)));
        let tiling = if self.precision == Precision::F32 { Tiling::NARROW } else { Tiling(128) };
        let kernel = self.kernel(&MODULE, &format!("gate_{}", tiling.0))?;
        let (launch, gemm) = self.plan_gemm(&kernel, tiling, layer.taps(), layer.gate_weights, outputs);
        let preact_grad = preact_grad.unwrap_or(Matrix::ABSENT);
        let epilogue = GateEpilogue { row_index: layer.row_index, edges: layer.edges, z: layer.z, preact_grad };
        // SAFETY: the shapes were checked above.
        unsafe { kernel.launch(launch, &[&gemm, &epilogue]) }
    }
}
