//! Finding, reading and writing `model.safetensors`, for every kind of model.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use melwave_core::file::{HEADER_KEY, ModelFile};
use melwave_core::spectral::SpectralModel;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use super::checkpoint::{self, CheckpointFile};
use super::{Model, Spec};
use crate::architecture::SpectralConfig;
use crate::config::{Config, Overlay};
use crate::error::{failure, usage};
use crate::output;
use crate::wording::shown;

pub const MODEL_FILE: &str = "model.safetensors";
/// The tensors of a model that are not trained.
const STATISTICS: [&str; 2] = ["cond.mean", "cond.std"];
static BUILT_IN_VOICES: [(&str, &[u8]); 2] = [
    ("universal", include_bytes!("../../models/universal.safetensors")),
    ("universal-small", include_bytes!("../../models/universal-small.safetensors")),
];

impl Spec {
    /// The sections of the config that this kind of model has, but for `[train]`.
    pub fn sections(&self) -> Value {
        // Without them the header has just the keys that every reader of format 2 knows.
        let usual = json!(SpectralConfig::new(0, 0, 0, 0));
        let is_unused = |key: &str, value: &Value| !SpectralConfig::FIRST_KEYS.contains(&key) && *value == usual[key];
        let mut model = json!(self.model);
        model.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, value| !is_unused(key, value)));
        let all =
            [("model", model), ("mel", json!(self.mel)), ("audio", json!(self.audio)), ("synth", json!(self.synth))];
        all.into_iter().filter(|(name, _)| self.model.lacks(name).is_none()).collect()
    }

    /// What a file's metadata has under the key `melwave`.
    pub fn header(&self) -> String {
        let mut header = self.sections();
        header["format"] = self.model.file_format().into();
        header.to_string()
    }

    /// The config keys that this model carries.
    pub fn overlay(&self) -> Result<Overlay> {
        overlay_of(&self.sections())
    }
}

fn overlay_of(header: &Value) -> Result<Overlay> {
    let section = |name: &str| {
        let keys: toml::Table = serde_json::from_value(header[name].clone())
            .map_err(|_| anyhow!("its header has no valid `{name}` section"))?;
        Ok((name.to_string(), keys.into()))
    };
    let names = [("model", true), ("mel", true), ("audio", header["format"] == 1), ("synth", false)];
    let names = names.into_iter().filter(|(name, is_required)| *is_required || header.get(name).is_some());
    Ok(Overlay::from_sections(Overlay::MODEL_HEADER, names.map(|(name, _)| name).map(section).collect::<Result<_>>()?))
}

impl Model {
    /// The file that `path` stands for: itself, or the model of a run folder.
    pub fn file_of(path: &Path) -> PathBuf {
        if path.is_dir() { path.join(MODEL_FILE) } else { path.into() }
    }

    /// Whether `path` means a built-in voice, as its name does unless a model of that name is there.
    pub fn is_built_in(path: &Path) -> bool {
        Self::built_in_file(path).is_some()
    }

    fn built_in_file(path: &Path) -> Option<&'static [u8]> {
        let voice = BUILT_IN_VOICES.iter().find(|(name, _)| path.as_os_str() == *name);
        voice.filter(|_| !Self::file_of(path).exists()).map(|(_, file)| *file)
    }

    pub fn load(path: &Path) -> Result<Self> {
        if let Some(file) = Self::built_in_file(path) {
            return Self::from_bytes(file);
        }
        let file = Self::file_of(path);
        let remedy = "name a model.safetensors or checkpoint that `melwave train` wrote, its run folder, universal or universal-small";
        if !file.exists() {
            let what = if path.is_dir() { "holds no model.safetensors" } else { "does not exist" };
            return Err(usage(format!("the model {} {what}", shown(path)), remedy));
        }
        let model = read(&file).and_then(|bytes| Self::from_bytes(&bytes));
        model.map_err(|error| failure(format!("cannot load the model {}: {error:#}", shown(&file)), remedy))
    }

    /// Replaces the file whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        output::write_synced(path, &self.to_bytes()?)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let layout = self.spec.layout();
        let spec = &self.spec;
        let trained =
            layout.parameters.iter().map(|own| (own.name.as_str(), own.shape.clone(), &self.weights[own.range()]));
        let fixed =
            STATISTICS.into_iter().zip([&spec.mel_mean, &spec.mel_std]).filter(|(_, values)| !values.is_empty());
        let tensors = trained.chain(fixed.map(|(name, values)| (name, vec![values.len()], values.as_slice())));
        let views = tensors
            .map(|(name, shape, values)| Ok((name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values))?)));
        let metadata = [(HEADER_KEY.to_string(), spec.header())].into();
        Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if ModelFile::metadata(bytes, checkpoint::HEADER_KEY)?.is_some() {
            return Ok(CheckpointFile::from_bytes(bytes)?.model);
        }
        let file = ModelFile::from_bytes(bytes)?;
        if file.header["model"]["kind"] == SpectralModel::KIND {
            return Ok(SpectralModel::from_file(&file)?.into());
        }
        let config = Config::resolve(&[overlay_of(&file.header)?])?;
        let [mean, std] = STATISTICS.map(|name| file.tensor(name, &[config.statistics_len()]));
        let spec = Spec::new(&config, (mean?, std?));
        ensure!(spec.mel_std.iter().all(|&std| std > 0.0), "cond.std has values that are not above 0");
        Ok(Self { weights: file.weights(&spec.layout(), &STATISTICS)?, spec })
    }
}

