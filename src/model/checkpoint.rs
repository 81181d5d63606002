//! The container of a checkpoint: flat f32 tensors, a JSON header and a checksum, as one safetensors file.

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde_json::Value;

use super::{Model, Spec};
use crate::config::Config;
use crate::error::failure;

const FORMAT: u64 = 1;
pub(super) const HEADER_KEY: &str = "melwave_checkpoint";
/// The CRC-32C of the header's text and then of all other tensors, in the order of their names.
const CHECKSUM: &str = "checksum";

pub struct CheckpointFile<'a> {
    pub config: Config,
    /// With the EMA weights, which are the ones to synthesize with.
    pub model: Model,
    pub header: Value,
    tensors: SafeTensors<'a>,
}

#[derive(Serialize)]
struct Header<T> {
    format: u64,
    /// As TOML.
    config: String,
    #[serde(flatten)]
    rest: T,
}

impl<'a> CheckpointFile<'a> {
    /// The tensor of the EMA weights.
    pub const EMA: &'static str = "average";

    pub fn to_bytes(config: &Config, spec: &Spec, rest: impl Serialize, tensors: &[(&str, &[f32])]) -> Result<Vec<u8>> {
        let header = serde_json::to_string(&Header { format: FORMAT, config: config.to_toml(), rest })?;
        serialize(header, &[tensors, &[("mel_mean", &spec.mel_mean), ("mel_std", &spec.mel_std)]].concat())
    }

    /// An error with a remedy is about a sound file of another format; any other says how the bytes are damaged.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let (_, metadata) =
            SafeTensors::read_metadata(bytes).ok().context("it is cut short or its header is broken")?;
        let header = metadata.metadata().as_ref().and_then(|keys| keys.get(HEADER_KEY)).context("it has no header")?;
        let tensors = SafeTensors::deserialize(bytes)?;
        let sum = checksum(header, &tensors.iter().collect::<Vec<_>>()).to_le_bytes();
        ensure!(tensors.tensor(CHECKSUM)?.data() == sum, "its checksum is wrong");

        let header: Value = serde_json::from_str(header)?;
        if header["format"] != FORMAT {
            let cause = format!("it has format {}, and this release reads format {FORMAT}", header["format"]);
            return Err(failure(cause, "resume with the newer melwave that wrote it"));
        }
        let config = Config::from_toml(header["config"].as_str().context("it has no config")?)?;
        let statistic = |name| values(&tensors, name, config.statistics_len());
        let spec = Spec::new(&config, (statistic("mel_mean")?, statistic("mel_std")?));
        let weights = values(&tensors, Self::EMA, spec.layout().len())?;
        Ok(Self { config, model: Model { spec, weights }, header, tensors })
    }

    pub fn values(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        values(&self.tensors, name, len)
    }
}

fn values(tensors: &SafeTensors, name: &str, len: usize) -> Result<Vec<f32>> {
    let data = tensors.tensor(name)?.data();
    ensure!(data.len() == len * size_of::<f32>(), "its {name} does not fit its config");
    Ok(bytemuck::pod_collect_to_vec(data))
}

fn serialize(header: String, tensors: &[(&str, &[f32])]) -> Result<Vec<u8>> {
    let views = tensors.iter().map(|&(name, values)| {
        Ok((name, TensorView::new(Dtype::F32, vec![values.len()], bytemuck::cast_slice(values))?))
    });
    let mut views = views.collect::<Result<Vec<_>>>()?;
    let sum = checksum(&header, &views).to_le_bytes();
    views.push((CHECKSUM, TensorView::new(Dtype::U32, vec![1], &sum)?));
    Ok(safetensors::serialize(views, Some([(HEADER_KEY.into(), header)].into()))?)
}

fn checksum(header: &str, tensors: &[(&str, TensorView)]) -> u32 {
    let mut sorted: Vec<_> = tensors.iter().filter(|(name, _)| *name != CHECKSUM).collect();
    sorted.sort_by_key(|(name, _)| name);
    sorted.iter().fold(crc32c::crc32c(header.as_bytes()), |sum, (_, view)| crc32c::crc32c_append(sum, view.data()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Problem;

    #[test]
    fn a_later_format_is_not_taken_for_damage() -> Result<()> {
        let error = CheckpointFile::from_bytes(&serialize(r#"{"format":2}"#.into(), &[])?).err().unwrap();
        assert!(error.is::<Problem>() && error.to_string().contains("format 2"));
        Ok(())
    }

    #[test]
    fn a_checkpoint_opens_as_the_model_that_was_saved_with_it() -> Result<()> {
        let run = std::path::Path::new("tests/fixtures/run-format-1");
        assert_eq!(Model::load(&run.join("checkpoints/step-00000003.safetensors"))?, Model::load(run)?);
        Ok(())
    }
}
