//! Decoding clips and computing their mels, many at once, into a dataset file.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

use super::dataset::{self, Dataset, Origin, Record, Writer};
use super::inputs::{Inputs, NamedFile, Skipped, ranges};
use super::spool::Spool;
use crate::audio::{self, Fault, Findings, Resampler, Unreadable, Warnings};
use crate::config::MelConfig;
use crate::error::failure;
use crate::features::{Analyzer, SharedExtractor, for_each_chunk, limit_range};
use crate::mel_array::MelLayout;
use crate::observer::{Observer, Silent, Task};
use crate::output::cannot_write;
use crate::wording::{counted, shown};

const COPIED_SAMPLES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// Input that would be skipped or salvaged is an error.
    pub strict: bool,
    /// A folder of mel files, named as the clips are, to use in place of computed mels.
    pub mels: Option<&'a Path>,
    /// How a square mel file is read, if the user says.
    pub layout: Option<MelLayout>,
    /// Given mels are not compared with their audio.
    pub trust_mels: bool,
    pub observer: &'a dyn Observer,
}

impl Default for Reading<'_> {
    fn default() -> Self {
        Self { strict: false, mels: None, layout: None, trust_mels: false, observer: &Silent }
    }
}

enum Source<'a> {
    /// One file, and its clips.
    Recording(Vec<&'a NamedFile>),
    Stored(&'a Dataset, usize),
}

pub struct Ingest<'a> {
    pub recipe: &'a MelConfig,
    pub strict: bool,
    pub needs_a_clip: bool,
    pub observer: &'a dyn Observer,
    /// For each device, the GPU that computes its mels, unless it is a CPU.
    pub gpus: &'a [Option<SharedExtractor>],
    /// Where the output lies; long clips pass through temporary files there.
    pub folder: &'a Path,
    pub writer: Writer<'a>,
}

/// What came of the input.
#[derive(Default)]
pub struct Report {
    pub skipped: Vec<Skipped>,
    pub warnings: Warnings,
    /// Where each kept clip came from.
    pub paths: Vec<PathBuf>,
    /// Each kept clip's place among all that were tried, which no recipe changes.
    pub places: Vec<usize>,
    /// How many clips each device took.
    pub shares: Vec<usize>,
}

/// Each of a source's clips, or why it is skipped.
type Outcomes = Vec<Result<Record, String>>;

struct Worker<'a> {
    ingest: &'a Ingest<'a>,
    analyzer: &'a Analyzer,
    gpu: Option<&'a SharedExtractor>,
    mel: Spool,
    columns: Vec<f32>,
}

fn refused(path: &Path, reason: &str) -> anyhow::Error {
    failure(format!("{}: {reason}", shown(path)), "mend or remove the file, or leave out --strict")
}

/// Why a clip of so many samples is of no use.
pub fn too_short(samples: usize, recipe: &MelConfig) -> Option<String> {
    if samples < recipe.hop {
        return Some(format!("it is shorter than one hop: {samples} of {} samples", recipe.hop));
    }
    (recipe.columns(samples) == 0).then(|| format!("its {samples} samples are too few for one mel frame"))
}

/// For each of the `clips` of one recording, which of its `samples` it is, or why it is of no use.
pub fn usable_ranges(clips: &[&NamedFile], samples: usize, recipe: &MelConfig) -> Vec<Result<Range<usize>, String>> {
    let segments: Vec<_> = clips.iter().map(|clip| clip.segment).collect();
    let long_enough = |range: Range<usize>| too_short(range.len(), recipe).map_or(Ok(range), Err);
    ranges(&segments, samples, recipe.rate).into_iter().map(|range| range.and_then(long_enough)).collect()
}

impl Report {
    pub fn tell(&self, inputs: &Inputs, observer: &dyn Observer) {
        if inputs.generated > 0 {
            observer.note(&format!("passed over {} that melwave wrote", counted(inputs.generated, "WAV file")));
        }
        let skipped = audio::abridged(self.skipped.iter().map(Skipped::line), "were skipped");
        skipped.iter().chain(&self.warnings.lines()).for_each(|line| observer.warn(line));
    }
}

