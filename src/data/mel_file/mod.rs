//! Mel files as NumPy, PyTorch and safetensors save them, known by their content. Nothing in one is ever run.

mod archive;
mod pickle;
mod plain;
mod strided;
#[cfg(test)]
mod tests;
mod torch;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, bail, ensure};

use self::archive::Archive;
use self::plain::{NPY_MAGIC, is_safetensors, parse_npy, parse_safetensors};
use super::inputs::output_path;
use crate::error::{Problem, failure, usage};
use crate::mel_array::{MOST_BYTES, Matrix, MelLayout, reserve};
use crate::wording::shown;

pub const EXTENSIONS: [&str; 4] = ["npy", "pt", "npz", "safetensors"];
const HDF5_MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";

/// What a file is read for.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Mel,
    F0,
}

impl Content {
    /// What its array is called in a container of several.
    fn name(self) -> &'static str {
        match self {
            Self::Mel => "mel",
            Self::F0 => "f0",
        }
    }

    /// What toolkits call it otherwise.
    fn other_names(self) -> &'static [&'static str] {
        match self {
            Self::Mel => &OTHER_NAMES,
            Self::F0 => &["pitch"],
        }
    }
}

/// The file of that `name` in `folder`, with any of the extensions.
pub fn find(folder: &Path, name: &Path) -> Option<PathBuf> {
    EXTENSIONS.iter().map(|extension| output_path(folder, name, extension)).find(|path| path.is_file())
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    _ = File::open(path).and_then(|file| file.take(512).read_to_end(&mut head));
    head
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Whether a file begins as a container of arrays does, whatever its name.
pub fn holds_arrays(path: &Path) -> bool {
    let head = head(path);
    let is_archive = head.starts_with(b"PK\x03\x04") && (contains(&head, b"/data.pkl") || contains(&head, b".npy"));
    is_archive
        || head.starts_with(NPY_MAGIC)
        || head.starts_with(HDF5_MAGIC)
        || torch::is_bare(&head)
        || is_safetensors(&head)
}

/// Whether such a container is a model, which may lie in a folder of mels.
pub fn holds_weights(path: &Path) -> bool {
    let head = head(path);
    let is_checkpoint = path.extension().is_some_and(|own| ["ckpt", "pth", "bin"].iter().any(|known| own == *known));
    is_checkpoint || (is_safetensors(&head) && (contains(&head, b"\"melwave") || contains(&head, b".weight\"")))
}

impl Matrix {
    pub fn open(path: &Path) -> Result<Self> {
        contents(path).and_then(|bytes| Self::parse(&bytes)).map_err(|cause| {
            failure(
                format!("cannot read the mel file {}: {cause}", shown(path)),
                "save one float array, shaped [mels, frames], with numpy.save (.npy) or torch.save (.pt)",
            )
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let matrix = parse(bytes, Content::Mel)?;
        let bad = matrix.values.iter().filter(|value| !value.is_finite()).count();
        ensure!(bad == 0, "{bad} of its values are NaN or infinite");
        Ok(matrix)
    }
}

/// One row of values, which are not checked yet.
pub fn read_f0(path: &Path) -> Result<Vec<f32>> {
    let row = contents(path).and_then(|bytes| parse(&bytes, Content::F0)).map_err(|cause| {
        failure(
            format!("cannot read the f0 file {}: {cause}", shown(path)),
            "save one float array, shaped [frames], with numpy.save (.npy) or torch.save (.pt)",
        )
    })?;
    Ok(row.values)
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    ensure!(length <= MOST_BYTES, "it is larger than the limit of 4 GiB");
    let mut bytes = reserve(length as usize)?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(bytes: &[u8], content: Content) -> Result<Matrix> {
    match bytes {
        [] => bail!("the file is empty"),
        [b'P', b'K', ..] => parse_archive(bytes, content),
        _ if bytes.starts_with(NPY_MAGIC) => parse_npy(bytes, content),
        _ if bytes.starts_with(HDF5_MAGIC) => bail!("it is HDF5, which melwave does not read; h5py does"),
        _ if torch::is_bare(bytes) => torch::parse_bare(bytes, content),
        _ if is_safetensors(bytes) => parse_safetensors(bytes, content),
        _ => bail!("it is not from numpy.save, numpy.savez, torch.save or safetensors"),
    }
}

fn parse_archive(bytes: &[u8], content: Content) -> Result<Matrix> {
    let mut archive = Archive::open(bytes)?;
    if let Some(folder) = archive.names.iter().find_map(|name| name.strip_suffix("/data.pkl")).map(str::to_owned) {
        return torch::parse_archive(&mut archive, &folder, content);
    }
    let arrays = archive.names.iter().filter_map(|name| Some((name.strip_suffix(".npy")?.into(), name.clone())));
    let name = choose(arrays.collect(), content)?;
    parse_npy(&archive.read(&name)?, content)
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

/// What toolkits call a mel, where they do not call it `mel`.
const OTHER_NAMES: [&str; 11] = [
    "mels",
    "melspec",
    "melspectrogram",
    "logmel",
    "melpostnet",
    "meloutputspostnet",
    "spectrogram",
    "feats",
    "featgen",
    "features",
    "inputfeatures",
];
const MOST_NAMES_SHOWN: usize = 8;

/// The only array, or else the only one that is named as the `content` is.
fn choose<T>(mut arrays: Vec<(String, T)>, content: Content) -> Result<T> {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let only = |names: &[&str]| {
        let mut places = (0..arrays.len()).filter(|&place| names.contains(&plain(&arrays[place].0).as_str()));
        places.next().filter(|_| places.next().is_none())
    };
    let name = content.name();
    let named = || only(&[name]).or_else(|| only(content.other_names()));
    let Some(place) = (arrays.len() == 1).then_some(0).or_else(named) else {
        let names: Vec<_> = arrays.iter().take(MOST_NAMES_SHOWN).map(|(name, _)| name).collect();
        bail!("none of its {} arrays is named {name:?}: it has {names:?}", arrays.len());
    };
    Ok(arrays.swap_remove(place).1)
}
