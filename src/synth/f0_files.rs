//! `--f0`: the pitch of each clip, from a file or from a folder of them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::data::inputs::output_path;
use crate::data::mel_file::{EXTENSIONS, find};
use crate::error::usage;
use crate::wording::shown;

/// The file of each clip. `given` is the only clip's, or a folder in which they have the clips' `names`.
pub fn find_all(given: &Path, names: &[&Path]) -> Result<Vec<PathBuf>> {
    if !given.exists() {
        return Err(usage(
            format!("--f0 {} does not exist", shown(given)),
            "name a file of hertz, or a folder of them",
        ));
    }
    if given.is_dir() {
        let missing = |name: &Path| {
            let path = output_path(given, name, EXTENSIONS[0]);
            let cause = format!("the clip {} has no f0 file {}", shown(name), shown(&path));
            usage(cause, "the folder of --f0 needs a file for every clip, named as the clip is")
        };
        return names.iter().map(|name| find(given, name).ok_or_else(|| missing(name))).collect();
    }
    if names.len() > 1 {
        let cause = format!("--f0 {} is the pitch of one clip, but there are {}", shown(given), names.len());
        return Err(usage(cause, "give a folder with a file for every clip, named as the clip is"));
    }
    Ok(vec![given.into()])
}

/// As messages call it.
pub fn name(file: &Path) -> String {
    format!("the f0 in {}", shown(file))
}
