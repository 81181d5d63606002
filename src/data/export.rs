//! A dataset's mels, classes and one-hot rows as NumPy files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use npyz::{DType, NpyHeader, Order, WriteOptions, WriterBuilder};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::dataset::Dataset;
use super::inputs::output_path;
use crate::config::AudioConfig;
use crate::error::failure;
use crate::features::Quantizer;
use crate::observer::Observer;
use crate::output::cannot_write;
use crate::wording::shown;

const BLOCK_SAMPLES: usize = 1 << 16;
/// A larger mel is transposed a few bands at a time, so that memory does not grow with it.
const BLOCK_VALUES: usize = 1 << 23;
const BUFFER_BYTES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    Mel,
    Codes,
    OneHot,
}

impl Export {
    pub const ALL: [Self; 3] = [Self::Mel, Self::Codes, Self::OneHot];

    pub(super) fn folder(self) -> &'static str {
        match self {
            Self::Mel => "mel",
            Self::Codes => "codes",
            Self::OneHot => "one_hot",
        }
    }
}

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub(super) struct Exporter<'a> {
    dataset: &'a Dataset,
    audio: AudioConfig,
    quantizer: Quantizer,
    observer: &'a dyn Observer,
}

impl<'a> Exporter<'a> {
    pub fn new(dataset: &'a Dataset, observer: &'a dyn Observer) -> Self {
        let audio = dataset.exported.unwrap_or_default();
        Self { dataset, audio, quantizer: Quantizer::new(&audio), observer }
    }

    /// Writes below `staging`, which is inside the dataset's folder.
    pub fn write(&self, exports: &[Export], staging: &Path) -> Result<()> {
        if exports.contains(&Export::OneHot) {
            self.require_room(fs4::available_space(staging)?)?;
        }
        let unwritable = |error| cannot_write(&self.dataset.folder, error);
        self.dataset.records.par_iter().enumerate().try_for_each(|(clip, record)| {
            exports.iter().try_for_each(|&export| {
                let path = output_path(&staging.join(export.folder()), &record.name, "npy");
                let (element, shape) = self.form(export, clip);
                let mut file = create(&path, element, &shape).map_err(unwritable)?;
                self.values(export, clip, &mut |bytes| file.write_all(bytes).map_err(unwritable))?;
                file.flush().map_err(unwritable)
            })
        })
    }

    pub fn require_room(&self, free: u64) -> Result<()> {
        let Dataset { records, folder, .. } = self.dataset;
        let needed: usize = records.iter().map(|record| record.samples * self.audio.classes() + record.bytes()).sum();
        if needed as u64 <= free {
            return Ok(());
        }
        Err(failure(
            format!("--one-hot needs {} MiB, and {} has {} MiB free", needed >> 20, shown(folder), free >> 20),
            "use fewer clips, or leave it out: training makes its one-hot rows on the device",
        ))
    }

    /// The files in the export's folder, and for each whether it holds just what was exported there.
    pub fn survey(&self, export: Export) -> Vec<(PathBuf, bool)> {
        let folder = self.dataset.folder.join(export.folder());
        let records = self.dataset.records.iter().enumerate();
        let clips: HashMap<_, _> = records.map(|(clip, own)| (output_path(&folder, &own.name, "npy"), clip)).collect();
        let is_own = |path: &PathBuf| clips.get(path).is_some_and(|&clip| self.compare(export, clip, path).is_ok());
        files_under(&folder).into_par_iter().map(|path| (path.clone(), !path.is_symlink() && is_own(&path))).collect()
    }

    fn compare(&self, export: Export, clip: usize, path: &Path) -> Result<()> {
        ensure!(path.is_file());
        let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
        let mut found = Vec::new();
        ensure!(NpyHeader::from_reader(&mut file)?.shape() == self.form(export, clip).1);
        self.values(export, clip, &mut |bytes| {
            found.resize(bytes.len(), 0);
            file.read_exact(&mut found)?;
            ensure!(found == bytes);
            Ok(())
        })
    }

