//! A dataset's mels, classes and one-hot rows as NumPy files.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::dataset::{Dataset, Samples};
use super::ingest::cannot_write;
use super::inputs::output_path;
use crate::config::AudioConfig;
use crate::error::failure;
use crate::features::Quantizer;
use crate::wording::shown;

pub const FOLDERS: [&str; 3] = ["mel", "codes", "one_hot"];
const BLOCK_SAMPLES: usize = 4096;
const BUFFER_BYTES: usize = 1 << 18;
/// NumPy pads its header so that the values start at a multiple of 64.
const HEADER_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exports {
    None,
    MelsAndCodes,
    AlsoOneHot,
}

impl Exports {
    /// Writes below `staging`, which is inside the dataset's folder.
    pub(super) fn write(self, dataset: &Dataset, audio: &AudioConfig, staging: &Path) -> Result<()> {
        if self == Self::None {
            return Ok(());
        }
        if self == Self::AlsoOneHot {
            let free = rustix::fs::statvfs(staging).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?;
            require_room(dataset, audio, free)?;
        }
        let quantizer = &Quantizer::new(audio);
        dataset.records.par_iter().enumerate().try_for_each(|(clip, record)| {
            let [mel_path, codes_path, one_hot_path] =
                FOLDERS.map(|f| output_path(&staging.join(f), &record.name, "npy"));
            let codes = Codes { samples: dataset.samples(clip)?, count: record.samples, audio, quantizer };
            write_mel(&mel_path, dataset.columns(clip)?, dataset.mel.mels)
                .and_then(|()| codes.write(&codes_path))
                .and_then(|()| if self == Self::AlsoOneHot { codes.write_one_hot(&one_hot_path) } else { Ok(()) })
                .map_err(|error| cannot_write(&dataset.folder, &error))
        })
    }
}

pub(super) fn require_room(dataset: &Dataset, audio: &AudioConfig, free: u64) -> Result<()> {
    let needed: usize = dataset.records.iter().map(|record| record.samples * audio.classes() + record.bytes()).sum();
    if needed as u64 <= free {
        return Ok(());
    }
    Err(failure(
        format!("--one-hot needs {} MiB, and {} has {} MiB free", needed >> 20, shown(&dataset.folder), free >> 20),
        "use fewer clips, or leave it out: training makes its one-hot rows on the device",
    ))
}

fn create(path: &Path, element: &str, shape: &str) -> io::Result<BufWriter<File>> {
    let file = File::create(path).or_else(|_| {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create(path)
    })?;
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
    let text = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': {shape}, }}");
    file.write_all(b"\x93NUMPY\x01\x00")?;
    file.write_all(&(HEADER_BYTES as u16 - 10).to_le_bytes())?;
    writeln!(file, "{text:<0$}", HEADER_BYTES - 11)?;
    Ok(file)
}

pub(super) fn write_mel(path: &Path, mel: &[f32], mels: usize) -> io::Result<()> {
    let mut file = create(path, "<f4", &format!("({mels}, {})", mel.len() / mels))?;
    let mut row = Vec::new();
    for band in 0..mels {
        for block in mel.chunks(BLOCK_SAMPLES * mels) {
            row.clear();
            row.extend(block.chunks_exact(mels).map(|column| column[band]));
            file.write_all(bytemuck::cast_slice(&row))?;
        }
    }
    file.flush()
}

struct Codes<'a> {
    samples: Samples<'a>,
    count: usize,
    audio: &'a AudioConfig,
    quantizer: &'a Quantizer,
}

impl Codes<'_> {
    fn for_each_block(&self, mut each: impl FnMut(&[u32]) -> io::Result<()>) -> io::Result<()> {
        let (mut wave, mut classes) = ([0.0; 1 + BLOCK_SAMPLES], [0; BLOCK_SAMPLES]);
        (0..self.count).step_by(BLOCK_SAMPLES).try_for_each(|start| {
            let count = BLOCK_SAMPLES.min(self.count - start);
            wave[0] = wave[BLOCK_SAMPLES];
            self.samples.read(start as isize, &mut wave[1..=count]);
            self.quantizer.classify(&wave[..=count], &mut classes[..count]);
            each(&classes[..count])
        })
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let narrow = self.audio.bits <= 8;
        let mut file = create(path, if narrow { "|u1" } else { "<i2" }, &format!("({},)", self.count))?;
        self.for_each_block(|classes| match narrow {
            true => file.write_all(&classes.iter().map(|&class| class as u8).collect::<Vec<_>>()),
            false => {
                file.write_all(bytemuck::cast_slice(&classes.iter().map(|&class| class as i16).collect::<Vec<_>>()))
            }
        })?;
        file.flush()
    }

    fn write_one_hot(&self, path: &Path) -> io::Result<()> {
        let width = self.audio.classes();
        let mut file = create(path, "|u1", &format!("({}, {width})", self.count))?;
        // Every row of the identity is a window of this.
        let band: Vec<u8> = (0..2 * width).map(|index| u8::from(index == width)).collect();
        let row = |class: &u32| &band[width - *class as usize..][..width];
        self.for_each_block(|classes| classes.iter().map(row).try_for_each(|row| file.write_all(row)))?;
        file.flush()
    }
}
