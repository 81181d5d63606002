//! The mel files of a command. `melwave-mel-file` reads each one.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
pub use melwave_mel_file::{holds_arrays, holds_weights, read_f0};

use super::inputs::output_path;
use crate::error::{Problem, failure, usage};
use crate::mel_array::{Matrix, MelLayout};
use crate::wording::shown;

pub const EXTENSIONS: [&str; 4] = ["npy", "pt", "npz", "safetensors"];

/// The file of that `name` in `folder`, with any of the extensions.
pub fn find(folder: &Path, name: &Path) -> Option<PathBuf> {
    EXTENSIONS.iter().map(|extension| output_path(folder, name, extension)).find(|path| path.is_file())
}

/// Reads the mel files of one command, which settle between them which way round a square one is.
pub struct MelReader<'a, P> {
    paths: &'a [P],
    mels: usize,
    given: Option<MelLayout>,
    /// That of all files that are not square, if they agree.
    common: OnceLock<Option<MelLayout>>,
}

impl<'a, P: AsRef<Path>> MelReader<'a, P> {
    /// `layout` is the user's word on square mels.
    pub fn new(paths: &'a [P], mels: usize, layout: Option<MelLayout>) -> Self {
        Self { paths, mels, given: layout, common: OnceLock::new() }
    }

    /// As `[frames, mels]`.
    pub fn read(&self, path: &Path) -> Result<Vec<f32>> {
        let matrix = Matrix::open(path)?;
        let others = (self.given.is_none() && matrix.shape == [self.mels; 2]).then(|| self.common()).flatten();
        let frames = match others.is_some_and(|others| matrix.layout_by_content().is_some_and(|own| own != others)) {
            true => Err(usage(
                "the mel is square, and its values suggest another orientation than the other mels have",
                "add --layout bands-first or --layout frames-first",
            )),
            false => matrix.frames(self.mels, self.given.or(others)),
        };
        frames.map_err(|error| match error.downcast::<Problem>() {
            Ok(problem) => Problem { cause: format!("{}: {}", shown(path), problem.cause), ..problem }.into(),
            Err(error) => failure(format!("cannot read the mel file {}: {error}", shown(path)), "cut it into parts"),
        })
    }

    fn common(&self) -> Option<MelLayout> {
        *self.common.get_or_init(|| {
            let mut all =
                self.paths.iter().filter_map(|path| Matrix::open(path.as_ref()).ok()?.layout_by_shape(self.mels));
            all.next().filter(|&first| all.all(|layout| layout == first))
        })
    }
}