impl Ingest<'_> {
    /// Takes the clips of `datasets` and the audio of `inputs`. Fails if a clip is needed and none can be used.
    pub fn run(self, datasets: &[Dataset], inputs: &Inputs) -> Result<Report> {
        if let Some(Skipped { path, reason }) = inputs.skipped.first().filter(|_| self.strict) {
            return Err(refused(path, reason));
        }
        let stored = datasets.iter().flat_map(|set| (0..set.records.len()).map(move |clip| Source::Stored(set, clip)));
        let sources: Vec<_> = stored.chain(inputs.recordings().into_iter().map(Source::Recording)).collect();
        let mut report =
            Report { skipped: inputs.skipped.clone(), shares: vec![0; self.gpus.len()], ..Report::default() };
        let mut records = Vec::new();
        for (source, done) in sources.iter().zip(self.share_out(&sources)) {
            let Some((device, outcomes)) = done else { continue };
            let path = source.path();
            for outcome in outcomes? {
                match outcome {
                    Ok(record) => {
                        report.warnings.add(&path, &record.findings, record.sound());
                        report.shares[device] += 1;
                        report.paths.push(path.clone());
                        report.places.push(records.len() + report.skipped.len() - inputs.skipped.len());
                        records.push(record);
                    }
                    Err(reason) => report.skipped.push(Skipped { path: path.clone(), reason }),
                }
            }
        }
        if let Some(last) = report.skipped.last().filter(|_| self.needs_a_clip && records.is_empty()) {
            let cause = format!("no clip can be used, of {}; {}", report.skipped.len(), last.line());
            let times =
                if inputs.files.iter().any(NamedFile::is_part) { ", and times that lie within them" } else { "" };
            return Err(failure(cause, format!("give recordings that play and last longer than one mel frame{times}")));
        }
        self.writer.finish(records).map_err(|error| cannot_write(self.folder, error))?;
        Ok(report)
    }

    /// For each source, the device that took it and what came of it. After an error, the rest are left undone.
    fn share_out(&self, sources: &[Source]) -> Vec<Option<(usize, Result<Outcomes>)>> {
        let threads = rayon::current_num_threads().next_multiple_of(self.gpus.len()).min(sources.len());
        // Every thread starts on a clip of its own, so that every device has a share however few clips there are.
        let next = AtomicUsize::new(threads);
        let outcomes = Mutex::new(sources.iter().map(|_| None).collect::<Vec<_>>());
        let analyzer = &Analyzer::new(self.recipe);
        let progress = self.observer.begin(Task::new("read", sources.len(), "clips"));
        let work = |mut index: usize| {
            let device = index % self.gpus.len();
            let mut samples = Spool::new(self.folder);
            let mel = Spool::new(self.folder);
            let gpu = self.gpus[device].as_ref();
            let mut worker = Worker { ingest: self, analyzer, gpu, mel, columns: Vec::new() };
            while index < sources.len() {
                let outcome = worker.take(&sources[index], &mut samples);
                if outcome.is_err() {
                    next.store(sources.len(), Ordering::Relaxed);
                }
                outcomes.lock().unwrap()[index] = Some((device, outcome));
                progress.advance(1);
                index = next.fetch_add(1, Ordering::Relaxed);
            }
        };
        thread::scope(|scope| {
            for first in 0..threads {
                // A limit on memory may refuse a thread its stack.
                if thread::Builder::new().spawn_scoped(scope, move || work(first)).is_err() {
                    work(first);
                }
            }
        });
        outcomes.into_inner().unwrap()
    }
}

impl Source<'_> {
    fn path(&self) -> PathBuf {
        match self {
            Self::Recording(clips) => clips[0].path.clone(),
            Self::Stored(dataset, clip) => dataset.folder.join(&dataset.records[*clip].name),
        }
    }
}

