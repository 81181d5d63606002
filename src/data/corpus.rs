//! The clips of any mix of inputs, with their samples and mels in mapped files.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::dataset::{Dataset, Record, Samples};
use super::given_mels::GivenMels;
use super::ingest::{Engine, Ingest, OnProgress, Source, cannot_write};
use super::inputs::{self, Accept, Inputs, Kind, Skipped, check_names};
use super::statistics::{mean_and_deviation, moments};
use crate::config::MelConfig;
use crate::random::Random;

/// So that opening stays quick, clips past this many bytes have their checksums tested at first use instead.
const VERIFIED_AT_ONCE: usize = 1 << 29;
const HELD_OUT_SHARE: f64 = 0.02;
const HELD_OUT_SECONDS: f64 = 60.0;

#[derive(Clone, Copy)]
pub struct Loading<'a> {
    /// Input that would be skipped or salvaged is an error.
    pub strict: bool,
    /// A folder of mel files, named as the clips are, to use in place of computed mels.
    pub mels: Option<&'a Path>,
    pub progress: OnProgress<'a>,
}

impl Default for Loading<'_> {
    fn default() -> Self {
        Self { strict: false, mels: None, progress: &|_, _| {} }
    }
}

#[derive(Clone)]
pub struct Corpus {
    pub recipe: MelConfig,
    /// At least one: those of datasets, and then those of audio files.
    pub clips: Vec<Clip>,
    pub skipped: Vec<Skipped>,
    /// Lines for the user, those about `skipped` included.
    pub warnings: Vec<String>,
    pub(super) has_loose_audio: bool,
    pub(super) given: Option<Arc<GivenMels>>,
}

#[derive(Clone)]
pub struct Clip {
    pub name: PathBuf,
    /// The frames to use, at least one: all whole frames, unless a hold-out or a given mel cut the clip.
    pub frames: Range<usize>,
    dataset: Arc<Dataset>,
    index: usize,
    /// Its place in the corpus as it was opened.
    number: usize,
}

impl Clip {
    pub(super) fn record(&self) -> &Record {
        &self.dataset.records[self.index]
    }

    pub(super) fn samples(&self) -> Result<Samples<'_>> {
        self.dataset.samples(self.index)
    }
}

/// Opens the datasets among `inputs`, refusing another recipe and two clips of one name.
pub(super) fn open_datasets(inputs: &Inputs, recipe: &MelConfig) -> Result<Vec<Dataset>> {
    let datasets: Vec<Dataset> = inputs.datasets.iter().map(|folder| Dataset::open(folder)).collect::<Result<_>>()?;
    datasets.iter().try_for_each(|dataset| dataset.require_recipe(recipe))?;
    check_names(sources(inputs, &datasets).iter().map(|source| (source.name(), source.path())))?;
    Ok(datasets)
}

pub(super) fn sources<'a>(inputs: &'a Inputs, datasets: &'a [Dataset]) -> Vec<Source<'a>> {
    let stored = |dataset: &'a Dataset| (0..dataset.records.len()).map(move |clip| Source::Stored(dataset, clip));
    let audio = inputs.files.iter().filter(|file| file.kind == Kind::Audio);
    datasets.iter().flat_map(stored).chain(audio.map(Source::File)).collect()
}

impl Corpus {
    pub fn open(paths: &[PathBuf], recipe: &MelConfig, loading: &Loading) -> Result<Self> {
        Self::from_inputs(&inputs::find(paths, Accept::Audio)?, recipe, loading)
    }

    /// Decodes the audio files once, into a temporary file without a name. Mel files among `inputs` are passed over,
    /// and only then can the corpus be empty.
    pub fn from_inputs(inputs: &Inputs, recipe: &MelConfig, loading: &Loading) -> Result<Self> {
        let mut datasets = open_datasets(inputs, recipe)?;
        let mut corpus = Self {
            recipe: recipe.clone(),
            clips: Vec::new(),
            skipped: Vec::new(),
            warnings: Vec::new(),
            has_loose_audio: false,
            given: None,
        };
        let loose = sources(inputs, &[]);
        if !loose.is_empty() || !inputs.skipped.is_empty() {
            let folder = &std::env::temp_dir();
            let file = tempfile::tempfile_in(folder).map_err(|error| cannot_write(folder, &error))?;
            let Loading { strict, progress, .. } = *loading;
            let needs_a_clip = datasets.is_empty() && inputs.files.iter().all(|file| file.kind == Kind::Audio);
            let ingest = Ingest { recipe, strict, needs_a_clip, progress, folder, will_be_synced: false };
            let notes = ingest.run(
                &loose,
                &inputs.skipped,
                &[Engine { gpu: None, threads: rayon::current_num_threads() }],
                &file,
            )?;
            (corpus.skipped, corpus.warnings, corpus.has_loose_audio) =
                (notes.skipped, notes.warnings, !loose.is_empty());
            datasets.push(Dataset::just_written(&file, folder)?);
        }
        for dataset in datasets.into_iter().map(Arc::new) {
            for (index, record) in dataset.records.iter().enumerate() {
                let (name, frames, number) = (record.name.clone(), 0..record.samples / recipe.hop, corpus.clips.len());
                corpus.clips.push(Clip { name, frames, dataset: dataset.clone(), index, number });
            }
        }
        corpus.verify_first_clips()?;
        if let Some(folder) = loading.mels {
            corpus.given = Some(Arc::new(GivenMels::read(folder, &mut corpus.clips, recipe)?));
        }
        Ok(corpus)
    }

