//! Mels from files, such as a TTS model's output, that stand in for the computed ones.

use std::path::Path;

use anyhow::Result;

use super::inputs::{MEL_EXTENSIONS, output_path};
use super::{Clip, SpooledMels, mel_file};
use crate::config::MelConfig;
use crate::error::{failure, usage};
use crate::wording::shown;

/// Frameworks pad differently, which moves the count of frames by this much at most.
const TOLERATED_FRAMES: usize = 2;

pub struct GivenMels {
    mels: SpooledMels,
    pub checksum: u32,
}

impl GivenMels {
    /// Reads `folder/<name>` for every clip, and trims whichever of the two is longer.
    pub fn read(folder: &Path, clips: &mut [Clip], recipe: &MelConfig) -> Result<Self> {
        let mut checksum = 0;
        let mels = SpooledMels::collect(clips.iter_mut().map(|clip| {
            let paths = MEL_EXTENSIONS.map(|extension| output_path(folder, &clip.name, extension));
            let Some(path) = paths.iter().find(|path| path.is_file()) else {
                return Err(usage(
                    format!("the clip {} has no mel file {}", shown(&clip.name), shown(&paths[0])),
                    "the folder of --mels needs a .npy or .pt file for every clip, named as the clip is",
                ));
            };
            let mut mel = mel_file::read(path, recipe.mels)?;
            let (columns, expected) = (mel.len() / recipe.mels, recipe.columns(clip.record().samples));
            if columns == 0 || columns.abs_diff(expected) > TOLERATED_FRAMES {
                return Err(failure(
                    format!("{} has {columns} frames, but its audio has {expected}", shown(path)),
                    format!("make the mels with teacher forcing, at {} Hz with a hop of {}", recipe.rate, recipe.hop),
                ));
            }
            mel.truncate(expected * recipe.mels);
            clip.frames.end = clip.frames.end.min(columns);
            checksum = crc32c::crc32c_append(checksum, bytemuck::cast_slice(&mel));
            Ok(mel)
        }))?;
        Ok(Self { mels, checksum })
    }

    pub fn of(&self, clip: usize) -> &[f32] {
        self.mels.get(clip)
    }
}
