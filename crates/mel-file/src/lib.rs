//! Mel files as NumPy, PyTorch and safetensors save them, known by their content. Nothing in one is ever run.
#![forbid(unsafe_code)]

mod archive;
mod layout;
mod matrix;
mod pickle;
mod plain;
mod strided;
mod torch;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use melwave_core::error::{failure, shown};

use self::archive::Archive;
pub use self::layout::MelLayout;
use self::matrix::{MOST_BYTES, reserve};
pub use self::matrix::{Matrix, mean_and_deviation};
use self::plain::{NPY_MAGIC, is_safetensors, parse_npy, parse_safetensors};

const HDF5_MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
/// So much of a file shows what it holds.
const HEAD_BYTES: usize = 512;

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

    fn unreadable(self, path: Option<&Path>, cause: anyhow::Error) -> anyhow::Error {
        let name = path.map_or(String::new(), |path| format!(" {}", shown(path)));
        let shape = if self == Self::Mel { "[mels, frames]" } else { "[frames]" };
        failure(
            format!("cannot read the {} file{name}: {cause}", self.name()),
            format!("save one float array, shaped {shape}, with numpy.save (.npy) or torch.save (.pt)"),
        )
    }
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    _ = File::open(path).and_then(|file| file.take(HEAD_BYTES as u64).read_to_end(&mut head));
    head
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

/// Whether a file begins as a container of arrays does, whatever its name.
pub fn holds_arrays(path: &Path) -> bool {
    begins_as_arrays(&head(path))
}

/// As [`holds_arrays`], from the file's contents.
pub fn begins_as_arrays(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(HEAD_BYTES)];
    let is_archive = head.starts_with(b"PK\x03\x04") && (contains(head, b"/data.pkl") || contains(head, b".npy"));
    is_archive
        || head.starts_with(NPY_MAGIC)
        || head.starts_with(HDF5_MAGIC)
        || torch::is_bare(head)
        || is_safetensors(head)
}

/// Whether such a container is a model, which may lie in a folder of mels.
pub fn holds_weights(path: &Path) -> bool {
    let head = head(path);
    let is_checkpoint = path.extension().is_some_and(|own| ["ckpt", "pth", "bin"].iter().any(|known| own == *known));
    is_checkpoint || (is_safetensors(&head) && (contains(&head, b"\"melwave") || contains(&head, b".weight\"")))
}

impl Matrix {
    pub fn open(path: &Path) -> Result<Self> {
        contents(path).and_then(|bytes| parse_mel(&bytes)).map_err(|cause| Content::Mel.unreadable(Some(path), cause))
    }

    /// From the contents of a mel file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse_mel(bytes).map_err(|cause| Content::Mel.unreadable(None, cause))
    }
}

/// One row of values, which are not checked yet.
pub fn read_f0(path: &Path) -> Result<Vec<f32>> {
    let row = contents(path).and_then(|bytes| parse(&bytes, Content::F0));
    Ok(row.map_err(|cause| Content::F0.unreadable(Some(path), cause))?.values)
}

/// As [`read_f0`], from the file's contents.
pub fn f0_from_bytes(bytes: &[u8]) -> Result<Vec<f32>> {
    Ok(parse(bytes, Content::F0).map_err(|cause| Content::F0.unreadable(None, cause))?.values)
}

fn parse_mel(bytes: &[u8]) -> Result<Matrix> {
    let matrix = parse(bytes, Content::Mel)?;
    let bad = matrix.values.iter().filter(|value| !value.is_finite()).count();
    ensure!(bad == 0, "{bad} of its values are NaN or infinite");
    Ok(matrix)
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    ensure!(length <= MOST_BYTES, "it is larger than the limit of 4 GiB");
    let mut bytes = reserve(length.try_into()?)?;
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
