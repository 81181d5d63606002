//! What a `train` command names. A run remembers it in `command.json`, so that a resume may leave any of it out.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::{Overlay, built_in};
use crate::error::failure;
use crate::mel_array::MelLayout;
use crate::model::Model;
use crate::paths::StoredPath;
use crate::wording::shown;

pub const FILE_NAME: &str = "command.json";
const FORMAT: u64 = 1;
/// The first runs with this file stored a built-in config's keys and not its name. These are the checksums of those keys.
const UNNAMED_CONFIGS: [(&str, u32); 11] = [
    ("demo", 0x0ba1_f38f),
    ("fine-tune", 0xe363_3931),
    ("lstm-large", 0xbb4e_7f7e),
    ("lstm-small", 0xebf0_ff9e),
    ("spectral-base", 0x9029_85ef),
    ("spectral-small", 0x8f30_4e97),
    ("universal", 0x391d_055b),
    ("voice", 0xb817_8f13),
    ("wavenet-base", 0xf8e8_f9d4),
    ("wavenet-large", 0xbee3_508d),
    ("wavenet-small", 0x1a78_e305),
];

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub inputs: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    pub audio_dir: Option<PathBuf>,
    pub mels: Option<PathBuf>,
    pub layout: Option<MelLayout>,
    pub init: Option<PathBuf>,
    pub config_file: Option<Overlay>,
    /// The overlays that beat the file. The run has them in its config.
    pub overrides: Vec<Overlay>,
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
    /// Its name, if it was a built-in one.
    built_in_config: Option<String>,
}

/// Absolute, so that it holds in any working directory.
fn stored(path: impl AsRef<Path>) -> StoredPath {
    StoredPath::new(&absolute(&path).unwrap_or_else(|_| path.as_ref().into()))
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

    pub fn init(&self) -> Option<PathBuf> {
        self.init.as_ref().map(StoredPath::path)
    }

    fn built_in_config(&self) -> Option<&str> {
        self.built_in_config.as_deref().or_else(|| {
            let keys = serde_json::to_vec(&BTreeMap::from_iter(&self.config_file)).ok()?;
            UNNAMED_CONFIGS.iter().find(|(_, checksum)| *checksum == crc32c::crc32c(&keys)).map(|(name, _)| *name)
        })
    }
}

impl Command {
    pub fn overlays(&self) -> Vec<Overlay> {
        self.config_file.iter().chain(&self.overrides).cloned().collect()
    }

    /// The overlays that go on top of a run's config. A key that the file already had says nothing new, and must not
    /// undo a flag that beat it then, such as `--steps`. Nor does the run's own built-in config, whatever it holds today.
    pub(super) fn changes_since(&self, earlier: &Remembered) -> Vec<Overlay> {
        let mut overlays = self.overlays();
        if let Some(file) = overlays.first_mut().filter(|_| self.config_file.is_some()) {
            let is_built_in = built_in(&file.origin).is_some();
            let is_own = earlier.built_in_config() == Some(&file.origin);
            file.keys.retain(|key, value| {
                !is_own && earlier.config_file.get(key) != Some(value) && !(is_built_in && key == "train.steps")
            });
        }
        overlays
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
        let origin = earlier.built_in_config().unwrap_or(FILE_NAME).into();
        self.config_file.get_or_insert_with(|| Overlay { origin, keys: earlier.config_file.clone() });
    }

    pub(super) fn remembered(&self) -> Remembered {
        let init = self.init.as_deref().map(|model| match Model::is_built_in(model) {
            true => StoredPath::new(model),
            false => stored(model),
        });
        Remembered {
            format: FORMAT,
            inputs: self.inputs.iter().map(stored).collect(),
            valid: self.valid.iter().map(stored).collect(),
            audio_dir: self.audio_dir.as_ref().map(stored),
            mels: self.mels.as_ref().map(stored),
            frames_first: self.layout.map(|layout| layout == MelLayout::FramesFirst),
            init,
            config_file: self.config_file.as_ref().map(|file| file.keys.clone()).unwrap_or_default(),
            built_in_config: self
                .config_file
                .iter()
                .map(|file| file.origin.clone())
                .find(|name| built_in(name).is_some()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_fills_in_what_a_command_leaves_out() -> Result<()> {
        let earlier = Remembered::read("tests/fixtures/command-format-1".as_ref())?;
        let file = Overlay::parse("voice.toml", "[train]\nsteps = 10\nlog_every = 2")?;
        let mut command = Command { valid: vec!["/moved".into()], config_file: Some(file), ..Command::default() };
        assert_eq!(command.changes_since(&earlier)[0].keys.keys().collect::<Vec<_>>(), ["train.log_every"]);
        command.fill_in(&earlier);
        assert_eq!(command.inputs, ["/data/wavs".into(), StoredPath::Bytes(b"/\xe9".into()).path()]);
        assert_eq!(command.valid, [Path::new("/moved")]);
        assert_eq!(
            (command.mels.as_deref(), command.layout),
            (Some("/data/mels".as_ref()), Some(MelLayout::FramesFirst))
        );
        // On Windows these paths would get a drive.
        if cfg!(unix) {
            let json = |remembered: &Remembered| serde_json::json!(remembered)["inputs"].clone();
            assert_eq!(json(&command.remembered()), json(&earlier));
        }
        Ok(())
    }

    #[test]
    fn a_built_in_config_that_was_stored_without_its_name_may_have_changed() -> Result<()> {
        let earlier = Remembered::read("tests/fixtures/command-format-1/built-in".as_ref())?;
        let changes = |name| -> Result<usize> {
            let config_file = Some(Overlay::parse(name, "[model]\nstages = 61")?);
            Ok(Command { config_file, ..Command::default() }.changes_since(&earlier)[0].keys.len())
        };
        assert_eq!([changes("spectral-small")?, changes("spectral-base")?], [0, 1]);
        Ok(())
    }
}
