//! Explaining any file or folder that melwave reads or writes. Nothing is changed.

mod dataset;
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
use crate::report::visual::Picture;

/// A label and what stands beside it.
type Row = (&'static str, String);

pub struct Explanation {
    /// An object, without the problems.
    pub json: Value,
    pub rows: Vec<Row>,
    pub problems: Vec<String>,
    pub picture: Picture,
}

/// Audio is judged and drawn as `recipe` would take it.
pub fn explain(path: &Path, recipe: &MelConfig) -> Result<Explanation> {
    if is_dataset(path) {
        return dataset::explain(path);
    }
    if let Some(folder) = path.parent().filter(|_| path.ends_with(DATASET_FILE) && path.is_file()) {
        return dataset::explain(folder);
    }
    if is_run(path) {
        return run::explain(path);
    }
    if path.extension().is_some_and(|extension| extension == "toml") {
        return model::explain_config(path);
    }
    if model::is_model(path) {
        return model::explain(path);
    }
    let mut inputs = Inputs::default();
    inputs.add(path, Accept::AudioAndMels)?;
    match inputs.files.as_slice() {
        [file] if file.path == path && file.kind == Kind::Mel => mel::explain(path, recipe),
        [file] if file.path == path => recordings::explain_file(path, recipe),
        _ => Ok(recordings::explain_all(path, &inputs, recipe)),
    }
}
