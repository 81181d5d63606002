//! A model file: f32 tensors under PyTorch's names, and the config's sections as JSON under the key `melwave`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use melwave_kernels::elementwise::all_finite;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Map, Value};

use crate::layout::Layout;

pub const HEADER_KEY: &str = "melwave";
/// 1 is a WaveNet or an LSTM, 2 a spectral model, and 3 one with the pitch source.
const FORMATS: [u64; 3] = [1, 2, 3];

/// Errors read on from the file's name, as in `it has no tensor band`.
pub struct ModelFile<'a> {
    pub header: Value,
    tensors: SafeTensors<'a>,
}

impl<'a> ModelFile<'a> {
    /// What a safetensors file's metadata has under `key`.
    pub fn metadata(bytes: &[u8], key: &str) -> Result<Option<String>> {
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        Ok(metadata.metadata().as_ref().and_then(|keys| keys.get(key)).cloned())
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let text = Self::metadata(bytes, HEADER_KEY)?.context("it has no `melwave` header")?;
        let header: Value = serde_json::from_str(&text)?;
        let format = &header["format"];
        ensure!(
            FORMATS.iter().any(|known| *format == *known),
            "it has format {format} and this release reads {FORMATS:?}, so it needs a newer melwave"
        );
        Ok(Self { header, tensors: SafeTensors::deserialize(bytes).map_err(damaged)? })
    }

    pub fn section(&self, name: &str) -> Result<&Map<String, Value>> {
        self.header[name].as_object().with_context(|| format!("its header has no valid `{name}` section"))
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensors.tensor(name).map_err(|_| anyhow!("it has no tensor {name}"))?;
        ensure!(tensor.dtype() == Dtype::F32, "{name} is {:?}, not F32", tensor.dtype());
        ensure!(tensor.shape() == shape, "{name} has shape {:?}, where its header implies {shape:?}", tensor.shape());
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(tensor.data());
        ensure!(all_finite(&values), "{name} has values that are not finite");
        Ok(values)
    }

    /// The tensors of `layout`, end to end. The file may have no further ones but `others`.
    pub fn weights(&self, layout: &Layout, others: &[&str]) -> Result<Vec<f32>> {
        let mut weights = Vec::new();
        for parameter in &layout.parameters {
            weights.extend(self.tensor(&parameter.name, &parameter.shape)?);
        }
        let is_foreign = |name: &&str| layout.find(name).is_none() && !others.contains(name);
        if let Some(name) = self.tensors.names().into_iter().filter(is_foreign).min() {
            bail!("it has a tensor {name}, which the model in its header does not");
        }
        Ok(weights)
    }
}

fn damaged(error: safetensors::SafeTensorError) -> anyhow::Error {
    anyhow!("it is damaged or cut short: {error}")
}
