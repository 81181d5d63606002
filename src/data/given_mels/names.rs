//! The names that toolkits give a clip's mel file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::data::inputs::output_path;
use crate::data::mel_file::EXTENSIONS;
use crate::error::usage;
use crate::wording::shown;

/// What stands before and after the clip's own name.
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
pub fn find(folder: &Path, names: &[&Path]) -> Result<Vec<PathBuf>> {
    let file = |name: &Path| {
        EXTENSIONS.iter().map(|extension| output_path(folder, name, extension)).find(|path| path.is_file())
    };
    let mut most = 0;
    let mut likeliest = AFFIXES[0];
    for affixes in AFFIXES {
        let files: Vec<PathBuf> = names.iter().map_while(|name| file(&affixed(name, affixes))).collect();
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
