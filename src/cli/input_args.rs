//! The flags of every command that reads INPUT.

use std::path::PathBuf;

use anyhow::Result;

use super::console::Console;
use crate::config::Overlay;
use crate::data::Reading;
use crate::data::dataset::Dataset;
use crate::data::inputs::{Accept, Inputs};
use crate::mel_array::MelLayout;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct InputArgs {
    /// Fail on audio that would be skipped or salvaged
    #[arg(long)]
    pub strict: bool,

    /// Where a list's clips are [default: the list's folder, one beside it, or the working directory]
    #[arg(long, value_name = "DIR")]
    pub audio_dir: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct MelArgs {
    /// How to read a square mel [default: as its values or the other mels show]
    #[arg(long, value_name = "bands-first|frames-first")]
    pub layout: Option<MelLayout>,
}

/// The recipe of the first dataset among `inputs`, for a voice that has none of its own.
pub fn dataset_recipe(inputs: &Inputs) -> Result<Option<Overlay>> {
    inputs.datasets.first().map(|folder| Ok(Overlay::of_mel("the dataset", &Dataset::open(folder)?.mel))).transpose()
}

impl InputArgs {
    pub fn find(&self, paths: &[PathBuf], accept: Accept) -> Result<Inputs> {
        Inputs::find(paths, accept, self.audio_dir.as_deref())
    }

    pub fn reading(&self) -> Reading<'static> {
        Reading { strict: self.strict, observer: &Console, ..Reading::default() }
    }
}
