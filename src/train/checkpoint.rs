//! A checkpoint: everything that the next step depends on, as one safetensors file with a checksum.

use anyhow::{Context, Result, ensure};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::carried;
use crate::config::Config;
use crate::error::failure;
use crate::model::{Layout, Model, Spec};

const FORMAT: u64 = 1;
const HEADER_KEY: &str = "melwave_checkpoint";
/// The CRC-32C of the header's text and then of all other tensors, in the order of their names.
const CHECKSUM: &str = "checksum";

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub config: Config,
    pub spec: Spec,
    pub sources: Sources,
    pub history: History,
    pub state: State,
}

/// Fingerprints of what a run reads besides its config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub data: String,
    pub valid: Option<String>,
    pub init: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How many steps are done.
    pub step: u64,
    pub loss: Option<f32>,
    pub latest: Option<Validation>,
    pub best: Option<Validation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub step: u64,
    pub valid_nll: f64,
}

/// The first four are in the order of [`Layout::whole`].
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub weights: Vec<f32>,
    pub first_moment: Vec<f32>,
    pub second_moment: Vec<f32>,
    pub average: Vec<f32>,
    pub carried: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    /// As TOML.
    config: String,
    sources: Sources,
    history: History,
}

impl State {
    pub fn fresh(weights: Vec<f32>, config: &Config) -> Self {
        let zeros = || vec![0.0; weights.len()];
        let carried = vec![0.0; carried::table_len(config)];
        Self { first_moment: zeros(), second_moment: zeros(), average: weights.clone(), weights, carried }
    }

    pub fn is_finite(&self) -> bool {
        self.named().iter().all(|(_, values)| values.iter().fold(true, |all, value| all & value.is_finite()))
    }

    fn named(&self) -> [(&'static str, &[f32]); 5] {
        [
            ("weights", &self.weights),
            ("first_moment", &self.first_moment),
            ("second_moment", &self.second_moment),
            ("average", &self.average),
            ("carried", &self.carried),
        ]
    }
}

impl Checkpoint {
    /// The averaged weights, which are the ones to synthesize with.
    pub fn model(&self) -> Model {
        Model { spec: self.spec.clone(), weights: self.state.average.clone() }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_as(FORMAT)
    }

    fn to_bytes_as(&self, format: u64) -> Result<Vec<u8>> {
        let header =
            Header { format, config: self.config.to_toml(), sources: self.sources.clone(), history: self.history };
        let header = serde_json::to_string(&header)?;
        let statistics = [("mel_mean", &self.spec.mel_mean[..]), ("mel_std", &self.spec.mel_std[..])];
        let view = |(name, values): (&'static str, _)| {
            Ok((name, TensorView::new(Dtype::F32, vec![<[f32]>::len(values)], bytemuck::cast_slice(values))?))
        };
        let mut tensors = self.state.named().into_iter().chain(statistics).map(view).collect::<Result<Vec<_>>>()?;
        let sum = checksum(&header, &tensors).to_le_bytes();
        tensors.push((CHECKSUM, TensorView::new(Dtype::U32, vec![1], &sum)?));
        Ok(safetensors::serialize(tensors, Some([(HEADER_KEY.into(), header)].into()))?)
    }

    /// An error with a remedy is about a sound file of another format; any other says how the bytes are damaged.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (_, metadata) =
            SafeTensors::read_metadata(bytes).ok().context("it is cut short or its header is broken")?;
        let header = metadata.metadata().as_ref().and_then(|keys| keys.get(HEADER_KEY)).context("it has no header")?;
        let tensors = SafeTensors::deserialize(bytes)?;
        let sum = checksum(header, &tensors.iter().collect::<Vec<_>>()).to_le_bytes();
        ensure!(tensors.tensor(CHECKSUM)?.data() == sum, "its checksum is wrong");

        let header: serde_json::Value = serde_json::from_str(header)?;
        if header["format"] != FORMAT {
            let cause = format!("it has format {}, and this release reads format {FORMAT}", header["format"]);
            return Err(failure(cause, "resume with the newer melwave that wrote it"));
        }
        let Header { config, sources, history, .. } = serde_json::from_value(header)?;
        let config = Config::from_toml(&config)?;
        let values = |name: &str, len: usize| {
            let data = tensors.tensor(name)?.data();
            ensure!(data.len() == len * size_of::<f32>(), "its {name} does not fit its config");
            Ok(bytemuck::pod_collect_to_vec(data))
        };
        let spec = Spec::new(&config, (values("mel_mean", config.mel.mels)?, values("mel_std", config.mel.mels)?));
        let len = Layout::whole(&spec).len();
        let state = State {
            weights: values("weights", len)?,
            first_moment: values("first_moment", len)?,
            second_moment: values("second_moment", len)?,
            average: values("average", len)?,
            carried: values("carried", carried::table_len(&config))?,
        };
        Ok(Self { config, spec, sources, history, state })
    }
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
    use crate::random::Random;

    const FIXTURE: &str = "tests/fixtures/run-format-1";

    fn fixture() -> Result<(Vec<u8>, Checkpoint)> {
        let bytes = std::fs::read(format!("{FIXTURE}/checkpoints/step-00000003.safetensors"))?;
        let checkpoint = Checkpoint::from_bytes(&bytes)?;
        Ok((bytes, checkpoint))
    }

    #[test]
    fn format_1_opens_and_its_flat_order_is_still_the_models() -> Result<()> {
        let (_, checkpoint) = fixture()?;
        assert_eq!(checkpoint.history.step, 3);
        assert!(checkpoint.state.carried.iter().any(|&value| value != 0.0));
        assert_eq!(checkpoint.model(), Model::load(FIXTURE.as_ref())?);
        assert_eq!(Checkpoint::from_bytes(&checkpoint.to_bytes()?)?, checkpoint);
        Ok(())
    }

    #[test]
    fn damage_is_noticed_or_harmless() -> Result<()> {
        let ((bytes, checkpoint), mut random) = (fixture()?, Random::new("damage", &[]));
        for _ in 0..1000 {
            assert!(Checkpoint::from_bytes(&bytes[..random.below(bytes.len())]).is_err());
            let mut changed = bytes.clone();
            changed[random.below(bytes.len())] ^= 1 << random.below(8);
            match Checkpoint::from_bytes(&changed) {
                Ok(read) => assert_eq!(read, checkpoint),
                Err(error) => assert!(!error.is::<Problem>(), "{error}"),
            }
        }
        Ok(())
    }

    #[test]
    fn a_later_format_is_not_taken_for_damage() -> Result<()> {
        let error = Checkpoint::from_bytes(&fixture()?.1.to_bytes_as(2)?).unwrap_err();
        assert!(error.is::<Problem>() && error.to_string().contains("format 2"));
        Ok(())
    }
}
