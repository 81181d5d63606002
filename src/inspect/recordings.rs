//! An audio file, or all that a folder or a list holds. Every file is decoded to its end.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde_json::json;

use super::mel::bands_and_frames;
use super::phrases::{Lengths, duration};
use super::{Explanation, Row};
use crate::audio::{Findings, Format, Reader, Unreadable, Warnings};
use crate::config::MelConfig;
use crate::data::inputs::{Inputs, Kind, NamedFile, Skipped, check_names};
use crate::data::mel_file::Matrix;
use crate::error::failure;
use crate::features::log_mel;
use crate::report::Progress;
use crate::report::visual::{histogram, spectrograms, waveform};
use crate::wording::{counted, shown};

const DRAWN_SECONDS: usize = 60;

struct Recording {
    format: Format,
    frames: u64,
    findings: Findings,
    /// Its first samples, mono, at the recipe's rate.
    beginning: Vec<f32>,
    too_short: Option<String>,
}

impl Recording {
    fn read(path: &Path, recipe: &MelConfig, most_kept: usize) -> Result<Self, Unreadable> {
        let (mut reader, mut beginning, mut samples) = (Reader::open(path, recipe.rate)?, Vec::new(), 0);
        while let Some(block) = reader.next_block()? {
            beginning.extend(block.iter().take(most_kept - beginning.len()));
            samples += block.len();
        }
        let too_short =
            (samples < recipe.hop).then(|| format!("it is shorter than one hop: {samples} of {} samples", recipe.hop));
        Ok(Self {
            format: reader.format().clone(),
            frames: reader.frames(),
            findings: reader.findings(),
            beginning,
            too_short,
        })
    }

    fn seconds(&self) -> f64 {
        self.frames as f64 / f64::from(self.format.rate)
    }
}

pub fn explain_file(path: &Path, recipe: &MelConfig) -> Result<Explanation> {
    let most_drawn = DRAWN_SECONDS * recipe.rate as usize;
    let recording = Recording::read(path, recipe, most_drawn).map_err(|reason| {
        failure(format!("cannot read {}: {reason}", shown(path)), "check that it plays, and save it as WAV or FLAC")
    })?;
    let (seconds, Recording { format, frames, findings, beginning, too_short }) = (recording.seconds(), recording);
    let mut warnings = Warnings::default();
    warnings.add(path, &findings);

    let cut = if beginning.len() == most_drawn { format!(", the first {DRAWN_SECONDS} s") } else { String::new() };
    let mel = if too_short.is_some() { Vec::new() } else { log_mel(&beginning, recipe) };
    let spectrogram = spectrograms(&[(&format!("{} mel", recipe.recipe), &mel)], recipe);
    let (Format { name, rate, channels }, peak) = (format, findings.peak);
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

/// Reads `files` in parallel, and adds those that fail to `skipped`.
fn read_each<'a, T: Send>(
    files: &[&'a NamedFile],
    skipped: &mut Vec<Skipped>,
    read: impl Fn(&Path) -> Result<T, String> + Sync,
) -> Vec<(&'a Path, T)> {
    let bar = Progress::new("reading", files.len() as u64, "files");
    let results: Vec<_> = files.par_iter().map(|file| read(&file.path)).inspect(|_| bar.advance(1)).collect();
    let mut kept = Vec::new();
    for (file, result) in files.iter().zip(results) {
        match result {
            Ok(value) => kept.push((file.path.as_path(), value)),
            Err(reason) => skipped.push(Skipped { path: file.path.clone(), reason }),
        }
    }
    kept
}

pub fn explain_all(path: &Path, inputs: &Inputs, recipe: &MelConfig) -> Explanation {
    let (audio_files, mel_files): (Vec<_>, Vec<_>) = inputs.files.iter().partition(|file| file.kind == Kind::Audio);
    let mut skipped = inputs.skipped.clone();
    let recordings = read_each(&audio_files, &mut skipped, |path| {
        let recording = Recording::read(path, recipe, 0).map_err(|reason| reason.0)?;
        recording.too_short.clone().map_or(Ok(recording), Err)
    });
    let mels = read_each(&mel_files, &mut skipped, |path| {
        Matrix::open(path).map(|matrix| bands_and_frames(matrix.shape, recipe)).map_err(|error| error.to_string())
    });

    let mut warnings = Warnings::default();
    recordings.iter().for_each(|(path, recording)| warnings.add(path, &recording.findings));
    let clash = |files: &&Vec<&NamedFile>| check_names(files.iter().map(|file| (&*file.name, &*file.path))).err();
    let clashes = [&audio_files, &mel_files].iter().filter_map(clash).map(|error| error.to_string()).collect();
    let unusable = skipped.iter().map(|Skipped { path, reason }| format!("cannot use {}: {reason}", shown(path)));
    let problems = [clashes, warnings.lines(), unusable.collect()].concat();

    let lengths = Lengths::new(recordings.iter().map(|(_, recording)| recording.seconds()));
    let formats = || recordings.iter().map(|(_, recording)| &recording.format);
    let (rates, channels) =
        (tally(formats().map(|format| format.rate)), tally(formats().map(|format| format.channels)));
    let (names, bands) =
        (tally(formats().map(|format| &format.name)), tally(mels.iter().map(|(_, (bands, _))| *bands)));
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

    let frames: Vec<f64> = mels.iter().map(|(_, (_, frames))| *frames as f64).collect();
    let picture = match audio_files.is_empty() {
        true => histogram(&shown(path), ["frames", "mel files"], &frames),
        false => lengths.picture(&shown(path)),
    };
    Explanation { json, rows, problems, picture }
}