impl Worker<'_> {
    fn take(&mut self, source: &Source, samples: &mut Spool) -> Result<Outcomes> {
        let outcomes = match source {
            Source::Recording(clips) => self.decode(clips, samples)?,
            Source::Stored(dataset, clip) => return Ok(vec![self.copy(dataset, *clip, samples)?]),
        };
        let fault = |outcome: &Result<Record, String>| match outcome {
            Ok(record) => record.findings.salvage.clone(),
            Err(reason) => Some(reason.clone()),
        };
        match outcomes.iter().find_map(fault).filter(|_| self.ingest.strict) {
            Some(reason) => Err(refused(&source.path(), &reason)),
            None => Ok(outcomes),
        }
    }

    fn decode(&mut self, clips: &[&NamedFile], spool: &mut Spool) -> Result<Outcomes> {
        let Ingest { recipe, observer, .. } = *self.ingest;
        let decoded = audio::decode_channel(&clips[0].path, clips[0].channel(), recipe.rate, |position, block| {
            observer.go_on()?;
            if position == 0 {
                spool.clear();
            }
            spool.extend(block)
        });
        let findings = match decoded {
            Ok(recording) => recording.findings,
            Err(error) => return Ok(vec![Err(error.downcast::<Unreadable>()?.0)]),
        };
        let samples = &*spool.finish()?;
        let ranges = usable_ranges(clips, samples.len(), recipe);
        let is_cut = clips[0].is_part() || ranges[0] != Ok(0..samples.len());
        let whole = is_cut.then(|| dataset::checksum(samples));
        let take = |(clip, range): (&&NamedFile, Result<Range<usize>, String>)| match range {
            Ok(range) => {
                let origin = whole.map(|crc| Origin { crc, samples: samples.len(), start: range.start });
                self.analyze(&clip.name, &samples[range], &findings, origin).map(Ok)
            }
            Err(reason) => Ok(Err(reason)),
        };
        clips.iter().zip(ranges).map(take).collect()
    }

    fn copy(&mut self, dataset: &Dataset, clip: usize, spool: &mut Spool) -> Result<Result<Record, String>> {
        let Record { name, samples, findings, segment_of, .. } = &dataset.records[clip];
        let recipe = self.ingest.recipe;
        let stored_rate = dataset.mel.rate;
        let mut resampler = (stored_rate != recipe.rate).then(|| Resampler::new(stored_rate, recipe.rate));
        let origin = segment_of.filter(|_| resampler.is_none());
        spool.clear();
        for start in (0..*samples).step_by(COPIED_SAMPLES) {
            let end = (start + COPIED_SAMPLES).min(*samples);
            let mut block = dataset.samples(clip, start..end)?;
            if let Some(resampler) = &mut resampler {
                resampler.push(&std::mem::take(&mut block), &mut block);
            }
            if let Some(resampler) = resampler.take_if(|_| end == *samples) {
                resampler.finish(&mut block);
            }
            spool.extend(&block)?;
        }
        let mut findings = findings.clone();
        findings.faults.extend((stored_rate < recipe.rate).then_some(Fault::Upsampled(stored_rate)));
        let samples = spool.finish()?;
        match too_short(samples.len(), recipe) {
            Some(reason) => Ok(Err(reason)),
            None => self.analyze(name, samples, &findings, origin).map(Ok),
        }
    }

    fn analyze(&mut self, name: &Path, samples: &[f32], findings: &Findings, origin: Option<Origin>) -> Result<Record> {
        let Ingest { recipe, observer, folder, ref writer, .. } = *self.ingest;
        self.mel.clear();
        for_each_chunk(samples, recipe, |padded, starts, floors| {
            observer.go_on()?;
            match self.gpu {
                Some(gpu) => self.columns = gpu.columns(padded, starts, floors)?,
                None => {
                    self.columns.resize(starts.len() * recipe.mels, 0.0);
                    self.analyzer.columns(padded, starts, floors, &mut self.columns);
                }
            }
            self.mel.extend(&self.columns)
        })?;
        let mel = self.mel.finish()?;
        let floor = limit_range(mel, recipe);
        let mut record = writer.add(name, samples, mel, floor).map_err(|error| cannot_write(folder, error))?;
        (record.findings, record.segment_of) = (findings.clone(), origin);
        Ok(record)
    }
}
