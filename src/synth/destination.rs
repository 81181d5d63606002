//! Where `synth` writes, and how.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use crate::audio::{Encoding, Resampler, is_generated, resampled_len};
use crate::data::inputs::output_path;
use crate::error::{failure, usage};
use crate::observer::Observer;
use crate::offsets::FileExt;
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
    pub encoding: Encoding,
    /// What the samples are resampled to, if anything.
    pub rate: Option<u32>,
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

    /// Refuses so many `samples` at the voice's `rate`, if they do not fit a file.
    pub(super) fn check_length(&self, path: &Path, rate: u32, samples: usize) -> Result<()> {
        if self.raw || resampled_len(samples, rate, self.rate.unwrap_or(rate)) <= self.encoding.most_samples() {
            return Ok(());
        }
        Err(failure(format!("{} would pass the 4 GB of a WAV file", shown(path)), "cut the mel"))
    }

    /// For samples at the voice's `rate`. Without their count the header gives the largest, as a streamed WAV's does.
    pub(super) fn start(&self, path: &Path, rate: u32, samples: Option<usize>) -> Result<SoundFile> {
        let encoding = self.encoding;
        let file_rate = self.rate.unwrap_or(rate);
        let mut output = if self.is_stdout() { Output::stdout()? } else { Output::create(path)? };
        if !self.raw {
            let count = samples.map_or(encoding.most_samples(), |samples| resampled_len(samples, rate, file_rate));
            output.write(&encoding.wav_header(file_rate, count)?)?;
        }
        let mends_header = samples.is_none() && !self.raw && !self.is_stdout() && output.file().metadata()?.is_file();
        Ok(SoundFile {
            output,
            path: path.into(),
            encoding,
            rate: file_rate,
            resampler: Resampler::between(rate, file_rate),
            mends_header,
            taken: 0,
            written: 0,
            clipped: 0,
        })
    }
}

pub(super) struct SoundFile {
    output: Output,
    path: PathBuf,
    encoding: Encoding,
    rate: u32,
    resampler: Option<Resampler>,
    mends_header: bool,
    /// Samples at the voice's rate, and at the file's.
    pub taken: usize,
    written: usize,
    clipped: usize,
}

impl SoundFile {
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.taken += samples.len();
        let Some(resampler) = &mut self.resampler else { return self.store(samples) };
        let mut resampled = Vec::new();
        resampler.push(samples, &mut resampled);
        self.store(&resampled)
    }

    fn store(&mut self, samples: &[f32]) -> Result<()> {
        self.written += samples.len();
        if self.encoding == Encoding::Pcm16 {
            self.clipped += samples.iter().filter(|sample| sample.abs() > 0.999).count();
        }
        self.output.write(&self.encoding.encode(samples))
    }

    pub fn finish(mut self, clipping: &Clipping) -> Result<()> {
        if let Some(resampler) = self.resampler.take() {
            let mut rest = Vec::new();
            resampler.finish(&mut rest);
            self.store(&rest)?;
        }
        if self.mends_header {
            let header = self.encoding.wav_header(self.rate, self.written)?;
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
            "{samples} samples of {}{others} pass full scale and are clipped; add --float, or make the mels quieter",
            shown(first)
        ));
    }
}
