//! Which models an ONNX graph can hold.

use anyhow::Result;

use super::Model;
use super::spectral::speak_in_onnx;
use crate::architecture::Architecture;
use crate::error::usage;
use crate::onnx::Value;

/// From `[batch, 1, mels, frames]` to `[batch, 1, frames, hop]`.
pub fn onnx_samples<'a>(Model { spec, weights }: &Model, mel: Value<'a>) -> Result<Value<'a>> {
    match spec.model {
        Architecture::Spectral(config) => Ok(speak_in_onnx(config, &spec.mel, weights, mel)),
        Architecture::Wavenet(_) | Architecture::Lstm(_) => {
            let kind = spec.model.kind();
            Err(usage(
                format!("a model of kind {kind} draws one sample at a time, which is far too slow as an ONNX graph"),
                "export a spectral model, or speak this one through melwave's library or a pipe",
            ))
        }
    }
}
