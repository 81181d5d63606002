//! `synth`: mel files and recordings in, WAV files out. Every refusal comes before the first is written.

mod destination;
mod f0_files;
mod pipe;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use melwave_core::mel::f0;

pub use self::destination::Destination;
use self::destination::{Clipping, SoundFile};
use crate::data::inputs::{Inputs, Kind, Skipped, check_names};
use crate::data::mel_file::read_f0;
use crate::data::{Corpus, Reading, read_mels};
use crate::error::{failure, usage};
use crate::model::Frames;
use crate::output::Guard;
use crate::voice::{Speakers, Writer};
use crate::wording::shown;
use crate::workers::Usage;

pub struct Spoken {
    pub paths: Vec<PathBuf>,
    pub samples: usize,
    pub elapsed: Duration,
    pub skipped: Vec<Skipped>,
    pub usage: Option<Usage>,
}

pub struct Synth<'a> {
    pub speakers: Speakers,
    pub destination: &'a Destination<'a>,
    /// It knows the command's inputs other than the clips.
    pub guard: Guard,
    /// A file of the pitch, or a folder of them.
    pub f0: Option<&'a Path>,
}

impl Synth<'_> {
    /// `named` are the paths that `inputs` were found from.
    pub fn files(mut self, named: &[PathBuf], inputs: &Inputs, reading: &Reading) -> Result<Spoken> {
        let recipe = self.speakers.voice.recipe();
        let destination = self.destination;
        destination.is_one_file()?;
        let corpus = Corpus::read(inputs, recipe, reading)?;
        let named: HashSet<&Path> = named.iter().map(PathBuf::as_path).collect();
        // An older output may be lying where this one's would be.
        if let Some(Skipped { path, reason }) = corpus.skipped.iter().find(|skipped| named.contains(&*skipped.path)) {
            return Err(failure(format!("cannot speak {}: {reason}", shown(path)), "mend it, or leave it out"));
        }
        let files: Vec<_> = inputs.files.iter().filter(|file| file.kind == Kind::Mel).collect();
        let clips = corpus.clips.iter().map(|clip| (clip.name.as_path(), clip.path()));
        let sources: Vec<_> =
            clips.chain(files.iter().map(|file| (file.name.as_path(), file.path.as_path()))).collect();
        if sources.is_empty() {
            return Err(usage("none of the inputs can be used", "see the warnings above"));
        }
        self.guard.protect(inputs.paths());
        let names: Vec<&Path> = sources.iter().map(|(name, _)| *name).collect();
        let f0_files = self.f0.map_or(Ok(Vec::new()), |given| f0_files::find_all(given, &names))?;
        self.guard.protect(&f0_files);
        let paths = destination.paths(&names, &self.guard)?;
        check_names(sources)?;

        let given = read_mels(&Vec::from_iter(files.iter().map(|file| &file.path)), recipe, reading)?;
        let recorded = corpus.spool_mels()?;
        let mels = (0..corpus.clips.len()).map(|clip| recorded.get(clip));
        let mut clips: Vec<Frames> =
            mels.chain((0..files.len()).map(|file| given.get(file))).map(Frames::from).collect();
        let pitches = f0_files.iter().map(|file| read_f0(file)).collect::<Result<Vec<_>>>()?;
        for ((clip, pitch), file) in clips.iter_mut().zip(&pitches).zip(&f0_files) {
            f0::check(pitch, clip.mel.len() / recipe.mels, &f0_files::name(file))?;
            clip.pitch = Some(pitch);
        }

        let clipping = &Clipping::default();
        let mut writers = Vec::new();
        for (path, clip) in paths.iter().zip(&clips) {
            let samples = clip.mel.len() / recipe.mels * recipe.hop;
            destination.check_length(path, recipe.rate, samples)?;
            writers.push(ClipFile { destination, path, rate: recipe.rate, samples, open: None, clipping });
        }
        // Generating may take long, so a place that cannot be written to should show first. A pipe opens only once.
        if !destination.is_stdout() && (paths[0].is_file() || !paths[0].exists()) {
            destination.start(&paths[0], recipe.rate, Some(0))?;
        }
        let began = Instant::now();
        let usage = self.speakers.speak_all(&clips, &mut writers, reading.observer)?;
        clipping.report(reading.observer);
        let samples = writers.into_iter().map(|writer| writer.samples).sum();
        let usage = self.speakers.voice.model().map(|_| usage);
        Ok(Spoken { samples, elapsed: began.elapsed(), paths, skipped: corpus.skipped, usage })
    }
}

/// A clip's file, which is open only from its first samples to its last.
struct ClipFile<'a> {
    destination: &'a Destination<'a>,
    path: &'a Path,
    rate: u32,
    samples: usize,
    open: Option<SoundFile>,
    clipping: &'a Clipping,
}

impl Writer for ClipFile<'_> {
    fn write(&mut self, samples: &[f32]) -> Result<()> {
        let start = || self.destination.start(self.path, self.rate, Some(self.samples));
        let mut file = self.open.take().map_or_else(start, Ok)?;
        file.write(samples)?;
        if file.taken == self.samples {
            return file.finish(self.clipping);
        }
        self.open = Some(file);
        Ok(())
    }
}
