//! A voice as one ONNX file.

use std::path::Path;

use anyhow::Result;
use melwave_core::mel::silence::{ROUNDING, fade};

use crate::config::{Architecture, MelConfig};
use crate::error::usage;
use crate::model::speak_in_onnx;
use crate::onnx::Dimension::{Fixed, Named};
use crate::onnx::{Graph, Value};
use crate::output::{self, Guard};
use crate::voice::Voice;
use crate::wording::shown;

/// Protocol buffers end here.
const LARGEST_FILE: usize = i32::MAX as usize;

/// Returns the file's size.
pub fn export(voice: &Voice, path: &Path, guard: &Guard) -> Result<usize> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        return Err(usage(
            format!("the output {} does not end in .onnx", shown(path)),
            "name a file, as in voice.onnx",
        ));
    }
    guard.allow_named(path)?;
    let file = to_onnx(voice)?;
    output::write(path, &file).map(|()| file.len())
}

fn to_onnx(voice: &Voice) -> Result<Vec<u8>> {
    let model = voice.model().ok_or_else(|| usage("griffin-lim is not a model", "export a spectral model"))?;
    let Architecture::Spectral(config) = model.spec.model else {
        let kind = model.spec.model.kind();
        return Err(usage(
            format!("a model of kind {kind} draws one sample at a time, which is far too slow as an ONNX graph"),
            "export a spectral model, or speak this one through melwave's library or a pipe",
        ));
    };
    let recipe = voice.recipe();
    let graph = Graph::default();
    let mel = Value::input(&graph);
    let speak = |mel| speak_in_onnx(config, recipe, &model.weights, mel);
    with_silence(recipe, mel.binary("Unsqueeze", mel.list(&[1])), speak).reshape(&[0, -1]);
    let input = [Named("batch"), Fixed(recipe.mels), Named("frames")];
    // That type tells sherpa-onnx that samples come out, and not a spectrum.
    let metadata =
        [("model_type", "hifigan".into()), ("sample_rate", recipe.rate.to_string()), ("melwave", model.spec.header())];
    let file = graph.into_file([("mel", &input), ("audio", &[Named("batch"), Named("samples")])], &metadata);
    if file.len() > LARGEST_FILE {
        return Err(usage("the model is larger than the 2 GiB that one ONNX file holds", "export a smaller model"));
    }
    Ok(file)
}

/// What `Silence` does around a speaker. `mel` is `[batch, 1, mels, frames]`, and samples are `[batch, 1, frames, hop]`.
fn with_silence<'a>(recipe: &MelConfig, mel: Value<'a>, speak: impl FnOnce(Value<'a>) -> Value<'a>) -> Value<'a> {
    let floors = || (0..recipe.mels).map(|band| recipe.floor_value(band));
    let any_above_0 = |values: Value<'a>| values.reduce("ReduceMax", 2).binary("Greater", mel.scalar(0f32));
    let floor = mel.column(floors());
    let tamed = any_above_0(mel.unary("Abs")).apply("Where", &[mel, floor], &[]);
    let sounds = any_above_0((tamed - floor).unary("Abs") - mel.column(floors().map(|floor| ROUNDING * floor.abs())));
    let sounds = sounds.cast::<f32>().reshape(&[0, 1, -1, 1]);
    let [fade_out, fade_in] = [0, 1].map(|side| {
        let gains = Vec::from_iter((0..recipe.hop).map(|time| fade(time, recipe.hop)[side]));
        mel.constant(&[recipe.hop], &gains)
    });
    speak(tamed) * (sounds.previous(2) * fade_out + sounds.next(2) * fade_in).binary("Max", sounds)
}
