//! Which file in another vocoder's folder is the copy of which clip.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use unicode_normalization::UnicodeNormalization;
use walkdir::WalkDir;

use crate::data::inputs::Kind;
use crate::error::{failure, usage};
use crate::wording::{json_path, shown};

/// What toolkits put after the clip's name: HiFi-GAN and BigVGAN, ParallelWaveGAN, and WaveGlow.
pub const SUFFIXES: [&str; 5] = ["", "_generated", "_generated_e2e", "_gen", "_synthesis"];

/// The audio file of each clip, if `folder` has one. Unlike a search for inputs, it takes what melwave spoke too.
pub fn find(folder: &Path, clips: &[&Path]) -> Result<Vec<Option<PathBuf>>> {
    if folder.is_file() {
        let cause = format!("--against {} is the copy of one clip, but there are {}", shown(folder), clips.len());
        return if clips.len() == 1 { Ok(vec![Some(folder.into())]) } else { Err(usage(cause, "name a folder")) };
    }
    let unreadable = |error| failure(format!("cannot open {}: {error}", shown(folder)), "check its permissions");
    folder.read_dir().map_err(unreadable)?;
    // A clip whose file cannot be reached is reported as having none.
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().flatten();
    let audio = entries.filter(|entry| entry.file_type().is_file() && Kind::of(entry.path()) == Some(Kind::Audio));
    let files: Vec<PathBuf> = audio.map(|entry| entry.relative_path().into()).collect();
    let only = |(clip, files): (&&Path, Vec<&Path>)| match files[..] {
        [first, second, ..] => Err(usage(
            format!("{} has two copies of {}: {} and {}", shown(folder), shown(clip), shown(first), shown(second)),
            "give each vocoder's copies a folder of their own",
        )),
        _ => Ok(files.first().map(|file| folder.join(file))),
    };
    clips.iter().zip(candidates(clips, &files)).map(only).collect()
}

/// macOS stores accents apart from their letters.
fn key(name: &Path, with_folders: bool) -> String {
    let name = if with_folders { name.as_os_str() } else { name.file_name().unwrap_or_default() };
    json_path(name.as_ref()).nfc().collect()
}

/// The files of each clip, under the way of naming that fits most, so that no clip takes another's file.
fn candidates<'a>(clips: &[&Path], files: &'a [PathBuf]) -> Vec<Vec<&'a Path>> {
    let mut best = vec![Vec::new(); clips.len()];
    let found = |matches: &[Vec<&Path>]| matches.iter().filter(|files| !files.is_empty()).count();
    for with_folders in [true, false] {
        let places: HashMap<String, usize> = clips.iter().map(|name| key(name, with_folders)).zip(0..).collect();
        let names: Vec<String> = files.iter().map(|file| key(&file.with_extension(""), with_folders)).collect();
        let to_beat = found(&best);
        for suffix in SUFFIXES.into_iter().filter(|_| places.len() == clips.len()) {
            let mut matches = vec![Vec::new(); clips.len()];
            for (name, file) in names.iter().zip(files) {
                if let Some(&clip) = name.strip_suffix(suffix).and_then(|own| places.get(own)) {
                    matches[clip].push(file.as_path());
                }
            }
            if found(&matches) > found(&best) {
                best = matches;
            } else if found(&matches) == found(&best) && found(&best) > to_beat {
                best.iter_mut().zip(matches).for_each(|(files, more)| files.extend(more));
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_are_found_as_toolkits_name_them() {
        for (clips, files, expected) in [
            ("a x/b c", "c.flac x/b.wav z.wav", " x/b.wav c.flac"),
            ("x/a y/b", "a_generated.wav b_generated.wav", "a_generated.wav b_generated.wav"),
            ("a b.1", "out/a.wav out/b.1.wav", "out/a.wav out/b.1.wav"),
            ("a", "a.wav old/a.wav", "a.wav"),
            ("a a_gen", "a.wav a_gen.wav", "a.wav a_gen.wav"),
            ("x/a y/a", "a.wav", " "),
            ("\u{e9}", "e\u{301}.wav", "e\u{301}.wav"),
            ("a", "a.flac a.wav", "a.flac+a.wav"),
            ("a", "a.wav a_gen.wav", "a.wav+a_gen.wav"),
            ("a", "x/a.wav y/a.wav", "x/a.wav+y/a.wav"),
        ] {
            let files: Vec<PathBuf> = files.split(' ').map(PathBuf::from).collect();
            let found = candidates(&Vec::from_iter(clips.split(' ').map(Path::new)), &files);
            let listed = found.into_iter().map(|own| Vec::from_iter(own.into_iter().map(json_path)).join("+"));
            assert_eq!(Vec::from_iter(listed).join(" "), expected);
        }
    }
}
