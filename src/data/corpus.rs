//! The clips of any mix of inputs, with their samples and mels in dataset files.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::dataset::{Dataset, Record, Writer};
use super::given_mels::GivenMels;
use super::ingest::{Ingest, Reading, Report};
use super::inputs::{Inputs, Kind, Skipped, check_names};
use super::spool::SpooledClips;
use super::statistics::{add_moments, mean_and_deviation};
use crate::config::MelConfig;
use crate::output::cannot_write;
use melwave_kernels::random::Random;

/// The frames of one stored recording that a corpus uses.
#[derive(Clone)]
pub struct Clip {
    pub name: PathBuf,
    /// The frames to use, at least one: all whole frames, unless a hold-out or a given mel cut the clip.
    pub frames: Range<usize>,
    /// Its audio file, unless it was stored.
    pub(super) file: Option<PathBuf>,
    pub(super) dataset: Arc<Dataset>,
    pub(super) index: usize,
    /// Its place in the corpus as it was opened.
    pub(super) number: usize,
    /// Its place among the inputs' clips, skipped ones too.
    pub(super) place: usize,
}

impl Clip {
    /// Its audio file or its dataset.
    pub fn path(&self) -> &Path {
        self.file.as_ref().unwrap_or(&self.dataset.folder)
    }

    pub(super) fn record(&self) -> &Record {
        &self.dataset.records[self.index]
    }

    /// The samples in `range` of the whole recording, as far as it goes.
    pub(super) fn samples(&self, range: Range<usize>) -> Result<Vec<f32>> {
        self.dataset.samples(self.index, range.start..range.end.min(self.record().samples))
    }

    /// The mel that melwave computed, `[columns, mels]`, as far as it goes.
    pub(super) fn columns(&self, range: Range<usize>) -> Result<Vec<f32>> {
        self.dataset.columns(self.index, range.start..range.end.min(self.dataset.mel.columns(self.record().samples)))
    }

    pub(super) fn cut(&self, frames: Range<usize>) -> Self {
        Self { frames, ..self.clone() }
    }
}

/// So that opening stays quick, clips past this many bytes have their checksums tested at first use instead.
const VERIFIED_AT_ONCE: usize = 1 << 29;
/// A long clip's mel is read in parts of this many.
const BLOCK_COLUMNS: usize = 1 << 12;

#[derive(Clone)]
pub struct Corpus {
    pub recipe: MelConfig,
    /// Those of datasets, and then those of audio files.
    pub clips: Vec<Clip>,
    pub skipped: Vec<Skipped>,
    pub(super) has_loose_audio: bool,
    pub(super) given: Option<Arc<GivenMels>>,
}

/// Opens the datasets among `inputs`, refusing another recipe.
pub(super) fn open_datasets(inputs: &Inputs, recipe: &MelConfig) -> Result<Vec<Dataset>> {
    let datasets: Vec<Dataset> = inputs.datasets.iter().map(|folder| Dataset::open(folder)).collect::<Result<_>>()?;
    datasets.iter().try_for_each(|dataset| dataset.require_recipe(recipe))?;
    Ok(datasets)
}

/// For a command that writes or finds a file by each clip's name.
pub(super) fn require_distinct_names(inputs: &Inputs, datasets: &[Dataset]) -> Result<()> {
    let stored = datasets.iter().flat_map(|set| set.records.iter().map(|record| (&*record.name, &*set.folder)));
    check_names(stored.chain(inputs.files.iter().map(|file| (&*file.name, &*file.path))))
}

/// Takes the clips of `datasets` and the audio of `inputs` into a temporary file without a name.
pub(super) fn ingest(
    datasets: &[Dataset],
    inputs: &Inputs,
    recipe: &MelConfig,
    &Reading { strict, observer, .. }: &Reading,
    needs_a_clip: bool,
) -> Result<(Dataset, Report)> {
    let folder = &std::env::temp_dir();
    let file = tempfile::tempfile_in(folder).map_err(|error| cannot_write(folder, error))?;
    let writer = Writer::new(&file, recipe, None, false);
    let report =
        Ingest { recipe, strict, needs_a_clip, observer, gpus: &[None], folder, writer }.run(datasets, inputs)?;
    Ok((Dataset::just_written(file, folder)?, report))
}

