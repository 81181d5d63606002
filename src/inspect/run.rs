//! A run folder, also while it trains.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Explanation;
use super::model::describe;
use crate::model::Spec;
use crate::report::metrics::{self, Metric, valid_key};
use crate::report::visual::loss_plot;
use crate::train::{BEST_MODEL_FILE, store, stored_config};
use crate::wording::{json_path, rounded, shown};

pub fn explain(folder: &Path) -> Result<Explanation> {
    let newest = store::newest(folder)?;
    let history = newest.checkpoint.map(|checkpoint| checkpoint.history).unwrap_or_default();
    let config = stored_config(folder)?;
    let checkpoints = store::steps(folder)?;
    let saved = history.step;
    let mut problems: Vec<String> = newest.damaged.into_iter().map(|(_, damage)| damage).collect();
    let (mut json, mut rows) = describe("run", &Spec::new(&config, Default::default()));
    let metrics = metrics::read(&folder.join(metrics::FILE_NAME)).unwrap_or_else(|error| {
        problems.push(format!("cannot read {}: {error}", metrics::FILE_NAME));
        Vec::new()
    });

    let step = metrics.iter().map(Metric::step).fold(saved, u64::max);
    let steps = config.train.steps;
    let state = match saved {
        0 => "no checkpoint yet".into(),
        _ if saved >= steps => "finished".into(),
        _ => format!("saved at step {saved}"),
    };
    let percent = (100.0 * step as f64 / steps as f64).floor().min(100.0);
    rows.push(("progress", format!("step {step} of {steps} ({percent}%), {state}")));

    let validation = metrics.iter().rev().find_map(Metric::validation);
    let training = metrics.iter().rev().find_map(|metric| match *metric {
        Metric::Training { step, loss, samples_per_second, .. } => Some((step, loss, samples_per_second)),
        _ => None,
    });
    if let Some((step, loss, speed)) = training {
        rows.push(("loss", format!("{loss:.4} at step {step}, {} samples a second", rounded(speed))));
    }
    rows.extend(validation.iter().map(|last| ("validation", format!("{:.4} at step {}", last.loss, last.step))));
    json["best"] = Value::Null;
    if let Some(best) = history.best {
        let file = match best.step {
            0 => Some(folder.join(BEST_MODEL_FILE)).filter(|file| file.exists()),
            step => checkpoints.contains(&step).then(|| store::path_of(folder, step)),
        };
        let place = file.as_deref().map_or("its checkpoint is gone".into(), shown);
        rows.push(("best", format!("{:.4} at step {}: {place}", best.loss, best.step)));
        json["best"] = json!({ "step": best.step, valid_key(&best.name): best.loss, "checkpoint": file.as_deref().map(json_path) });
    }
    for (key, value) in [
        ("step", json!(step)),
        ("steps", json!(steps)),
        ("saved_step", json!(saved)),
        ("finished", json!(saved >= steps)),
        ("loss", json!(training.map(|(_, loss, _)| loss).or(history.loss))),
        (&valid_key(config.model.loss_name()), json!(validation.map(|last| last.loss))),
        ("train", json!(config.train)),
    ] {
        json[key] = value;
    }
    Ok(Explanation { json, rows, problems, picture: loss_plot(&metrics) })
}
