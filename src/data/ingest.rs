//! Decoding clips and computing their mels, many at once, into a dataset file.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use anyhow::Result;

use super::dataset::{Dataset, Record, Writer};
use super::inputs::{NamedFile, Skipped};
use super::spool::Spool;
use crate::audio::{Findings, Reader, Warnings};
use crate::config::MelConfig;
use crate::error::failure;
use crate::features::{Analyzer, SharedExtractor, for_each_chunk, limit_range};
use crate::wording::shown;

const COPIED_SAMPLES: usize = 1 << 16;

/// Called with the clips done and the clips in all, from any thread.
pub type OnProgress<'a> = &'a (dyn Fn(usize, usize) + Sync);

#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a NamedFile),
    Stored(&'a Dataset, usize),
}

/// What computes one device's mels, and how many threads decode for it.
pub struct Engine {
    pub gpu: Option<SharedExtractor>,
    pub threads: usize,
}

pub struct Ingest<'a> {
    pub recipe: &'a MelConfig,
    pub strict: bool,
    pub needs_a_clip: bool,
    pub progress: OnProgress<'a>,
    /// Where the output lies; long clips pass through temporary files there.
    pub folder: &'a Path,
    /// False for a temporary file.
    pub will_be_synced: bool,
}

/// What the user should hear about the input.
#[derive(Default)]
pub struct Notes {
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// How many clips each engine took.
    pub shares: Vec<usize>,
}

enum Outcome {
    Kept(Box<Record>, Findings),
    Skipped(String),
}

struct Worker<'a> {
    ingest: &'a Ingest<'a>,
    writer: &'a Writer<'a>,
    analyzer: &'a Analyzer,
    gpu: Option<&'a SharedExtractor>,
    samples: Spool,
    mel: Spool,
    columns: Vec<f32>,
}

pub fn cannot_write(folder: &Path, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        _ if folder == std::env::temp_dir() => "set TMPDIR to a folder with room, or make a dataset with preprocess",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "free some space, or write to another disk"
        }
        _ => "choose a folder that you may write to",
    };
    failure(format!("cannot write in {}: {error}", shown(folder)), remedy)
}

fn refused(path: &Path, reason: &str) -> anyhow::Error {
    failure(format!("{}: {reason}", shown(path)), "mend or remove the file, or leave out --strict")
}

impl Ingest<'_> {
    /// `skipped` holds what was left out before. Fails if a clip is needed and none of the sources can be used.
    pub fn run(&self, sources: &[Source], skipped: &[Skipped], engines: &[Engine], file: &File) -> Result<Notes> {
        if let Some(Skipped { path, reason }) = skipped.first().filter(|_| self.strict) {
            return Err(refused(path, reason));
        }
        let writer = Writer::new(file, self.recipe, self.will_be_synced);
        let mut notes = Notes { skipped: skipped.to_vec(), shares: vec![0; engines.len()], ..Notes::default() };
        let (mut records, mut warnings) = (Vec::new(), Warnings::default());
        for (source, done) in sources.iter().zip(self.share_out(sources, engines, &writer)) {
            let Some((engine, outcome)) = done else { continue };
            match outcome? {
                Outcome::Kept(record, findings) => {
                    warnings.add(source.path(), &findings);
                    notes.shares[engine] += 1;
                    records.push(*record);
                }
                Outcome::Skipped(reason) => notes.skipped.push(Skipped { path: source.path().into(), reason }),
            }
        }
        let line = |Skipped { path, reason }: &Skipped| format!("skipped {}: {reason}", shown(path));
        if let Some(last) =
            notes.skipped.last().filter(|_| self.needs_a_clip && records.is_empty() && !sources.is_empty())
        {
            let cause = format!("no clip can be used, of {}; {}", notes.skipped.len(), line(last));
            return Err(failure(cause, "give recordings that play and last longer than one mel frame"));
        }
        notes.warnings = notes.skipped.iter().map(line).chain(warnings.lines()).collect();
        writer.finish(records).map_err(|error| cannot_write(self.folder, &error))?;
        Ok(notes)
    }

    /// For each source, the engine that took it and what came of it. After an error, the rest are left undone.
    fn share_out(
        &self,
        sources: &[Source],
        engines: &[Engine],
        writer: &Writer,
    ) -> Vec<Option<(usize, Result<Outcome>)>> {
        let rounds = 0..engines.iter().map(|engine| engine.threads).max().unwrap_or(0);
        let in_round = |round| (0..engines.len()).filter(move |&engine| round < engines[engine].threads);
        let seats: Vec<usize> = rounds.flat_map(in_round).take(sources.len()).collect();
        // Every thread starts on a clip of its own, so that every device has a share however few clips there are.
        let (next, finished) = (AtomicUsize::new(seats.len()), AtomicUsize::new(0));
        let outcomes = Mutex::new(sources.iter().map(|_| None).collect::<Vec<_>>());
        let analyzer = &Analyzer::new(self.recipe);
        let work = |mut index: usize, engine: usize| {
            let (samples, mel, gpu) = (Spool::new(self.folder), Spool::new(self.folder), engines[engine].gpu.as_ref());
            let mut worker = Worker { ingest: self, writer, analyzer, gpu, samples, mel, columns: Vec::new() };
            while index < sources.len() {
                let outcome = worker.take(sources[index]).map_err(|error| match error.downcast_ref() {
                    Some(cause) => cannot_write(self.folder, cause),
                    None => error,
                });
                if outcome.is_err() {
                    next.store(sources.len(), Ordering::Relaxed);
                }
                outcomes.lock().unwrap()[index] = Some((engine, outcome));
                (self.progress)(finished.fetch_add(1, Ordering::Relaxed) + 1, sources.len());
                index = next.fetch_add(1, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            for (first, &engine) in seats.iter().enumerate() {
                scope.spawn(move || work(first, engine));
            }
        });
        outcomes.into_inner().unwrap()
    }
}