    fn verify_first_clips(&self) -> Result<()> {
        let mut bytes = 0;
        let count = self.clips.iter().position(|clip| {
            bytes += clip.record().bytes();
            bytes > VERIFIED_AT_ONCE
        });
        let first = &self.clips[..count.unwrap_or(self.clips.len())];
        first.par_iter().find_map_first(|clip| clip.dataset.verify(clip.index).err()).map_or(Ok(()), Err)
    }

    pub fn frames(&self) -> usize {
        self.clips.iter().map(|clip| clip.frames.len()).sum()
    }

    pub fn seconds(&self) -> f64 {
        (self.frames() * self.recipe.hop) as f64 / f64::from(self.recipe.rate)
    }

    /// The mel of the whole recording, `[columns, mels]`.
    pub fn mel(&self, clip: usize) -> Result<&[f32]> {
        let clip = &self.clips[clip];
        self.given.as_ref().map_or_else(|| clip.dataset.columns(clip.index), |given| Ok(given.of(clip.number)))
    }

    /// The samples in `range` of the whole recording, as far as it goes.
    pub fn samples(&self, clip: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let clip = &self.clips[clip];
        Ok(clip.samples()?.to_vec(range.start..range.end.min(clip.record().samples)))
    }

    /// Each band's mean and standard deviation over the frames in use.
    pub fn statistics(&self) -> Result<(Vec<f32>, Vec<f32>)> {
        let (mels, mut columns) = (self.recipe.mels, 0);
        let mut total = vec![0.0; 2 * mels];
        let mut add = |own: &[f64], count: usize| {
            total.iter_mut().zip(own).for_each(|(sum, value)| *sum += value);
            columns += count;
        };
        for (index, clip) in self.clips.iter().enumerate() {
            let samples = clip.record().samples;
            if self.given.is_none() && clip.frames == (0..samples / self.recipe.hop) {
                add(clip.dataset.moments(clip.index)?, self.recipe.columns(samples));
            } else {
                let mel = self.mel(index)?;
                let last = mel.len() / mels - 1;
                let used = &mel[clip.frames.start.min(last) * mels..clip.frames.end.min(last + 1) * mels];
                add(&moments(used, mels), used.len() / mels);
            }
        }
        Ok(mean_and_deviation(&total, columns))
    }

    /// Changes with the clips' sound, order or given mels, but not with their names, paths or file formats.
    pub fn fingerprint(&self) -> String {
        let words = |clip: &Clip| [clip.record().checksum() as usize, clip.record().samples, clip.frames.len()];
        let mut key: Vec<u64> = self.clips.iter().flat_map(words).map(|word| word as u64).collect();
        key.extend(self.given.as_ref().map(|given| u64::from(given.checksum)));
        format!("{:016x}", Random::new("data", &key).bits())
    }

    /// Takes out 2% of the audio, at most 60 s and always the same, unless there is only one frame.
    /// These are whole clips where they fit, and otherwise the end of the longest.
    pub fn hold_out(&mut self) -> Option<Self> {
        let most = HELD_OUT_SECONDS * f64::from(self.recipe.rate) / self.recipe.hop as f64;
        let wanted = ((self.frames() as f64 * HELD_OUT_SHARE).min(most) as usize).max(1);
        if wanted >= self.frames() {
            return None;
        }
        let mut order: Vec<usize> = (0..self.clips.len()).collect();
        order.sort_by_cached_key(|&index| Random::new("hold out", &[index as u64]).bits());
        let (mut chosen, mut missing) = (vec![false; order.len()], wanted);
        for index in order {
            if let Some(rest) = missing.checked_sub(self.clips[index].frames.len()) {
                (chosen[index], missing) = (true, rest);
            }
        }
        let mut chosen = chosen.into_iter();
        let mut clips: Vec<Clip> = self.clips.extract_if(.., |_| chosen.next() == Some(true)).collect();
        if 10 * missing > wanted {
            let longest = self.clips.iter_mut().max_by_key(|clip| clip.frames.len())?;
            let cut = longest.frames.end - missing;
            clips.push(Clip { frames: cut..longest.frames.end, ..longest.clone() });
            longest.frames.end = cut;
        }
        let (recipe, given) = (self.recipe.clone(), self.given.clone());
        Some(Self { recipe, clips, skipped: Vec::new(), warnings: Vec::new(), given, ..*self })
    }
}
