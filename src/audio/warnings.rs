//! The findings of many clips, as one line for each kind of fault.

use std::path::{Path, PathBuf};

use super::Findings;
use crate::wording::shown;

#[derive(Clone, Copy)]
enum Fault {
    Clipped,
    Silent,
    IntegerScale,
    ChannelsCancel,
    Upsampled,
}

const FAULTS: [Fault; 5] =
    [Fault::Clipped, Fault::Silent, Fault::IntegerScale, Fault::ChannelsCancel, Fault::Upsampled];

impl Fault {
    fn is_in(self, findings: &Findings) -> bool {
        match self {
            Self::Clipped => findings.clipped,
            Self::Silent => findings.silent,
            Self::IntegerScale => findings.integer_scale,
            Self::ChannelsCancel => findings.channels_cancel,
            Self::Upsampled => findings.upsampled_from.is_some(),
        }
    }

    fn name_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::Clipped => ("clipping", "a model learns the distortion, so use copies saved at a lower level"),
            Self::Silent => ("nothing but silence", "remove such clips, or check how they were exported"),
            Self::IntegerScale => {
                ("float samples at integer scale", "divide them by 32768, so that they lie within ±1")
            }
            Self::ChannelsCancel => ("stereo channels that cancel", "channels are averaged, so keep only one of them"),
            Self::Upsampled => (
                "audio upsampled from a lower rate",
                "the top of the spectrum is empty, so use better recordings or a recipe with a lower rate",
            ),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Warnings {
    clips: usize,
    /// For each of [`FAULTS`], the number of clips that have it, and the first of them.
    faults: [Option<(usize, PathBuf, Findings)>; FAULTS.len()],
    salvaged: Vec<(PathBuf, String)>,
}

impl Warnings {
    pub fn add(&mut self, path: &Path, findings: &Findings) {
        self.clips += 1;
        for (_, tally) in FAULTS.iter().zip(&mut self.faults).filter(|(fault, _)| fault.is_in(findings)) {
            tally.get_or_insert_with(|| (0, path.into(), findings.clone())).0 += 1;
        }
        self.salvaged.extend(findings.salvage.clone().map(|reason| (path.into(), reason)));
    }

    pub fn lines(&self) -> Vec<String> {
        let salvaged = self.salvaged.iter().map(|(path, reason)| format!("salvaged {}: {reason}", shown(path)));
        let faults = FAULTS.iter().zip(&self.faults).filter_map(|(fault, tally)| {
            let (count, path, findings) = tally.as_ref()?;
            let ((name, remedy), path) = (fault.name_and_remedy(), shown(path));
            let detail = match (fault, findings.upsampled_from) {
                (Fault::Upsampled, Some(rate)) => format!(", from {rate} Hz"),
                _ => String::new(),
            };
            let place = match (self.clips, count) {
                (1, _) => format!("{path}{detail}"),
                (clips, 1) => format!("1 of {clips} clips ({path}{detail})"),
                (clips, _) => format!("{count} of {clips} clips (such as {path}{detail})"),
            };
            Some(format!("{name} in {place}: {remedy}"))
        });
        salvaged.chain(faults).collect()
    }
}
