//! Both models on the fused CPU kernels.

use std::sync::Arc;

use anyhow::Result;
use rayon::ThreadPool;

use super::{Layout, Spec, Stage};
use crate::kernels::Precision;

/// `None` when the kernels do not support the shape.
pub fn stage(
    _spec: &Spec,
    _layout: &Layout,
    _pool: Arc<ThreadPool>,
    _precision: Precision,
) -> Result<Option<Box<dyn Stage>>> {
    Ok(None)
}
