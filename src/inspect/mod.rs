//! Explaining any file or folder that melwave reads or writes. Nothing is changed.

mod mel;
mod model;
mod phrases;
mod recordings;
mod run;

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::config::MelConfig;
use crate::data::inputs::{Accept, DATASET_FILE, Inputs, Kind, is_dataset, is_run};
use crate::error::usage;
use crate::observer::Observer;
use crate::output::Guard;
use crate::report::metrics;
use crate::report::visual::Picture;
use crate::wording::shown;

pub use mel::find_recipe;

/// A label and what stands beside it.
type Row = (&'static str, String);

pub struct Explanation {
    /// An object, without the problems.
    pub json: Value,
    pub rows: Vec<Row>,
    pub problems: Vec<String>,
    pub picture: Picture,
}

/// Audio is judged and drawn as `recipe` would take it. `guard` learns of the files that a list or a folder holds.
pub fn explain(
    path: &Path,
    recipe: &MelConfig,
    audio_dir: Option<&Path>,
    guard: &mut Guard,
    observer: &dyn Observer,
) -> Result<Explanation> {
    guard.protect([path, &path.join(DATASET_FILE)]);
    if is_dataset(path) {
        return recordings::explain_dataset(path);
    }
    if let Some(folder) = path.parent().filter(|_| path.ends_with(DATASET_FILE) && path.is_file()) {
        return recordings::explain_dataset(folder);
    }
    if is_run(path) {
        return run::explain(path);
    }
    if let Some(folder) = path.parent().filter(|folder| path.ends_with(metrics::FILE_NAME) && is_run(folder)) {
        return run::explain(folder);
    }
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        return model::explain_config(path);
    }
    if model::is_model(path) {
        return model::explain(path);
    }
    let inputs = Inputs::find(&[path.into()], Accept::AudioAndMels, audio_dir)
        .map_err(|error| point_to_run(path).unwrap_or(error))?;
    guard.protect(inputs.paths());
    match inputs.files.as_slice() {
        [file] if file.path == path && file.kind == Kind::Mel => mel::explain(path, recipe),
        [file] if file.path == path => recordings::explain_file(path, recipe),
        _ => recordings::explain_all(path, &inputs, recipe, observer),
    }
}

/// For a folder such as `models`, which holds runs and no audio.
fn point_to_run(folder: &Path) -> Option<anyhow::Error> {
    let run = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(|path| is_run(path)).min()?;
    let cause = format!("{} holds runs, and no audio", shown(folder));
    Some(usage(cause, format!("name one of them, such as {}", shown(&run))))
}
