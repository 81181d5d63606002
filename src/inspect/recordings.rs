//! An audio file, or all that a folder, a list or a dataset holds. Every file is read to its end.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::json;

use super::phrases::{Lengths, duration, recipe_row};
use super::{Explanation, Row};
use crate::audio::{self, Recording, Warnings, abridged};
use crate::config::MelConfig;
use crate::data::dataset::Dataset;
use crate::data::inputs::{Inputs, Kind, NamedFile, Skipped, check_names};
use crate::data::{too_short, usable_ranges};
use crate::error::failure;
use crate::features::log_mel;
use crate::mel_array::{Matrix, bands_and_frames};
use crate::observer::{Observer, Task};
use crate::report::visual::{histogram, spectrograms, waveform};
use crate::wording::{counted, shown};

const DRAWN_SECONDS: usize = 60;

/// A hash of a clip's samples, by which copies are found.
type Sound = u64;

/// Also returns the first `most_kept` samples, mono, at the recipe's rate.
fn read(
    path: &Path,
    channel: Option<usize>,
    recipe: &MelConfig,
    most_kept: usize,
) -> Result<(Recording, Sound, Vec<f32>)> {
    let mut hasher = DefaultHasher::new();
    let mut beginning = Vec::new();
    let recording = audio::decode_channel(path, channel, recipe.rate, |position, block| {
        if position == 0 {
            (hasher, beginning) = Default::default();
        }
        hasher.write(bytemuck::cast_slice(block));
        beginning.extend(block.iter().take(most_kept - beginning.len()));
        Ok(())
    })?;
    Ok((recording, hasher.finish(), beginning))
}

fn seconds(recording: &Recording) -> f64 {
    recording.frames as f64 / f64::from(recording.format.rate)
}

pub fn explain_file(path: &Path, recipe: &MelConfig) -> Result<Explanation> {
    let most_drawn = DRAWN_SECONDS * recipe.rate as usize;
    let (recording, sound, beginning) = read(path, None, recipe, most_drawn).map_err(|reason| {
        failure(format!("cannot read {}: {reason}", shown(path)), "check that it plays, and save it as WAV or FLAC")
    })?;
    let (seconds, Recording { format, frames, samples, peak, findings }) = (seconds(&recording), recording);
    let mut warnings = Warnings::default();
    let too_short = too_short(samples, recipe);
    warnings.add(path, &findings, (samples, sound));

    let cut = if beginning.len() == most_drawn { format!(", the first {DRAWN_SECONDS} s") } else { String::new() };
    let mel = if too_short.is_some() { Vec::new() } else { log_mel(&beginning, recipe) };
    let spectrogram = spectrograms(&[(&format!("{} mel", recipe.recipe), &mel)], recipe);
    let name = format.name;
    let rate = format.rate;
    let channels = format.channels;
    Ok(Explanation {
        json: json!({
            "kind": "audio", "format": name, "rate": rate, "channels": channels, "samples": frames,
            "seconds": seconds, "peak": peak,
        }),
        rows: vec![
            ("kind", format!("audio file, {name}")),
            ("rate", format!("{rate} Hz, {}", counted(channels, "channel"))),
            ("length", format!("{}, {}", duration(seconds), counted(frames as usize, "sample"))),
            ("peak", format!("{peak:.3} ({:.1} dBFS)", 20.0 * peak.log10())),
        ],
        problems: too_short.into_iter().chain(warnings.lines()).collect(),
        picture: waveform(&(shown(path) + &cut), &beginning, recipe.rate).above(spectrogram),
    })
}

/// How often each value occurs.
fn tally<T: Ord>(values: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts
}

fn tally_row<T>(label: &'static str, counts: &BTreeMap<T, usize>, name: impl Fn(&T) -> String) -> Option<Row> {
    let parts: Vec<String> = counts.iter().map(|(value, count)| format!("{} ({count})", name(value))).collect();
    (!parts.is_empty()).then(|| (label, parts.join("; ")))
}

