//! Mel files as NumPy and PyTorch save them. A `.pt` file is only scanned: nothing in it is ever run.

mod npy;
mod pickle;
mod strided;
#[cfg(test)]
mod tests;
mod torch;

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::error::failure;
use crate::wording::shown;

const MOST_BYTES: u64 = 4 << 30;

/// The two axes of a mel file, in the order that it has them.
pub struct Matrix {
    pub shape: [usize; 2],
    /// Such as `float32`.
    pub element: &'static str,
    /// Row after row. All are finite.
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(fs::metadata(path)?.len() <= MOST_BYTES, "it is larger than the limit of 4 GiB");
            Self::parse(&fs::read(path)?)
        };
        read().map_err(|cause| {
            failure(
                format!("cannot read the mel file {}: {cause}", shown(path)),
                "save one float array, shaped [mels, frames], with numpy.save or torch.save",
            )
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(!bytes.is_empty(), "the file is empty");
        let array = if bytes.starts_with(npy::MAGIC) { npy::parse(bytes)? } else { torch::parse(bytes)? };
        let matrix = array.to_matrix()?;
        let bad = matrix.values.iter().filter(|value| !value.is_finite()).count();
        ensure!(bad == 0, "{bad} of its values are NaN or infinite");
        Ok(matrix)
    }

    /// `[frames, mels]`, if an axis has `mels` entries. A square is taken to be `[mels, frames]`.
    pub fn into_frames(self, mels: usize) -> Option<Vec<f32>> {
        match self.shape {
            [bands, frames] if bands == mels => {
                Some((0..frames * mels).map(|index| self.values[index % mels * frames + index / mels]).collect())
            }
            [_, bands] => (bands == mels).then_some(self.values),
        }
    }
}

/// A mel with `mels` bands, as `[frames, mels]`.
pub fn read(path: &Path, mels: usize) -> Result<Vec<f32>> {
    let matrix = Matrix::open(path)?;
    let shape = matrix.shape;
    matrix.into_frames(mels).ok_or_else(|| {
        failure(
            format!("{} has the shape {shape:?}, but the recipe has {mels} mel bands", shown(path)),
            format!("give a mel shaped [{mels}, frames], or use a model trained with the recipe that made this one"),
        )
    })
}
