//! A checkpoint: everything that the next step depends on.

use anyhow::Result;
use melwave_kernels::elementwise::all_finite;
use serde::{Deserialize, Serialize};

use super::carried;
use crate::config::Config;
use crate::model::{CheckpointFile, Model, Spec};
use crate::report::metrics::Validation;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub config: Config,
    pub spec: Spec,
    pub sources: Sources,
    pub history: History,
    pub state: State,
}

/// Fingerprints of what a run began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub data: String,
    pub valid: Option<String>,
    /// Of the weights of `--init`. Not every release stored it.
    pub init: Option<String>,
}

impl Sources {
    /// In the audio.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let valid = (self.valid != other.valid).then_some("the validation data differs");
        (self.data != other.data).then_some("the training data differs").or(valid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How many steps are done.
    pub step: u64,
    pub loss: Option<f32>,
    pub latest: Option<Validation>,
    pub best: Option<Validation>,
    /// That of the `--init` model, as step 0.
    pub initial: Option<Validation>,
    /// The [`Score::REVISION`](crate::model::Score::REVISION) under which `best` was measured.
    #[serde(default)]
    pub score_revision: u32,
}

/// The first four are in the order of [`Layout::whole`](crate::model::Layout::whole).
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub weights: Vec<f32>,
    pub first_moment: Vec<f32>,
    pub second_moment: Vec<f32>,
    pub ema: Vec<f32>,
    pub carried: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    sources: Sources,
    history: History,
}

impl History {
    /// The last step that was validated, or 0.
    pub fn validated(&self) -> u64 {
        self.latest.as_ref().map_or(0, |latest| latest.step)
    }
}

impl State {
    pub fn fresh(weights: Vec<f32>, config: &Config) -> Self {
        let zeros = || vec![0.0; weights.len()];
        let carried = vec![0.0; carried::table_len(config)];
        Self { first_moment: zeros(), second_moment: zeros(), ema: weights.clone(), weights, carried }
    }

    pub fn is_finite(&self) -> bool {
        self.named().iter().all(|(_, values)| all_finite(values))
    }

    fn named(&self) -> [(&'static str, &[f32]); 5] {
        [
            ("weights", &self.weights),
            ("first_moment", &self.first_moment),
            ("second_moment", &self.second_moment),
            (CheckpointFile::EMA, &self.ema),
            ("carried", &self.carried),
        ]
    }
}

impl Checkpoint {
    /// The EMA weights, which are the ones to synthesize with.
    pub fn model(&self) -> Model {
        Model { spec: self.spec.clone(), weights: self.state.ema.clone() }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let header = Header { sources: self.sources.clone(), history: self.history.clone() };
        CheckpointFile::to_bytes(&self.config, &self.spec, header, &self.state.named())
    }

    /// Its errors are those of [`CheckpointFile::from_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let file = CheckpointFile::from_bytes(bytes)?;
        let Header { sources, history } = Header::deserialize(&file.header)?;
        let len = file.model.weights.len();
        let state = State {
            weights: file.values("weights", len)?,
            first_moment: file.values("first_moment", len)?,
            second_moment: file.values("second_moment", len)?,
            carried: file.values("carried", carried::table_len(&file.config))?,
            ema: file.model.weights,
        };
        Ok(Self { config: file.config, spec: file.model.spec, sources, history, state })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Problem;
    use melwave_kernels::random::Random;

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
        let (bytes, checkpoint) = fixture()?;
        let mut random = Random::new("damage", &[]);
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
}
