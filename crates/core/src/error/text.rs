//! Users' text in a message.

use std::borrow::Cow;
use std::path::{Component, Path};

/// A path as one line of text that a terminal will not act on.
pub fn shown(path: &Path) -> String {
    printable(&json_path(path))
}

/// The path itself if it is UTF-8. Other bytes are spelled as in `\xe9`, so that two names never become one.
pub fn json_path(path: &Path) -> String {
    let bytes = with_slashes(path);
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// The path's bytes, with `/` between its parts. Windows takes either slash, except after `\\?\`.
pub fn with_slashes(path: &Path) -> Cow<'_, [u8]> {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_verbatim = matches!(path.components().next(), Some(Component::Prefix(start)) if start.kind().is_verbatim());
    if cfg!(windows) && !is_verbatim {
        bytes.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect()
    } else {
        bytes.into()
    }
}

/// `text` with its control characters spelled out, so that a file's name cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let spell = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(spell).collect()
}
