//! The gate for any shape and precision, launched from `gate.cu`.

use anyhow::Result;

use super::Layer;
use crate::device::cuda::{Argument, Module};
use crate::kernels::Precision;
use crate::kernels::cuda::engine::Tiling;
use crate::kernels::cuda::timetable::Timeline;
use crate::kernels::cuda::{Edges, Engine, Matrix};

static MODULE: Module = module!("wavenet/gate");

/// As in `gate.cu`.
#[repr(C)]
struct GateFinish<'a> {
    time: Timeline<'a>,
    edges: Edges<'a>,
    z: Matrix<'a>,
    sums_gradient: Matrix<'a>,
}

impl Argument for GateFinish<'_> {}

impl Engine {
    /// Writes `layer.z`. Given `sums_gradient`, it first reads z's gradient there and carries it through the gate.
    pub fn gate(&self, layer: &Layer, sums_gradient: Option<Matrix>) -> Result<()> {
        let (rows, outputs) = (layer.x.rows(), 2 * layer.checked_width());
        assert!(sums_gradient.is_none_or(|gradient| gradient.has_shape(rows, outputs)));
        let tiling = if self.precision == Precision::F32 { Tiling::NARROW } else { Tiling(128) };
        let kernel = self.kernel(&MODULE, &format!("gate_{}", tiling.0))?;
        let (launch, product) = self.plan_product(&kernel, tiling, layer.taps(), layer.gate_weights, outputs);
        let sums_gradient = sums_gradient.unwrap_or(Matrix::ABSENT);
        // SAFETY: the shapes were checked above.
        unsafe {
            kernel.launch(
                launch,
                &[&product, &GateFinish { time: layer.time, edges: layer.edges, z: layer.z, sums_gradient }],
            )
        }
    }
}
