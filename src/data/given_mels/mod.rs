//! Mels from files, such as a TTS model's output, that stand in for the computed ones.

mod pairing;
mod recipe;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use melwave_core::mel::ScaleCheck;
use rayon::prelude::*;

use super::corpus::Clip;
use super::ingest::Reading;
use super::mel_file::MelReader;
use super::spool::SpooledClips;
use crate::config::MelConfig;
use crate::data::inputs::output_path;
use crate::data::mel_file::{EXTENSIONS, find};
use crate::error::{Problem, failure, usage};
use crate::features::identify::{FEWEST_FRAMES, Pair, TOLERATED_FRAMES};
use crate::mel_array::{Matrix, readings};
use crate::observer::Task;
use crate::wording::{counted, shown};

/// The recipe is judged on this many clips, and on this many frames of each at most.
const JUDGED_CLIPS: usize = 3;
const JUDGED_FRAMES: usize = 1000;

pub struct GivenMels {
    mels: SpooledClips,
    pub checksum: u32,
}

impl GivenMels {
    /// Reads every clip's mel, and trims whichever of the two is longer. A mel that is not its clip's, under this
    /// recipe, is an error.
    pub fn read(folder: &Path, reading: &Reading, clips: &mut [Clip], recipe: &MelConfig) -> Result<Self> {
        let paths = mel_files(folder, &clips.iter().map(|clip| clip.name.as_path()).collect::<Vec<_>>())?;
        let reader = MelReader::new(&paths, recipe.mels, reading.layout);
        let progress = reading.observer.begin(Task::new("reading mels", paths.len(), "files"));
        let mut checksum = 0;
        let mut mismatches = Vec::new();
        let mels = SpooledClips::collect(clips.iter_mut().zip(&paths).map(|(clip, path)| {
            reading.observer.go_on()?;
            let expected = recipe.columns(clip.record().samples);
            let read = reader.read(path).and_then(|mel| check_length(mel, expected, path, recipe));
            let mut mel = read.map_err(|error| with_fitting_settings(error, path, clip, recipe))?;
            clip.frames.end = clip.frames.end.min(mel.len() / recipe.mels);
            mel.truncate(expected * recipe.mels);
            checksum = crc32c::crc32c_append(checksum, bytemuck::cast_slice(&mel));
            if !reading.trust_mels {
                let mismatch = pairing::compare(&mel, &clip.columns(0..expected)?, recipe);
                mismatches.extend(mismatch.map(|mismatch| (path, mismatch)));
            }
            progress.advance(1);
            Ok(mel)
        }))?;
        let given = Self { mels, checksum };
        if !reading.trust_mels {
            given.check_recipe(clips, &paths, recipe)?;
        }
        let Some((path, mismatch)) = mismatches.first() else { return Ok(given) };
        let others: Vec<String> = mismatches[1..].iter().take(3).map(|(path, _)| shown(path)).collect();
        let others = match mismatches.len() - 1 {
            0 => String::new(),
            count => format!("; {} with such a fault, as {}", counted(count, "other mel"), others.join(", ")),
        };
        Err(failure(
            format!("the mel {} {mismatch}{others}", shown(path)),
            "make each mel from its own recording as it is, with teacher forcing; --trust-mels trains on them anyway",
        ))
    }

    pub fn of(&self, clip: usize) -> &[f32] {
        self.mels.get(clip)
    }

    fn check_recipe(&self, clips: &[Clip], paths: &[PathBuf], own: &MelConfig) -> Result<()> {
        // Spread over the corpus, and from its longer half, which shows more.
        let frames = |clip: usize| self.of(clip).len() / own.mels;
        let mut longer: Vec<usize> = (0..clips.len()).filter(|&clip| frames(clip) >= FEWEST_FRAMES).collect();
        longer.sort_by_key(|&clip| std::cmp::Reverse(frames(clip)));
        longer.truncate((longer.len() / 2).max(JUDGED_CLIPS));
        longer.sort();
        let judged: Vec<usize> = longer.iter().copied().step_by(longer.len().div_ceil(JUDGED_CLIPS).max(1)).collect();

        let surplus = |clip: usize| frames(clip).saturating_sub(JUDGED_FRAMES);
        let beginning = |&clip: &usize| {
            clips[clip].samples(0..clips[clip].record().samples.saturating_sub(surplus(clip) * own.hop))
        };
        let samples: Vec<Vec<f32>> = judged.iter().map(beginning).collect::<Result<_>>()?;
        let mels = judged.iter().map(|&clip| &self.of(clip)[..(frames(clip) - surplus(clip)) * own.mels]);
        let pairs: Vec<Pair> =
            mels.zip(&samples).map(|(mel, samples)| Pair { mel, mels: own.mels, samples, rate: own.rate }).collect();
        let Some(found) = recipe::other_recipe(&pairs, own) else { return Ok(()) };
        let example = shown(&paths[judged[0]]);
        let difference = recipe::describe(&found.recipe, own);
        Err(failure(
            format!("the mels, such as {example}, are of another recipe than the run's: {difference}"),
            format!("{}; --trust-mels trains on them anyway", recipe::remedy(&found, own)),
        ))
    }
}