impl Corpus {
    /// Decodes the audio files once, into a temporary file without a name, and tells the observer of their faults. Mel
    /// files among `inputs` are passed over, and only then can the corpus be empty.
    pub fn read(inputs: &Inputs, recipe: &MelConfig, reading: &Reading) -> Result<Self> {
        let mut datasets = open_datasets(inputs, recipe)?;
        if reading.mels.is_some() {
            require_distinct_names(inputs, &datasets)?;
        }
        let has_loose_audio = inputs.files.iter().any(|file| file.kind == Kind::Audio);
        let mut report = Report::default();
        let mut loose = None;
        if has_loose_audio || !inputs.skipped.is_empty() {
            let needs_a_clip = datasets.is_empty() && inputs.files.iter().all(|file| file.kind == Kind::Audio);
            let dataset;
            (dataset, report) = ingest(&[], inputs, recipe, reading, needs_a_clip)?;
            loose = Some(dataset);
        }
        datasets.iter().for_each(|dataset| dataset.recall(&mut report.warnings));
        report.tell(inputs, reading.observer);
        let stored: usize = datasets.iter().map(|dataset| dataset.records.len()).sum();
        datasets.extend(loose);

        let mut clips = Vec::new();
        for dataset in datasets.into_iter().map(Arc::new) {
            for (index, record) in dataset.records.iter().enumerate() {
                let name = record.name.clone();
                let frames = 0..record.samples / recipe.hop;
                let number = clips.len();
                let loose = number.checked_sub(stored);
                let file = loose.map(|loose| std::mem::take(&mut report.paths[loose]));
                let place = loose.map_or(number, |loose| stored + report.places[loose]);
                clips.push(Clip { name, frames, file, dataset: dataset.clone(), index, number, place });
            }
        }
        verify_first(&clips)?;
        let given = reading.mels.map(|folder| GivenMels::read(folder, reading, &mut clips, recipe).map(Arc::new));
        let given = given.transpose()?;
        Ok(Self { recipe: recipe.clone(), clips, skipped: report.skipped, has_loose_audio, given })
    }

    pub(super) fn with_clips(&self, clips: Vec<Clip>) -> Self {
        let recipe = self.recipe.clone();
        let given = self.given.clone();
        Self { recipe, clips, skipped: Vec::new(), given, ..*self }
    }

    pub fn frames(&self) -> usize {
        self.clips.iter().map(|clip| clip.frames.len()).sum()
    }

    pub fn seconds(&self) -> f64 {
        (self.frames() * self.recipe.hop) as f64 / f64::from(self.recipe.rate)
    }

    /// Of the whole recording's mel.
    pub fn column_count(&self, clip: usize) -> usize {
        let clip = &self.clips[clip];
        match &self.given {
            Some(given) => given.of(clip.number).len() / self.recipe.mels,
            None => self.recipe.columns(clip.record().samples),
        }
    }

    /// `range` of the whole recording's mel, as far as it goes, as `[columns, mels]`.
    pub fn columns(&self, clip: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let end = range.end.min(self.column_count(clip));
        let mels = self.recipe.mels;
        match &self.given {
            Some(given) => Ok(given.of(self.clips[clip].number)[range.start.min(end) * mels..end * mels].to_vec()),
            None => self.clips[clip].columns(range),
        }
    }

    fn column_blocks(&self, clip: usize, range: Range<usize>) -> impl Iterator<Item = Result<Vec<f32>>> {
        let end = range.end;
        range.step_by(BLOCK_COLUMNS).map(move |start| self.columns(clip, start..end.min(start + BLOCK_COLUMNS)))
    }

    /// The mel of each clip's whole recording.
    pub fn spool_mels(&self) -> Result<SpooledClips> {
        let whole = |clip| self.column_blocks(clip, 0..self.column_count(clip));
        SpooledClips::collect_parts((0..self.clips.len()).map(whole))
    }

    /// The samples in `range` of the whole recording, as far as it goes.
    pub fn samples(&self, clip: usize, range: Range<usize>) -> Result<Vec<f32>> {
        self.clips[clip].samples(range)
    }

    /// Each band's mean and standard deviation over the frames in use.
    pub fn statistics(&self) -> Result<(Vec<f32>, Vec<f32>)> {
        let mut total = vec![0.0; 2 * self.recipe.mels];
        let mut columns = 0;
        for (index, clip) in self.clips.iter().enumerate() {
            let count = self.column_count(index);
            let mut own = vec![0.0; total.len()];
            if self.given.is_none() && clip.frames == (0..clip.record().samples / self.recipe.hop) {
                (own, columns) = (clip.dataset.moments(clip.index)?, columns + count);
            } else {
                let used = clip.frames.start.min(count - 1)..clip.frames.end.min(count);
                columns += used.len();
                self.column_blocks(index, used)
                    .try_for_each(|block| block.map(|block| add_moments(&block, &mut own)))?;
            }
            total.iter_mut().zip(own).for_each(|(sum, value)| *sum += value);
        }
        Ok(mean_and_deviation(&total, columns))
    }

    /// Changes with the clips' sound, order or given mels, but not with their names, paths or file formats.
    pub fn fingerprint(&self) -> String {
        let words = |clip: &Clip| [clip.record().as_whole().crc as usize, clip.record().samples, clip.frames.len()];
        let mut key: Vec<u64> = self.clips.iter().flat_map(words).map(|word| word as u64).collect();
        key.extend(self.given.as_ref().map(|given| u64::from(given.checksum)));
        format!("{:016x}", Random::new("data", &key).bits())
    }
}

fn verify_first(clips: &[Clip]) -> Result<()> {
    let mut bytes = 0;
    let count = clips.iter().position(|clip| {
        bytes += clip.record().bytes();
        bytes > VERIFIED_AT_ONCE
    });
    let first = &clips[..count.unwrap_or(clips.len())];
    first.par_iter().find_map_first(|clip| clip.dataset.verify(clip.index).err()).map_or(Ok(()), Err)
}