pub fn explain_all(path: &Path, inputs: &Inputs, recipe: &MelConfig, observer: &dyn Observer) -> Result<Explanation> {
    let (audio_files, mel_files): (Vec<_>, Vec<_>) = inputs.files.iter().partition(|file| file.kind == Kind::Audio);
    let sources = inputs.recordings();
    let mut skipped = inputs.skipped.clone();
    let bar = observer.begin(Task::new("reading", sources.len() + mel_files.len(), "files"));
    let decoded =
        sources.par_iter().map(|clips| observer.go_on().map(|()| read(&clips[0].path, clips[0].channel(), recipe, 0)));
    let decoded: Vec<_> = decoded.inspect(|_| bar.advance(1)).collect::<Result<_, _>>()?;
    let opened = mel_files.par_iter().map(|file| Ok(bands_and_frames(&Matrix::open(&file.path)?, recipe)));
    let opened: Vec<Result<_>> = opened.inspect(|_| bar.advance(1)).collect();

    let mut skip = |file: &NamedFile, reason: String| skipped.push(Skipped { path: file.path.clone(), reason });
    let mut warnings = Warnings::default();
    let mut lengths = Vec::new();
    let mut formats = Vec::new();
    for (clips, decoded) in sources.iter().zip(&decoded) {
        let Ok((recording, sound, _)) = decoded.as_ref().map_err(|error| skip(clips[0], error.to_string())) else {
            continue;
        };
        for (clip, range) in clips.iter().zip(usable_ranges(clips, recording.samples, recipe)) {
            match range {
                Ok(range) => {
                    warnings.add(&clip.path, &recording.findings, (range.len(), sound ^ range.start as u64));
                    lengths.push(seconds(recording) * (range.len() as f64 / recording.samples as f64));
                    formats.push(&recording.format);
                }
                Err(reason) => skip(clip, reason),
            }
        }
    }
    let usable = |(&file, size): (&&NamedFile, Result<_>)| size.map_err(|error| skip(file, error.to_string())).ok();
    let mels: Vec<(usize, usize)> = mel_files.iter().zip(opened).filter_map(usable).collect();

    let clash = |files: &&Vec<&NamedFile>| check_names(files.iter().map(|file| (&*file.name, &*file.path))).err();
    let clashes = [&audio_files, &mel_files].iter().filter_map(clash).map(|error| error.to_string()).collect();
    let unusable = skipped.iter().map(|Skipped { path, reason }| format!("cannot use {}: {reason}", shown(path)));
    let problems = [clashes, warnings.lines(), abridged(unusable, "cannot be used")].concat();

    let lengths = Lengths::new(lengths.into_iter());
    let formats = || formats.iter();
    let rates = tally(formats().map(|format| format.rate));
    let channels = tally(formats().map(|format| format.channels));
    let names = tally(formats().map(|format| &format.name));
    let bands = tally(mels.iter().map(|(bands, _)| *bands));
    let kind = if path.is_dir() { "folder" } else { "list" };
    let mut json = lengths.json(kind);
    let tallies = [("rates", json!(rates)), ("channels", json!(channels)), ("formats", json!(names))];
    for (key, value) in tallies.into_iter().chain([("mel_files", json!(bands)), ("skipped", json!(skipped))]) {
        json[key] = value;
    }
    let mut rows = vec![("kind", kind.to_string())];
    rows.extend(lengths.rows().into_iter().filter(|_| !audio_files.is_empty()));
    rows.extend(tally_row("rates", &rates, |rate| format!("{rate} Hz")));
    rows.extend(tally_row("channels", &channels, |&channels| counted(channels, "channel")));
    rows.extend(tally_row("formats", &names, ToString::to_string));
    rows.extend(tally_row("mel files", &bands, |&bands| counted(bands, "band")));

    let frames: Vec<f64> = mels.iter().map(|(_, frames)| *frames as f64).collect();
    let picture = match audio_files.is_empty() {
        true => histogram(&shown(path), ["frames", "mel files"], &frames),
        false => lengths.picture(&shown(path)),
    };
    Ok(Explanation { json, rows, problems, picture })
}

/// Tests every checksum.
pub fn explain_dataset(folder: &Path) -> Result<Explanation> {
    let dataset = Dataset::open(folder)?;
    let lengths = Lengths::new(dataset.records.iter().map(|clip| clip.samples as f64 / f64::from(dataset.mel.rate)));
    let damage = |clip| dataset.verify(clip).err().map(|error| error.to_string());
    let damaged: Vec<_> = (0..dataset.records.len()).into_par_iter().filter_map(damage).collect();
    let mut warnings = Warnings::default();
    dataset.recall(&mut warnings);
    let mut json = lengths.json("dataset");
    json["mel"] = json!(dataset.mel);
    Ok(Explanation {
        json,
        rows: [vec![("kind", "dataset".into())], lengths.rows(), vec![recipe_row(&dataset.mel)]].concat(),
        problems: [abridged(damaged.into_iter(), "clips are damaged"), warnings.lines()].concat(),
        picture: lengths.picture(&shown(folder)),
    })
}
