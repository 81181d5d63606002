//! List files: one clip a line, as `path`, `path|text` or `id|text`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::names::stem;
use super::{AUDIO_EXTENSIONS, Accept, Inputs, Kind, MEL_EXTENSIONS, NamedFile, Skipped};
use crate::wording::shown;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
/// Where LJSpeech and its imitators keep the clips that a list names by id.
const CLIP_FOLDERS: [&str; 2] = ["", "wavs"];

pub fn is_text(path: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut head)?;
    Ok(!to_utf8(head).contains(&0))
}

/// Drops a byte order mark, and converts the UTF-16 that Windows tools write. Other bytes may be part of a file name.
fn to_utf8(bytes: Vec<u8>) -> Vec<u8> {
    let from_utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).into_bytes()
    };
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => bytes,
    }
}

/// Each line's number and first field.
fn entries(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    (1..).zip(text.split(move |&byte| byte == line_end)).filter_map(|(number, line)| {
        // Lists that were joined with `cat` have a mark in the middle.
        let line = line.strip_prefix(UTF8_MARK).unwrap_or(line).trim_ascii();
        let field = line.split(|byte| b"|\t".contains(byte)).next()?.trim_ascii();
        // Spreadsheets save an empty row as its separators.
        field.iter().any(|byte| !b",;\"".contains(byte)).then_some((number, field))
    })
}

fn unquoted(field: &[u8]) -> &[u8] {
    field.strip_prefix(b"\"").and_then(|field| field.strip_suffix(b"\"")).unwrap_or(field)
}

/// A spreadsheet's separators may also be part of a name, so they only count if the whole entry names no file.
fn readings(entry: &[u8]) -> impl Iterator<Item = &[u8]> {
    let cuts = (0..entry.len()).filter(|&index| b",;".contains(&entry[index])).take(2);
    [entry.len()].into_iter().chain(cuts).map(|end| unquoted(entry[..end].trim_ascii())).filter(|name| !name.is_empty())
}

fn with_forward_slashes(entry: &[u8]) -> PathBuf {
    let bytes: Vec<u8> = entry.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
    OsStr::from_bytes(&bytes).into()
}

fn locate(folder: &Path, entry: &[u8], accept: Accept) -> Option<PathBuf> {
    let spellings = [PathBuf::from(OsStr::from_bytes(entry)), with_forward_slashes(entry)];
    let bases = CLIP_FOLDERS.map(|inner| spellings.each_ref().map(|spelling| folder.join(inner).join(spelling)));
    let bases = bases.as_flattened();
    let mel_extensions = MEL_EXTENSIONS.iter().filter(|_| accept.takes(Kind::Mel));
    let extensions =
        AUDIO_EXTENSIONS.iter().chain(mel_extensions).flat_map(|lower| [lower.to_string(), lower.to_uppercase()]);
    let by_id = extensions.flat_map(|extension| bases.iter().map(move |base| base.with_added_extension(&extension)));
    bases.iter().cloned().chain(by_id).find(|path| path.is_file())
}

pub fn read(list: &Path, accept: Accept) -> io::Result<Inputs> {
    let folder = list.parent().unwrap_or(Path::new(""));
    let mut found = Inputs::default();
    for (line, entry) in entries(&to_utf8(fs::read(list)?)) {
        let mut skip = |path, problem: &str| {
            found.skipped.push(Skipped { path, reason: format!("{problem} (line {line} of {})", shown(list)) });
        };
        match readings(entry).find_map(|reading| locate(folder, reading, accept)) {
            Some(path) => match Kind::of(&path).unwrap_or(Kind::Audio) {
                kind if accept.takes(kind) => found.files.push(NamedFile { name: stem(&path), path, kind }),
                _ => skip(path, "a mel file, where audio is needed"),
            },
            None if entry.starts_with(b"#") => {}
            None => skip(folder.join(with_forward_slashes(unquoted(entry))), "no such file"),
        }
    }
    if found.files.iter().map(|file| &file.name).collect::<HashSet<_>>().len() < found.files.len() {
        name_by_folders(&mut found.files)?;
    }
    Ok(found)
}

/// Speakers' folders often repeat file names. Such clips are named by their path under the folder that holds them all.
fn name_by_folders(files: &mut [NamedFile]) -> io::Result<()> {
    for file in files.iter_mut() {
        let mut resolved = PathBuf::new();
        for component in std::path::absolute(&file.path)?.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
            }
        }
        file.name = resolved.with_file_name(&file.name);
    }
    let holds_all =
        |folder: &&Path| files.iter().all(|file| file.name.parent().is_some_and(|own| own.starts_with(folder)));
    let depth = files[0].name.ancestors().find(holds_all).map_or(1, |folder| folder.components().count());
    for file in files {
        file.name = file.name.components().skip(depth).collect();
    }
    Ok(())
}
