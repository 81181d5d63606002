//! A model, as a file holds it or as a config describes it.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::phrases::recipe_row;
use super::{Explanation, Row};
use crate::config::{AudioConfig, Config, Overlay, SynthConfig};
use crate::data::load_stats;
use crate::data::mel_file::holds_weights;
use crate::features::MelBasis;
use crate::model::{Model, Spec};
use crate::offsets::FileExt;
use crate::report::visual::{Picture, bars};
use crate::train::Checkpoint;
use crate::wording::{rounded, shown};

/// Other safetensors files may hold a mel.
pub fn is_model(path: &Path) -> bool {
    let file = Model::file_of(path);
    let mut head = [0; 10];
    let is_read = file.is_file() && File::open(&file).and_then(|file| file.read_exact_at(&mut head, 0)).is_ok();
    Model::is_built_in(path) || (is_read && head.ends_with(b"\0\0\0\0{\"") && holds_weights(&file))
}

pub fn describe(kind: &str, spec: &Spec) -> (Value, Vec<Row>) {
    let (parameters, AudioConfig { bits, preemphasis }) = (spec.layout().len(), spec.audio);
    let shape = spec.model.describe();
    let field = spec.model.receptive_field();
    let in_words = |samples| format!("{samples} samples, {:.1} ms", 1e3 * samples as f64 / f64::from(spec.mel.rate));
    let mut json = spec.sections();
    [json["kind"], json["parameters"], json["receptive_field"]] = [json!(kind), json!(parameters), json!(field)];
    let mut rows = vec![
        ("kind", kind.into()),
        ("model", shape),
        ("parameters", format!("{} ({parameters})", rounded(parameters as f64))),
        recipe_row(&spec.mel),
    ];
    if spec.model.lacks("audio").is_none() {
        let SynthConfig { temperature, tail_cut, projections } = spec.synth;
        rows.extend([
            ("receptive field", field.map_or("all earlier samples, through its state".into(), in_words)),
            ("samples", format!("{bits}-bit mu-law, pre-emphasis {preemphasis}")),
            ("synthesis", format!("temperature {temperature}, tail_cut {tail_cut}, projections {projections}")),
        ]);
    }
    (json, rows)
}

fn band_widths(path: &Path, basis: &MelBasis) -> Picture {
    let widths: Vec<f64> = basis.bands.iter().map(|bins| bins.len() as f64).collect();
    bars(&shown(path), ["mel band", "FFT bins"], 1.0, &widths)
}

pub fn explain(path: &Path) -> Result<Explanation> {
    let (spec, step) = match std::fs::read(path).ok().and_then(|bytes| Checkpoint::from_bytes(&bytes).ok()) {
        Some(checkpoint) => (checkpoint.spec, Some(checkpoint.history.step)),
        None => (Model::load(path)?.spec, None),
    };
    let (mut json, mut rows) = describe(if step.is_some() { "checkpoint" } else { "model" }, &spec);
    if let Some(step) = step {
        json["step"] = step.into();
        rows.push(("step", step.to_string()));
    }
    let draw = |title: &str, label, values: &[f32]| {
        bars(title, ["mel band", label], 1.0, &values.iter().copied().map(f64::from).collect::<Vec<_>>())
    };
    let basis = MelBasis::new(&spec.mel);
    let picture = match spec.statistics() {
        Some((means, deviations)) => {
            let means = draw(&format!("{}: the mels that it was trained on", shown(path)), "mean", means);
            means.above(draw("", "standard deviation", deviations))
        }
        None => band_widths(path, &basis),
    };
    Ok(Explanation { json, rows, problems: basis.warning().into_iter().collect(), picture })
}

pub fn explain_config(path: &Path) -> Result<Explanation> {
    let config = Config::resolve(&[load_stats(Overlay::open(path)?, Some(path))?])?;
    let (mut json, rows) = describe("config", &Spec::new(&config, Default::default()));
    json["train"] = json!(config.train);
    let basis = MelBasis::new(&config.mel);
    let picture = band_widths(path, &basis);
    Ok(Explanation { json, rows, problems: basis.warning().into_iter().collect(), picture })
}
