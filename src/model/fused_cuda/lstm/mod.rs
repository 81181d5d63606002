//! The LSTM on the fused CUDA kernels.

use anyhow::Result;

use crate::config::LstmConfig;
use crate::kernels::cuda::Engine;
use crate::model::{Layout, Spec, Stage};

pub fn stage(_: &Spec, _: LstmConfig, _: &Layout, _: Engine) -> Result<Option<Box<dyn Stage>>> {
    Ok(None)
}
