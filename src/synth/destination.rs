//! Where `synth` writes, and how.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use crate::audio::{MOST_WAV_SAMPLES, is_generated, pcm, wav_header};
use crate::data::inputs::output_path;
use crate::error::usage;
use crate::observer::Observer;
use crate::output::{Guard, Output, cannot_write};
use crate::wording::{counted, shown};

const STDOUT: &str = "-";
const OTHER_FORMATS: [&str; 12] =
    ["flac", "mp3", "ogg", "oga", "opus", "m4a", "aac", "aif", "aiff", "caf", "webm", "wma"];

pub struct Destination<'a> {
    /// A file, a folder or `-`.
    pub out: &'a Path,
    /// Samples without a header.
    pub raw: bool,
    /// Replace files in a folder that melwave did not write.
    pub force: bool,
}

impl Destination<'_> {
    pub fn is_stdout(&self) -> bool {
        self.out == Path::new(STDOUT) || self.out == Path::new("/dev/stdout")
    }

    /// Whether `out` is itself the output. It is refused if it is neither that nor fit to be a folder.
    pub(super) fn is_one_file(&self) -> Result<bool> {
        let out = self.out;
        let remedy = "name a folder, or a file that ends in .wav";
        let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if self.is_stdout() || out.is_dir() && !self.raw {
            Ok(self.is_stdout())
        } else if OTHER_FORMATS.contains(&extension.as_str()) || self.raw && extension == "wav" {
            let format = if self.raw { "bare samples" } else { "WAV" };
            Err(usage(format!("--out {} asks for {extension}, but synth writes {format}", shown(out)), remedy))
        } else if self.raw || extension == "wav" {
            Ok(true)
        } else if out.is_file() {
            Err(usage(format!("--out {} is a file", shown(out)), remedy))
        } else {
            // A pipe or a device.
            Ok(out.exists())
        }
    }

    /// A path for each name, all of which `guard` allows.
    pub(super) fn paths(&self, names: &[&Path], guard: &Guard) -> Result<Vec<PathBuf>> {
        if !self.is_one_file()? {
            let remedy = "write to another folder, or add --force to replace it";
            let allowed =
                |path: PathBuf| guard.allow(&path, |old| self.force || is_generated(old), remedy).map(|()| path);
            return names.iter().map(|name| allowed(output_path(self.out, name, "wav"))).collect();
        }
        if names.len() > 1 {
            let cause = format!("--out {} is one file, but there are {} clips", shown(self.out), names.len());
            return Err(usage(cause, "name a folder"));
        }
        if !self.is_stdout() {
            guard.allow_named(self.out)?;
        }
        Ok(vec![self.out.into()])
    }

    /// Without a count of `samples`, the header gives the largest, as a streamed WAV's does.
    pub(super) fn start(&self, path: &Path, rate: u32, samples: Option<usize>) -> Result<SoundFile> {
        let mut output = if self.is_stdout() { Output::stdout()? } else { Output::create(path)? };
        if !self.raw {
            output.write(&wav_header(rate, samples.unwrap_or(MOST_WAV_SAMPLES))?)?;
        }
        let mends_header = samples.is_none() && !self.raw && !self.is_stdout() && output.file().metadata()?.is_file();
        Ok(SoundFile { output, path: path.into(), rate, mends_header, written: 0, clipped: 0 })
    }
}

pub(super) struct SoundFile {
    output: Output,
    path: PathBuf,
    rate: u32,
    mends_header: bool,
    pub written: usize,
    clipped: usize,
}

impl SoundFile {
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.written += samples.len();
        self.clipped += samples.iter().filter(|sample| sample.abs() > 0.999).count();
        self.output.write(&pcm(samples))
    }

    pub fn finish(self, clipping: &Clipping) -> Result<()> {
        if self.mends_header {
            let header = wav_header(self.rate, self.written)?;
            self.output.file().write_all_at(&header, 0).map_err(|error| cannot_write(&self.path, error))?;
        }
        if self.clipped >= Clipping::FEWEST {
            clipping.0.lock().unwrap().push((self.path, self.clipped));
        }
        self.output.finish()
    }
}

/// Each file that has samples which 16 bits could not hold, with their count.
#[derive(Default)]
pub(super) struct Clipping(Mutex<Vec<(PathBuf, usize)>>);

impl Clipping {
    /// A recording at full scale has a few such samples itself.
    const FEWEST: usize = 4;

    pub fn report(&self, observer: &dyn Observer) {
        let files = self.0.lock().unwrap();
        let Some((first, _)) = files.first() else { return };
        let samples = files.iter().map(|(_, count)| count).sum::<usize>();
        let others = files.len() - 1;
        let others = if others > 0 { format!(" and {}", counted(others, "other file")) } else { String::new() };
        observer.warn(&format!(
            "{samples} samples of {}{others} pass full scale and are clipped; make the mels quieter",
            shown(first)
        ));
    }
}
