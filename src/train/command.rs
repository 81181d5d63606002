//! What a `train` command names. A run remembers it in `command.json`, so that a resume may leave any of it out.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::{Layer, built_in};
use crate::error::failure;
use crate::mel_array::MelLayout;
use crate::model::Model;
use crate::wording::shown;

pub const FILE_NAME: &str = "command.json";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub inputs: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    pub audio_dir: Option<PathBuf>,
    pub mels: Option<PathBuf>,
    pub layout: Option<MelLayout>,
    pub init: Option<PathBuf>,
    pub config_file: Option<Layer>,
    /// The layers that beat the file. The run has them in its config.
    pub overrides: Vec<Layer>,
    pub strict: bool,
    pub trust_mels: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Remembered {
    format: u64,
    inputs: Vec<StoredPath>,
    valid: Vec<StoredPath>,
    audio_dir: Option<StoredPath>,
    mels: Option<StoredPath>,
    frames_first: Option<bool>,
    init: Option<StoredPath>,
    /// The keys that `--config` had.
    config_file: toml::Table,
}

/// Absolute, so that it holds in any working directory.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredPath {
    fn new(path: impl AsRef<Path>) -> Self {
        let path = absolute(&path).unwrap_or_else(|_| path.as_ref().into()).into_os_string();
        path.into_string().map_or_else(|bytes| Self::Bytes(bytes.into_vec()), Self::Text)
    }

    fn path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

impl Remembered {
    /// A run without the file remembers nothing.
    pub fn read(run: &Path) -> Result<Self> {
        let path = run.join(FILE_NAME);
        let read = || match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => {
                let json: serde_json::Value = serde_json::from_slice(&bytes?)?;
                ensure!(json["format"] == FORMAT, "it has format {}, and this release reads {FORMAT}", json["format"]);
                Ok(serde_json::from_value(json)?)
            }
        };
        let remedy = "move it away and repeat the run's whole first command";
        read().map_err(|error: anyhow::Error| failure(format!("cannot read {}: {error}", shown(&path)), remedy))
    }
}

impl Command {
    pub fn layers(&self) -> Vec<Layer> {
        self.config_file.iter().chain(&self.overrides).cloned().collect()
    }

    /// The layers that go on top of a run's config. A key that the file already had says nothing new, and must not
    /// undo a flag that beat it then, such as `--steps`.
    pub(super) fn changes_since(&self, earlier: &Remembered) -> Vec<Layer> {
        let mut layers = self.layers();
        if let Some(file) = layers.first_mut().filter(|_| self.config_file.is_some()) {
            let is_built_in = built_in(&file.origin).is_some();
            file.keys.retain(|key, value| {
                earlier.config_file.get(key) != Some(value) && !(is_built_in && key == "train.steps")
            });
        }
        layers
    }

    pub(super) fn fill_in(&mut self, earlier: &Remembered) {
        for (own, stored) in [(&mut self.inputs, &earlier.inputs), (&mut self.valid, &earlier.valid)] {
            if own.is_empty() {
                own.extend(stored.iter().map(StoredPath::path));
            }
        }
        let Self { audio_dir, mels, init, .. } = self;
        for (own, stored) in [(audio_dir, &earlier.audio_dir), (mels, &earlier.mels), (init, &earlier.init)] {
            *own = own.take().or(stored.as_ref().map(StoredPath::path));
        }
        let layout = |frames_first| if frames_first { MelLayout::FramesFirst } else { MelLayout::BandsFirst };
        self.layout = self.layout.or(earlier.frames_first.map(layout));
        self.config_file.get_or_insert_with(|| Layer { origin: FILE_NAME.into(), keys: earlier.config_file.clone() });
    }

    pub(super) fn remembered(&self) -> Remembered {
        let init = self.init.as_deref().map(|model| match Model::is_built_in(model) {
            true => StoredPath::Text(model.display().to_string()),
            false => StoredPath::new(model),
        });
        Remembered {
            format: FORMAT,
            inputs: self.inputs.iter().map(StoredPath::new).collect(),
            valid: self.valid.iter().map(StoredPath::new).collect(),
            audio_dir: self.audio_dir.as_ref().map(StoredPath::new),
            mels: self.mels.as_ref().map(StoredPath::new),
            frames_first: self.layout.map(|layout| layout == MelLayout::FramesFirst),
            init,
            config_file: self.config_file.as_ref().map(|file| file.keys.clone()).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_fills_in_what_a_command_leaves_out() -> Result<()> {
        let earlier = Remembered::read("tests/fixtures/command-format-1".as_ref())?;
        let file = Layer::parse("voice.toml", "[train]\nsteps = 10\nlog_every = 2")?;
        let mut command = Command { valid: vec!["/moved".into()], config_file: Some(file), ..Command::default() };
        assert_eq!(command.changes_since(&earlier)[0].keys.keys().collect::<Vec<_>>(), ["train.log_every"]);
        command.fill_in(&earlier);
        assert_eq!(command.inputs, [OsString::from("/data/wavs"), OsString::from_vec(b"/\xe9".into())]);
        assert_eq!(command.valid, [Path::new("/moved")]);
        assert_eq!(
            (command.mels.as_deref(), command.layout),
            (Some("/data/mels".as_ref()), Some(MelLayout::FramesFirst))
        );
        let json = |remembered: &Remembered| serde_json::json!(remembered)["inputs"].clone();
        assert_eq!(json(&command.remembered()), json(&earlier));
        Ok(())
    }
}