impl<'a> Source<'a> {
    pub fn name(self) -> &'a Path {
        match self {
            Self::File(file) => &file.name,
            Self::Stored(dataset, clip) => &dataset.records[clip].name,
        }
    }

    pub fn path(self) -> &'a Path {
        match self {
            Self::File(file) => &file.path,
            Self::Stored(dataset, _) => &dataset.folder,
        }
    }
}

impl Worker<'_> {
    fn take(&mut self, source: Source) -> Result<Outcome> {
        let recipe = self.ingest.recipe;
        self.samples.clear();
        let decoded = self.decode(source)?;
        let count = self.samples.finish()?.len();
        let outcome = match decoded {
            Err(reason) => Outcome::Skipped(reason),
            Ok(_) if count < recipe.hop => {
                Outcome::Skipped(format!("it is shorter than one hop: {count} of {} samples", recipe.hop))
            }
            Ok(_) if recipe.columns(count) == 0 => {
                Outcome::Skipped(format!("its {count} samples are too few for one mel frame"))
            }
            Ok(findings) => Outcome::Kept(Box::new(self.analyze(source.name())?), findings),
        };
        match &outcome {
            Outcome::Skipped(reason) | Outcome::Kept(_, Findings { salvage: Some(reason), .. })
                if self.ingest.strict =>
            {
                Err(refused(source.path(), reason))
            }
            _ => Ok(outcome),
        }
    }

    /// The inner error is why the clip cannot be read; the outer one ends the command.
    fn decode(&mut self, source: Source) -> Result<Result<Findings, String>> {
        match source {
            Source::File(file) => {
                let mut reader = match Reader::open(&file.path, self.ingest.recipe.rate) {
                    Ok(reader) => reader,
                    Err(reason) => return Ok(Err(reason.to_string())),
                };
                loop {
                    match reader.next_block() {
                        Ok(Some(block)) => self.samples.extend(block)?,
                        Ok(None) => return Ok(Ok(reader.findings())),
                        Err(reason) => return Ok(Err(reason.to_string())),
                    }
                }
            }
            Source::Stored(dataset, clip) => {
                let (samples, count) = (dataset.samples(clip)?, dataset.records[clip].samples);
                for start in (0..count).step_by(COPIED_SAMPLES) {
                    self.samples.extend(&samples.to_vec(start..count.min(start + COPIED_SAMPLES)))?;
                }
                Ok(Ok(Findings::default()))
            }
        }
    }

    fn analyze(&mut self, name: &Path) -> Result<Record> {
        let (samples, recipe) = (self.samples.finished(), self.ingest.recipe);
        self.mel.clear();
        for_each_chunk(samples, recipe, |padded, starts, floors| {
            match self.gpu {
                Some(gpu) => self.columns = gpu.columns(padded, starts, floors)?,
                None => {
                    self.columns.resize(starts.len() * recipe.mels, 0.0);
                    self.analyzer.columns(padded, starts, floors, &mut self.columns);
                }
            }
            anyhow::Ok(self.mel.extend(&self.columns)?)
        })?;
        let mel = self.mel.finish()?;
        let floor = limit_range(mel, recipe);
        Ok(self.writer.add(name, samples, mel, floor)?)
    }
}
