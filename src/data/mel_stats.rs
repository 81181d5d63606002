//! `mel.stats = "FILE"`. A resolved config holds the numbers, so nothing that melwave stores needs the file.

use std::path::Path;

use anyhow::Result;
use toml::Value;

use crate::config::Overlay;
use crate::error::usage;
use crate::mel_array::Matrix;
use crate::wording::shown;

/// Puts the file's numbers in place of its name. A config file's folder is searched before the working directory.
pub fn load_stats(mut overlay: Overlay, config_file: Option<&Path>) -> Result<Overlay> {
    let Some(name) = overlay.keys.get("mel.stats").and_then(Value::as_str) else { return Ok(overlay) };
    let beside = config_file.and_then(Path::parent).map(|folder| folder.join(name)).filter(|path| path.exists());
    let path = beside.unwrap_or(name.into());
    let remedy = "save each band's mean and its scale as one array, shaped [2, mels]";
    let matrix =
        Matrix::open(&path).map_err(|error| usage(format!("mel.stats in {}: {error}", overlay.origin), remedy))?;
    let shape = matrix.shape;
    // By way of text, so that 0.1 stays 0.1 in double precision.
    let number = |value: &f32| Value::Float(value.to_string().parse().unwrap_or(f64::NAN));
    let rows: Vec<Vec<Value>> = match shape {
        [2, mels] => matrix.values.chunks(mels).map(|row| row.iter().map(number).collect()).collect(),
        [_, 2] => (0..2).map(|row| matrix.values[row..].iter().step_by(2).map(number).collect()).collect(),
        _ => {
            let cause = format!("mel.stats in {}: {} has the shape {shape:?}", overlay.origin, shown(&path));
            return Err(usage(cause, remedy));
        }
    };
    overlay.keys.insert("mel.stats".into(), rows.into());
    Ok(overlay)
}
