//! Kaldi's `wav.scp`, with an id and a path on each line, and the `segments` that may cut its recordings.

use std::collections::HashMap;

use anyhow::Result;

use super::Entry;
use super::times::seconds;
use crate::data::inputs::segment::{Convention, Segment};
use crate::error::usage;

/// Each line's number, its first word and the rest.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    let filled = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    filled.map(|(number, line)| {
        let (id, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        (number, id, rest.trim())
    })
}

/// `list` is the file's name, for messages.
pub fn recordings(text: &str, list: &str) -> Result<Vec<Entry>> {
    let entry = |(line, id, path): (usize, &str, &str)| match path {
        _ if path.ends_with('|') => Err(usage(
            format!("line {line} of {list} is a command that pipes its audio, and melwave runs no commands"),
            "write each recording's path after its id; melwave decodes FLAC, MP3 and SPHERE and resamples by itself",
        )),
        _ if path.rsplit_once(".ark:").is_some_and(|(_, offset)| offset.parse::<u64>().is_ok()) => Err(usage(
            format!("line {line} of {list} points into a Kaldi archive, which melwave does not read"),
            "write the recordings to files with Kaldi's wav-copy, and list those",
        )),
        "" => Ok(Entry::new(line, id)),
        _ => Ok(Entry { name: Some(id.into()), ..Entry::new(line, path.trim_matches('"')) }),
    };
    lines(text).map(entry).collect()
}

/// From the words `start end [channel]`, where an end of -1 is the recording's and channels count from 0.
fn segment(words: &[&str]) -> Result<Segment, String> {
    let ([start, end] | [start, end, _]) = words else {
        return Err("it is not `utterance recording start end [channel]`".into());
    };
    let time = |text: &str| seconds(text, 1.0).ok_or_else(|| format!("the time {text:?} is not a number of seconds"));
    let channel = |text: &&str| text.parse().map_err(|_| format!("the channel {text:?} is not a number from 0 up"));
    let segment = Segment::new(time(start)?, Some(time(end)?).filter(|&end| end != -1.0), Convention::Kaldi)?;
    Ok(Segment { channel: words.get(2).map(channel).transpose()?, ..segment })
}

/// The lines of `segments`, which cut the `recordings` of the file called `list`.
pub fn segments(text: &str, recordings: &[Entry], list: &str) -> Result<Vec<Entry>> {
    let mut by_id = HashMap::new();
    for recording in recordings {
        let Some(id) = recording.name.as_deref() else { continue };
        if let Some(earlier) = by_id.insert(id, recording).filter(|earlier| earlier.file != recording.file) {
            return Err(usage(
                format!("lines {} and {} of {list} give two recordings the id {id:?}", earlier.line, recording.line),
                "give each recording an id of its own, there and in `segments`",
            ));
        }
    }
    let entry = |(line, utterance, rest): (usize, &str, &str)| {
        let words: Vec<&str> = rest.split_whitespace().collect();
        let (id, times) = words.split_first().unwrap_or((&"", &[]));
        let (file, segment) = match by_id.get(id) {
            Some(recording) => (recording.file.as_str(), segment(times).map(Some)),
            None => ("", Err(format!("wav.scp has no recording {id:?}"))),
        };
        Entry { segment, name: Some(utterance.into()), ..Entry::new(line, file) }
    };
    Ok(lines(text).map(entry).collect())
}
