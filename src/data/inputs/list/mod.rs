//! List files, in the forms that speech toolkits use. Nothing in one is ever run.

mod base;
mod fields;
mod json;
mod kaldi;
mod lookup;
mod table;
#[cfg(test)]
mod tests;
mod times;
mod unnamed;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs::UTF_8;

use self::base::Bases;
use self::unnamed::Number;
use super::found::{Accept, Inputs, Kind, NamedFile, Skipped, has_clip_extension, has_extension};
use super::names::tell_folders_apart;
use super::segment::Segment;
use crate::error::{failure, usage};
use crate::wording::shown;

/// The entries, spread over the list, by which its base folder is chosen.
const SAMPLED: usize = 256;
/// A title and a header take no more rows.
const MOST_HEADINGS: usize = 4;
const LINE_FORMS: &str = "one clip a line as `path`, `path|text` or `id|text`";

/// One clip as a list names it.
#[derive(Debug)]
struct Entry {
    line: usize,
    /// A path or an id.
    file: String,
    /// The error says what is wrong with the line.
    segment: Result<Option<Segment>, String>,
    /// The clip's name, where the list gives one.
    name: Option<String>,
    /// The line's numbers, where their names leave its start or its end open.
    numbers: Vec<Number>,
}

impl Entry {
    fn new(line: usize, file: &str) -> Self {
        Self { line, file: file.into(), segment: Ok(None), name: None, numbers: Vec::new() }
    }
}

pub fn is_text(path: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut head)?;
    Ok(!UTF_8.decode(&head).0.contains('\0'))
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path)
        .map_err(|error| failure(format!("cannot read {}: {error}", shown(path)), "check its permissions"))?;
    // Lists that were joined have byte order marks in the middle.
    let text = UTF_8.decode(&bytes).0.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
    // Excel's note of its separator and the fence around pasted text are left out, but keep their line numbers.
    let is_wrapping =
        |line: &str| line.starts_with("```") || (line.starts_with("sep=") && line.len() <= "sep=;\n".len());
    Ok(text.split_inclusive('\n').map(|line| if is_wrapping(line) { "\n" } else { line }).collect())
}

/// The entries, and the file that has their lines.
fn entries(list: &Path, bases: &Bases) -> Result<(Vec<Entry>, PathBuf)> {
    let text = read_text(list)?;
    let segments = list.with_file_name("segments");
    let entries = if has_extension(list, &["scp"]) {
        let recordings = kaldi::recordings(&text, &shown(list))?;
        if list.file_name().is_some_and(|name| name.eq_ignore_ascii_case("wav.scp")) && segments.is_file() {
            return Ok((kaldi::segments(&read_text(&segments)?, &recordings, &shown(list))?, segments));
        }
        recordings
    } else if let Some((line, objects)) = json::content(&text) {
        json::entries(line, objects, &shown(list))?
    } else {
        table::entries(&text, &|entry| bases.any_has(entry), &shown(list))?
    };
    Ok((entries, list.into()))
}

/// How many rows at the top are a title, or a header in other words than the known ones: they name no file, and are
/// unlike all that do.
fn headings(entries: &[Entry], paths: &[Option<PathBuf>]) -> usize {
    let first = paths.iter().position(Option::is_some).filter(|&first| first <= MOST_HEADINGS).unwrap_or(0);
    let marks: [fn(&str) -> bool; 3] =
        [|text| has_clip_extension(text), |text| text.contains(char::is_numeric), |text| !text.contains(' ')];
    let found = || entries.iter().zip(paths).filter(|(_, path)| path.is_some()).map(|(entry, _)| entry.file.as_str());
    let is_unlike = |text: &str| !has_clip_extension(text) && marks.iter().any(|mark| !mark(text) && found().all(mark));
    entries[..first].iter().take_while(|entry| entry.segment == Ok(None) && is_unlike(&entry.file)).count()
}

/// For a list that gives no clip. `finds_files` if its files are not to blame.
fn unusable(list: &Path, accept: Accept, skipped: &[Skipped], finds_files: bool) -> anyhow::Error {
    let Some(first) = skipped.first() else {
        return usage(format!("the list {} has no entries", shown(list)), format!("write {LINE_FORMS}"));
    };
    let example = format!(" (of {} entries; the first is {}: {})", skipped.len(), shown(&first.path), first.reason);
    if finds_files {
        return usage(format!("no line of the list {} can be used{example}", shown(list)), "mend those lines");
    }
    usage(
        format!("the list {} names no {} that exist{example}", shown(list), accept.describe()),
        format!("name the clips' folder with --audio-dir, or write {LINE_FORMS}"),
    )
}

/// Fails unless the list gives a clip.
pub fn read(list: &Path, accept: Accept, audio_dir: Option<&Path>) -> Result<Inputs> {
    let bases = Bases::around(list, accept, audio_dir)?;
    let (entries, source) = entries(list, &bases)?;
    let sample = entries.iter().step_by(entries.len().div_ceil(SAMPLED).max(1)).map(|entry| entry.file.as_str());
    let base = bases.choose(&sample.collect::<Vec<_>>(), list)?;
    let locate = |Entry { file, .. }: &Entry| {
        // Lists that were joined may change their separator.
        let head = || file.split_once(['|', '\t', ',', ';']).filter(|_| !has_clip_extension(file));
        bases.find(base, file).or_else(|| bases.find(base, head()?.0.trim().trim_matches('"')))
    };
    let paths: Vec<_> = entries.iter().map(locate).collect();
    unnamed::refuse_times(&entries, &paths, list)?;

    let mut found = Inputs { lists: vec![list.into(), source.clone()], ..Inputs::default() };
    let mut names = Vec::new();
    let headings = headings(&entries, &paths);
    let finds_files = paths.iter().any(Option::is_some);
    for (entry, path) in entries.into_iter().zip(paths).skip(headings) {
        let (path, kind) = match path {
            Some(path) => (path.clone(), Some(Kind::of(&path).unwrap_or(Kind::Audio))),
            None if entry.file.is_empty() => (source.clone(), None),
            None => (audio_dir.or(list.parent()).unwrap_or(list).join(entry.file.replace('\\', "/")), None),
        };
        let fault = match (entry.segment, kind) {
            (Err(fault), _) => fault,
            (_, None) if entry.file.contains('\u{fffd}') => "no such file; save the list as UTF-8".into(),
            (_, None) => "no such file".into(),
            (_, Some(kind)) if !accept.takes(kind) => "a mel file, where audio is needed".into(),
            (Ok(Some(segment)), Some(Kind::Mel)) if !segment.is_duration_alone => {
                "a mel file cannot be cut by time".into()
            }
            (Ok(segment), Some(kind)) => {
                found.files.push(NamedFile { segment, ..NamedFile::new(path, kind) });
                names.push(entry.name);
                continue;
            }
        };
        found.skipped.push(Skipped { path, reason: format!("{fault} (line {} of {})", entry.line, shown(&source)) });
    }
    if found.files.is_empty() {
        return Err(unusable(list, accept, &found.skipped, finds_files));
    }
    tell_folders_apart(&mut found.files)?;
    for (file, name) in found.files.iter_mut().zip(names) {
        match (name.filter(|name| Path::new(name).file_name() == Some(name.as_ref())), file.segment) {
            (Some(name), _) => file.name = name.into(),
            (None, Some(segment)) if segment.start > 0.0 => {
                file.name.as_mut_os_string().push(format!("-{:.0}", 1000.0 * segment.start));
            }
            (None, _) => {}
        }
    }
    Ok(found)
}
