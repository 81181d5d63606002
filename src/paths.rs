//! Paths in a form that means the same on every system.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::with_slashes;

/// In JSON: a string, or a list of bytes when the path is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl StoredPath {
    pub fn new(path: &Path) -> Self {
        String::from_utf8(with_slashes(path).into()).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }

    pub fn path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            #[cfg(unix)]
            Self::Bytes(bytes) => <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into(),
            // No name there has such bytes, so they are spelled as in `%E9`, which keeps two names apart.
            #[cfg(windows)]
            Self::Bytes(bytes) => {
                let mut text = String::new();
                for chunk in bytes.utf8_chunks() {
                    text.push_str(chunk.valid());
                    text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
                }
                text.into()
            }
        }
    }
}

/// For `#[serde(with = …)]` on a `PathBuf`.
pub mod stored {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::StoredPath;

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        StoredPath::new(path).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(StoredPath::deserialize(deserializer)?.path())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_stored_alike_on_every_system() {
        assert_eq!(json!(StoredPath::new(&Path::new("deep").join("é"))), "deep/é");
    }

    #[test]
    fn a_name_that_is_not_utf_8_is_kept_or_on_windows_spelled_out() {
        let stored: StoredPath = serde_json::from_value(json!(b"caf\xe9")).unwrap();
        let expected = if cfg!(windows) { json!("caf%E9") } else { json!(b"caf\xe9") };
        assert_eq!(json!(StoredPath::new(&stored.path())), expected);
    }
}
