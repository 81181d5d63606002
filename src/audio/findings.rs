//! What is wrong with a recording, as a dataset stores it with each clip and as warnings sum it up.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::wording::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Clipped,
    Wrapped,
    Silent,
    Offset,
    /// Mended by scaling.
    IntegerScale,
    /// Mended by taking the first channel.
    ChannelsCancel,
    /// From this rate, in the file or before it was saved.
    Upsampled(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// What was wrong with a damaged file whose remaining samples were kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salvage: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Of lines that each name one file.
const MOST_LINES: usize = 10;

fn name_and_remedy(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::Clipped => ("clipping", "a model learns the distortion, so use copies saved at a lower level"),
        Fault::Wrapped => (
            "samples that overflowed and wrapped around",
            "a model learns the clicks, so export them again at a lower level",
        ),
        Fault::Silent => ("nothing but silence", "remove such clips, or check how they were exported"),
        Fault::Offset => ("a DC offset", "a model learns it, so remove it with a high-pass filter"),
        Fault::IntegerScale => ("float samples at integer scale", "they were divided by 32768"),
        Fault::ChannelsCancel => ("stereo channels that cancel", "the first channel was used alone"),
        Fault::Upsampled(_) => (
            "audio upsampled from a lower rate",
            "the top of the spectrum is empty, so use better recordings or a recipe with a lower rate",
        ),
    }
}

/// The first few of `lines`, and a count of the others, which are `what`.
pub fn abridged(mut lines: impl ExactSizeIterator<Item = String>, what: &str) -> Vec<String> {
    let total = lines.len();
    let mut shown = Vec::from_iter(lines.by_ref().take(MOST_LINES));
    shown.extend((total > MOST_LINES).then(|| format!("{} more {what}, {total} in all", total - MOST_LINES)));
    shown
}

/// The findings of many clips, as one line for each kind of fault.
#[derive(Default)]
pub struct Warnings {
    clips: usize,
    /// For each kind of fault, the number of clips that have it, and the first of them.
    faults: BTreeMap<Fault, (usize, String)>,
    salvaged: Vec<String>,
    sounds: HashMap<(usize, u64), PathBuf>,
    /// How many clips repeat an earlier one, and the first such pair.
    copies: Option<(usize, String)>,
}

impl Warnings {
    /// `sound` is the clip's length and a hash of its samples.
    pub fn add(&mut self, path: &Path, findings: &Findings, sound: (usize, u64)) {
        self.clips += 1;
        for &fault in &findings.faults {
            let (kind, detail) = match fault {
                Fault::Upsampled(rate) => (Fault::Upsampled(0), format!(", from {rate} Hz")),
                _ => (fault, String::new()),
            };
            self.faults.entry(kind).or_insert_with(|| (0, shown(path) + &detail)).0 += 1;
        }
        let salvaged = findings.salvage.as_ref().map(|reason| format!("salvaged {}: {reason}", shown(path)));
        // The segments of one recording share its findings.
        self.salvaged.extend(salvaged.filter(|line| self.salvaged.last() != Some(line)));
        match self.sounds.get(&sound) {
            _ if findings.faults.contains(&Fault::Silent) => {}
            Some(first) => {
                self.copies.get_or_insert_with(|| (0, format!("{}, like {}", shown(path), shown(first)))).0 += 1
            }
            None => _ = self.sounds.insert(sound, path.into()),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(name, remedy): (&str, &str), (count, example): &(usize, String)| match (self.clips, count) {
            (1, _) => format!("{name} in {example}: {remedy}"),
            (clips, 1) => format!("{name} in 1 of {clips} clips ({example}): {remedy}"),
            (clips, _) => format!("{name} in {count} of {clips} clips (such as {example}): {remedy}"),
        };
        let copied = ("copies of another clip's samples", "each counts again, so remove the duplicates");
        let mut lines = abridged(self.salvaged.iter().cloned(), "files were salvaged");
        lines.extend(self.faults.iter().map(|(&fault, tally)| line(name_and_remedy(fault), tally)));
        lines.extend(self.copies.iter().map(|tally| line(copied, tally)));
        lines
    }
}