/// Mels that are to be spoken, and need not follow any recording. Only their scale is checked.
pub fn read_mels(paths: &[impl AsRef<Path> + Sync], recipe: &MelConfig, reading: &Reading) -> Result<SpooledClips> {
    let check = (!reading.trust_mels).then(|| ScaleCheck::new(recipe));
    let reader = MelReader::new(paths, recipe.mels, reading.layout);
    let read = |path: &Path| {
        reading.observer.go_on()?;
        let mel = reader.read(path)?;
        check.iter().try_for_each(|check| check.whole(&mel, &shown(path)))?;
        Ok(mel)
    };
    let batches = paths.chunks(rayon::current_num_threads());
    SpooledClips::collect(
        batches.flat_map(|paths| paths.par_iter().map(|path| read(path.as_ref())).collect::<Vec<_>>()),
    )
}

fn check_length(mel: Vec<f32>, expected: usize, path: &Path, recipe: &MelConfig) -> Result<Vec<f32>> {
    let columns = mel.len() / recipe.mels;
    if columns > 0 && columns.abs_diff(expected) <= TOLERATED_FRAMES {
        return Ok(mel);
    }
    Err(failure(
        format!("{} has {columns} frames, but its audio has {expected}", shown(path)),
        format!("make the mels with teacher forcing, at {} Hz with a hop of {}", recipe.rate, recipe.hop),
    ))
}

/// Where another recipe explains the shape that `error` is about, the remedy is that recipe.
fn with_fitting_settings(error: Error, path: &Path, clip: &Clip, own: &MelConfig) -> Error {
    let identify = || {
        let matrix = Matrix::open(path).ok()?;
        let samples = clip.samples(0..usize::MAX).ok()?;
        let identify =
            |(mels, mel): (usize, Vec<f32>)| Pair { mel: &mel, mels, samples: &samples, rate: own.rate }.identify(own);
        readings(&matrix, own).find_map(identify).filter(|found| !found.recipe.differences(own).is_empty())
    };
    match (identify(), error.downcast_ref::<Problem>()) {
        (Some(found), Some(problem)) => failure(
            format!("{}; it is of another recipe: {}", problem.cause, recipe::describe(&found.recipe, own)),
            recipe::remedy(&found, own),
        ),
        _ => error,
    }
}

/// What toolkits put before and after the clip's own name.
const AFFIXES: [(&str, &str); 9] = [
    ("", ""),
    ("", "-feats"),
    ("", ".mel"),
    ("", "_mel"),
    ("", "-mel"),
    ("mel-", ""),
    ("mel_", ""),
    ("", ".wav"),
    ("", ".flac"),
];

fn affixed(name: &Path, (before, after): (&str, &str)) -> PathBuf {
    name.with_file_name(OsString::from_iter([before.as_ref(), name.file_name().unwrap_or_default(), after.as_ref()]))
}

/// Each clip's mel file. One way of naming serves the whole folder, so that no clip takes another's file.
pub fn mel_files(folder: &Path, names: &[&Path]) -> Result<Vec<PathBuf>> {
    let mut most = 0;
    let mut likeliest = AFFIXES[0];
    for affixes in AFFIXES {
        let files: Vec<PathBuf> = names.iter().map_while(|name| find(folder, &affixed(name, affixes))).collect();
        if files.len() == names.len() {
            return Ok(files);
        }
        if files.len() > most {
            (most, likeliest) = (files.len(), affixes);
        }
    }
    let missing = output_path(folder, &affixed(names[most], likeliest), EXTENSIONS[0]);
    Err(usage(
        format!("the clip {} has no mel file {}", shown(names[most]), shown(&missing)),
        "the folder of --mels needs a file for every clip, all named alike: NAME, NAME-feats, NAME.mel, NAME_mel or mel-NAME",
    ))
}
