//! `metrics.jsonl`: one JSON object a line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "metrics.jsonl";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Metric {
    Training { step: u64, loss: f32, lr: f32, grad_norm: f32, samples_per_second: f64 },
    Validation(Validation),
}

/// A step's validation loss, which is stored under its [`valid_key`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Validation {
    pub step: u64,
    /// What the architecture calls its loss.
    pub name: String,
    pub loss: f64,
}

impl Validation {
    pub fn new(step: u64, name: &str, loss: f64) -> Self {
        Self { step, name: name.into(), loss }
    }
}

/// The JSON field of the validation loss of this name.
pub fn valid_key(name: &str) -> String {
    format!("valid_{name}")
}

#[derive(Serialize, Deserialize)]
struct Stored {
    step: u64,
    #[serde(flatten)]
    losses: BTreeMap<String, f64>,
}

impl From<Validation> for Stored {
    fn from(Validation { step, name, loss }: Validation) -> Self {
        Self { step, losses: [(valid_key(&name), loss)].into() }
    }
}

impl TryFrom<Stored> for Validation {
    type Error = &'static str;

    fn try_from(Stored { step, losses }: Stored) -> Result<Self, Self::Error> {
        let named =
            losses.iter().find_map(|(key, &loss)| Some(Self::new(step, key.strip_prefix(&valid_key(""))?, loss)));
        named.ok_or("a validation has no loss")
    }
}

impl Metric {
    pub fn validation(&self) -> Option<&Validation> {
        match self {
            Self::Training { .. } => None,
            Self::Validation(validation) => Some(validation),
        }
    }

    pub fn step(&self) -> u64 {
        match *self {
            Self::Training { step, .. } | Self::Validation(Validation { step, .. }) => step,
        }
    }
}

/// The whole lines of a metrics file that hold a metric. A killed run may have left half a line.
pub fn read(path: &Path) -> io::Result<Vec<Metric>> {
    Ok(lines(&std::fs::read(path)?).filter_map(|line| serde_json::from_slice(line).ok()).collect())
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"))
}

pub struct MetricsFile(File);

impl MetricsFile {
    /// Opens the file to go on after `step` and the validation of step `validated`, cutting off what a killed run
    /// wrote after those.
    pub fn resume(path: &Path, step: u64, validated: u64) -> io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        let is_new = |metric: Metric| metric.step() > metric.validation().map_or(step, |_| validated);
        let is_later = |line: &[u8]| serde_json::from_slice(line).is_ok_and(is_new);
        let kept: usize = lines(&std::fs::read(path)?).take_while(|line| !is_later(line)).map(<[u8]>::len).sum();
        // Windows cuts no file through a handle that appends.
        File::options().write(true).open(path)?.set_len(kept as u64)?;
        Ok(Self(file))
    }

    pub fn append(&mut self, metric: &Metric) -> io::Result<()> {
        self.0.write_all(format!("{}\n", serde_json::to_string(metric)?).as_bytes())
    }

    pub fn sync(&self) -> io::Result<()> {
        crate::output::sync(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resuming_drops_later_steps_and_half_lines() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(FILE_NAME);
        let training = |step| Metric::Training { step, loss: 3.1, lr: 1e-3, grad_norm: 0.5, samples_per_second: 9.0 };
        let history = [training(1), Metric::Validation(Validation::new(1, "loss", 3.0)), training(2)];
        let mut file = MetricsFile::resume(&path, 0, 0)?;
        history.iter().try_for_each(|metric| file.append(metric))?;
        file.0.write_all(b"{\"step\":3,\"lo")?;

        MetricsFile::resume(&path, 2, 1)?.append(&training(3))?;
        assert_eq!(read(&path)?, [&history[..], &[training(3)]].concat());
        MetricsFile::resume(&path, 1, 1)?;
        assert_eq!(read(&path)?, history[..2]);
        MetricsFile::resume(&path, 1, 0)?;
        assert_eq!(read(&path)?, history[..1]);
        Ok(())
    }
}