/// Looks at the first bytes before it reads what may be a huge file of another kind.
fn read(path: &Path) -> Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    (&mut file).take(9).read_to_end(&mut bytes)?;
    match bytes.as_slice() {
        [_, _, _, _, 0, 0, 0, 0, b'{'] => file.read_to_end(&mut bytes)?,
        [b'P', b'K', ..] | [0x80, ..] => bail!("it is a PyTorch pickle or an archive, not a safetensors file"),
        b"version h" => bail!("it is a Git LFS pointer; `git lfs pull` fetches the file itself"),
        _ => bail!("it is not a safetensors file"),
    };
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::testing;
    use melwave_kernels::random::Random;

    fn tiny() -> Model {
        Model::initial(testing::wavenet(2, 2, 3, 4, 2).with_bits(6), 0)
    }

    #[test]
    fn a_saved_model_comes_back_the_same_from_its_file_or_folder() -> Result<()> {
        let folder = tempfile::tempdir()?;
        for model in [tiny(), Model::initial(testing::lstm(3, 4, 2, 0.1, 5, 2).with_hop(200), 1)] {
            model.save(&folder.path().join(MODEL_FILE))?;
            assert_eq!(Model::load(folder.path())?, model);
            assert_eq!(folder.path().read_dir()?.count(), 1);
        }
        Ok(())
    }

    #[test]
    fn a_file_that_does_not_match_its_header_is_refused_with_the_reason() -> Result<()> {
        let bytes = tiny().to_bytes()?;
        for (from, to, reason) in [
            (r#"\"format\":1"#, r#"\"format\":9"#, "needs a newer melwave"),
            (r#"\"residual\":3"#, r#"\"residual\":4"#, "cond.proj.weight has shape [12, 2], where its header implies"),
            (r#"\"layers\":2"#, r#"\"layers\":0"#, "model.layers is 0"),
            ("skip.bias", "skip.bios", "it has no tensor skip.bias"),
            ("melwave", "another", "no `melwave` header"),
        ] {
            let mut changed = bytes.clone();
            let start = bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
            changed[start..][..to.len()].copy_from_slice(to.as_bytes());
            let error = Model::from_bytes(&changed).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
        let mut broken = tiny();
        broken.weights[0] = f32::NAN;
        assert!(Model::from_bytes(&broken.to_bytes()?).unwrap_err().to_string().contains("not finite"));
        Ok(())
    }

    #[test]
    fn damage_gives_an_error_or_a_consistent_model() -> Result<()> {
        let bytes = tiny().to_bytes()?;
        let mut random = Random::new("damage", &[]);
        let header = usize::from(u16::from_le_bytes([bytes[0], bytes[1]]));
        for _ in 0..2000 {
            assert!(Model::from_bytes(&bytes[..random.below(bytes.len())]).is_err());
            let mut changed = bytes.clone();
            changed[random.below(header)] = b"0123456789-e.\",{}[x"[random.below(19)];
            if let Ok(model) = Model::from_bytes(&changed) {
                assert_eq!(model.weights.len(), model.spec.layout().len());
            }
        }
        Ok(())
    }
}
