//! Mels from files, such as a TTS model's output, that stand in for the computed ones.

use std::path::Path;

use anyhow::Result;

use super::ingest::cannot_write;
use super::inputs::{MEL_EXTENSIONS, output_path, shown};
use super::spool::Spool;
use super::{Clip, mel_file};
use crate::config::MelConfig;
use crate::error::{failure, usage};

/// Frameworks pad differently, which moves the count of frames by this much at most.
const TOLERATED_FRAMES: usize = 2;

pub struct GivenMels {
    values: Spool,
    /// Where each clip's values start, and where the last one's end.
    bounds: Vec<usize>,
    pub checksum: u32,
}

impl GivenMels {
    /// Reads `folder/<name>` for every clip, and trims whichever of the two is longer.
    pub fn read(folder: &Path, clips: &mut [Clip], recipe: &MelConfig) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let unwritable = |error| cannot_write(&temporary, &error);
        let mut given = Self { values: Spool::new(&temporary), bounds: vec![0], checksum: 0 };
        for (number, clip) in clips.iter_mut().enumerate() {
            let paths = MEL_EXTENSIONS.map(|extension| output_path(folder, &clip.name, extension));
            let Some(path) = paths.iter().find(|path| path.is_file()) else {
                return Err(usage(
                    format!("the clip {} has no mel file {}", shown(&clip.name), shown(&paths[0])),
                    "the folder of --mels needs a .npy or .pt file for every clip, named as the clip is",
                ));
            };
            let mel = mel_file::read(path, recipe.mels)?;
            let (columns, expected) = (mel.len() / recipe.mels, recipe.columns(clip.record().samples));
            if columns == 0 || columns.abs_diff(expected) > TOLERATED_FRAMES {
                return Err(failure(
                    format!("{} has {columns} frames, but its audio has {expected}", shown(path)),
                    format!("make the mels with teacher forcing, at {} Hz with a hop of {}", recipe.rate, recipe.hop),
                ));
            }
            let kept = &mel[..columns.min(expected) * recipe.mels];
            clip.frames.end = clip.frames.end.min(columns);
            given.values.extend(kept).map_err(unwritable)?;
            given.bounds.push(given.bounds[number] + kept.len());
            given.checksum = crc32c::crc32c_append(given.checksum, bytemuck::cast_slice(kept));
        }
        given.values.finish().map_err(unwritable)?;
        Ok(given)
    }

    pub fn of(&self, clip: usize) -> &[f32] {
        &self.values.finished()[self.bounds[clip]..self.bounds[clip + 1]]
    }
}