    /// NumPy's name of the element, and the shape.
    fn form(&self, export: Export, clip: usize) -> (&'static str, Vec<u64>) {
        let samples = self.dataset.records[clip].samples;
        let recipe = &self.dataset.mel;
        let (element, shape) = match export {
            Export::Mel => ("<f4", vec![recipe.mels, recipe.columns(samples)]),
            Export::Codes => (if self.audio.bits <= 8 { "|u1" } else { "<i2" }, vec![samples]),
            Export::OneHot => ("|u1", vec![samples, self.audio.classes()]),
        };
        (element, shape.into_iter().map(|length| length as u64).collect())
    }

    fn values(&self, export: Export, clip: usize, sink: Sink) -> Result<()> {
        let width = self.audio.classes();
        match export {
            Export::Mel => self.bands(clip, sink),
            Export::Codes if self.audio.bits <= 8 => {
                self.classes(clip, |classes| sink(&classes.iter().map(|&class| class as u8).collect::<Vec<_>>()))
            }
            Export::Codes => self.classes(clip, |classes| {
                sink(bytemuck::cast_slice(&classes.iter().map(|&class| class as i16).collect::<Vec<_>>()))
            }),
            Export::OneHot => {
                // Every row of the identity is a window of this.
                let band: Vec<u8> = (0..2 * width).map(|index| u8::from(index == width)).collect();
                let row = |class: &u32| &band[width - *class as usize..][..width];
                self.classes(clip, |classes| classes.iter().map(row).try_for_each(&mut *sink))
            }
        }
    }

    fn bands(&self, clip: usize, sink: Sink) -> Result<()> {
        let mels = self.dataset.mel.mels;
        let columns = self.dataset.mel.columns(self.dataset.records[clip].samples);
        let bands_at_once = (BLOCK_VALUES / columns).max(1);
        let block = BLOCK_SAMPLES.div_ceil(mels);
        for first in (0..mels).step_by(bands_at_once) {
            let mut rows = vec![Vec::new(); bands_at_once.min(mels - first)];
            for start in (0..columns).step_by(block) {
                self.observer.go_on()?;
                let mel = self.dataset.columns(clip, start..columns.min(start + block))?;
                for (band, row) in (first..).zip(&mut rows) {
                    row.extend(mel.chunks_exact(mels).map(|column| column[band]));
                }
            }
            rows.iter().try_for_each(|row| sink(bytemuck::cast_slice(row)))?;
        }
        Ok(())
    }

    fn classes(&self, clip: usize, mut each: impl FnMut(&[u32]) -> Result<()>) -> Result<()> {
        let count = self.dataset.records[clip].samples;
        let mut classes = Vec::new();
        (0..count).step_by(BLOCK_SAMPLES).try_for_each(|start| {
            self.observer.go_on()?;
            let mut wave = self.dataset.samples(clip, start.saturating_sub(1)..count.min(start + BLOCK_SAMPLES))?;
            if start == 0 {
                wave.insert(0, 0.0);
            }
            classes.resize(wave.len() - 1, 0);
            self.quantizer.classify(&wave, &mut classes);
            each(&classes)
        })
    }
}

/// Links and what cannot be opened count as files. Finder's notes do not.
pub(super) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).follow_root_links(false).into_iter().filter_map(|entry| match entry {
        Ok(entry) => (!entry.file_type().is_dir() && entry.file_name() != ".DS_Store").then(|| entry.into_path()),
        Err(error) => error.path().filter(|path| path.symlink_metadata().is_ok()).map(Path::to_owned),
    });
    entries.collect()
}

/// An `.npy` file that awaits its values, in C order.
pub(super) fn create(path: &Path, element: &str, shape: &[u64]) -> io::Result<BufWriter<File>> {
    let file = File::create(path).or_else(|_| {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create(path)
    })?;
    let options = WriteOptions::new_header_only().dtype(DType::Plain(element.parse().map_err(io::Error::other)?));
    options.order(Order::C).shape(shape).writer(BufWriter::with_capacity(BUFFER_BYTES, file)).write_header_only()
}
