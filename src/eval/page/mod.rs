//! `--report`: one static page to listen on, with its sounds and pictures in a folder beside it.

mod files;
mod spectrogram;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use self::files::Folder;
use self::spectrogram::Spectrograms;
use super::copies::{Origin, Take};
use super::levels::{band_edges, loudness, peak};
use super::metrics::Reference;
use super::{Each, Metrics, align};
use crate::audio::wav_bytes;
use crate::config::MelConfig;
use crate::output::Guard;

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Each after those that it imports.
const SCRIPTS: [&str; 5] = [
    include_str!("report.js"),
    include_str!("figures.js"),
    include_str!("player.js"),
    include_str!("ballot.js"),
    include_str!("page.js"),
];
const HIGHEST_SAMPLE: f32 = 0.99;

pub struct Page {
    folder: Folder,
    /// The model's, then each rival's.
    names: Vec<String>,
    recipe: MelConfig,
    spectrograms: Spectrograms,
}

/// `Clip` in report.js.
#[derive(Serialize)]
pub struct Entry {
    name: String,
    /// The recording, then each vocoder's copy.
    tracks: Vec<Track>,
}

#[derive(Serialize)]
struct Track {
    audio: String,
    picture: String,
    seconds: f64,
    /// It has the timing and the length of the model's copy, so that only its sound tells it apart.
    matched: bool,
    figures: Option<Metrics>,
}

struct Sound {
    samples: Vec<f32>,
    matched: bool,
}

impl Page {
    /// Writes nothing yet, and refuses a folder in which it could not.
    pub fn open(folder: &Path, guard: &Guard, names: Vec<String>, recipe: &MelConfig) -> Result<Self> {
        let spectrograms = Spectrograms::new(recipe.rate);
        Ok(Self { folder: Folder::open(folder, guard)?, names, recipe: recipe.clone(), spectrograms })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.page()
    }

    /// Writes the sounds and pictures of the entry with that `number`.
    pub(super) fn add(
        &self,
        number: usize,
        name: &str,
        reference: &Reference,
        takes: &Each<Take>,
        metrics: &Each<Metrics>,
    ) -> Result<Entry> {
        let rate = self.recipe.rate;
        let takes: Vec<Take> = [Take::leading(&reference.samples)].into_iter().chain(takes.heard().copied()).collect();
        let mut sounds = cut_alike(&takes, rate);
        level_alike(&mut sounds, rate);
        let pictures = self.spectrograms.draw(sounds.iter().map(|sound| &sound.samples[..]))?;
        let figures = [None].into_iter().chain(metrics.heard().cloned().map(Some));
        let mut tracks = Vec::new();
        for ((Sound { samples, matched }, picture), figures) in sounds.into_iter().zip(pictures).zip(figures) {
            let place = [number as u64, tracks.len() as u64];
            tracks.push(Track {
                audio: self.folder.add(place, "wav", &wav_bytes(rate, &samples)?)?,
                picture: self.folder.add(place, "png", &picture)?,
                seconds: samples.len() as f64 / f64::from(rate),
                matched,
                figures,
            });
        }
        Ok(Entry { name: name.into(), tracks })
    }

    pub(super) fn finish(self, entries: &[Entry], means: &Each<Metrics>) -> Result<()> {
        let copies = self.names.iter().zip(means.heard()).map(|(name, own)| json!({ "name": name, "figures": own }));
        let sources: Vec<_> = [json!({ "name": "Recording", "figures": null })].into_iter().chain(copies).collect();
        let tracks = || entries.iter().flat_map(|entry| &entry.tracks);
        let report = json!({
            "id": tracks().fold(0, |id, track| crc32c::crc32c_append(id, track.audio.as_bytes())),
            "recipe": self.recipe.recipe,
            "rate": self.recipe.rate,
            "bands_hz": band_edges(self.recipe.rate),
            "ticks": self.spectrograms.ticks(),
            "sources": sources,
            "clips": entries,
        });
        // A page that is opened from a disk may import nothing, so the modules become one.
        let lines = SCRIPTS.iter().flat_map(|script| script.lines()).filter(|line| !line.starts_with("import "));
        let html = TEMPLATE
            .replace("<!-- style -->", &format!("<style>\n{STYLE}</style>"))
            .replace(
                "<!-- script -->",
                &format!("<script type=\"module\">\n{}\n</script>", Vec::from_iter(lines).join("\n")),
            )
            // Last, since names may look like those marks. Only `<` could end the element.
            .replace("\"report\": null", &format!("\"report\": {}", report.to_string().replace('<', "\\u003c")));
        self.folder.finish(&html, tracks().flat_map(|track| [&track.audio, &track.picture]))
    }
}

/// Cuts the takes that are in step with the model's to what they all have. The first is the recording, and the second
/// the model's.
fn cut_alike(takes: &[Take], rate: u32) -> Vec<Sound> {
    let model = takes[1];
    let length = if model.delay.is_some() { takes[0].samples.len() } else { model.samples.len() };
    // Copies of a mel that has its own timing are still in step with each other.
    let against_model = |&take| match (model.delay, take) {
        (Some(_), _) => take,
        (None, Take { origin: Origin::GivenMel, .. }) => Take::leading(take.samples),
        (None, Take { origin: Origin::Unknown, delay: None, .. }) => {
            Take { start: 0, delay: align::delay(model.samples, take.samples, 0, rate), ..take }
        }
        (None, _) => Take { delay: None, ..take },
    };
    let placed: Vec<Take> = takes.iter().map(against_model).collect();
    let covered = placed.iter().filter_map(|take| take.covered(length));
    let common = covered.fold(0..length, |common, own| common.start.max(own.start)..common.end.min(own.end));
    let sound = |(take, placed): (&Take, &Take)| {
        let matched = placed.delay.is_some();
        let samples = if matched { placed.excerpt(&common) } else { take.excerpt(&(0..takes[0].samples.len())) };
        let mut samples = samples.into_owned();
        // A browser plays no empty file.
        samples.resize(samples.len().max(1), 0.0);
        Sound { samples, matched }
    };
    takes.iter().zip(&placed).map(sound).collect()
}

/// Listeners prefer the louder of two sounds. So all get the first one's loudness, or less where one would clip.
fn level_alike(sounds: &mut [Sound], rate: u32) {
    let own: Vec<f32> = sounds.iter().map(|sound| loudness(&sound.samples, rate)).collect();
    let limits = sounds.iter().zip(&own).map(|(sound, own)| own * HIGHEST_SAMPLE / peak(&sound.samples));
    let common = limits.fold(own[0], f32::min);
    for (sound, own) in sounds.iter_mut().zip(own) {
        sound.samples.iter_mut().for_each(|sample| *sample *= common / own);
    }
}
