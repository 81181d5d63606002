//! A voice as one ONNX file.

use std::path::Path;

use anyhow::Result;
use melwave_core::spectral::Plan;

use crate::config::Architecture;
use crate::error::usage;
use crate::model::{StreamGraph, speak_in_onnx, stream_in_onnx};
use crate::onnx::Dimension::{Fixed, Named};
use crate::onnx::{Graph, Port, Value};
use crate::output::{self, Guard};
use crate::voice::Voice;
use crate::wording::shown;

/// Protocol buffers end here.
const LARGEST_FILE: usize = i32::MAX as usize;

/// A graph that `streams` takes a piece of a mel, and a state. Returns the file's size.
pub fn export(voice: &Voice, streams: bool, path: &Path, guard: &Guard) -> Result<usize> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        return Err(usage(
            format!("the output {} does not end in .onnx", shown(path)),
            "name a file, as in voice.onnx",
        ));
    }
    guard.allow_named(path)?;
    let file = to_onnx(voice, streams)?;
    output::write(path, &file).map(|()| file.len())
}

fn to_onnx(voice: &Voice, streams: bool) -> Result<Vec<u8>> {
    let model = voice.model().ok_or_else(|| usage("griffin-lim is not a model", "export a spectral model"))?;
    let Architecture::Spectral(config) = model.spec.model else {
        let kind = model.spec.model.kind();
        return Err(usage(
            format!("a model of kind {kind} draws one sample at a time, which is far too slow as an ONNX graph"),
            "export a spectral model, or speak this one through melwave's library or a pipe",
        ));
    };
    if streams && !config.is_pitched() {
        let cause = "--stream needs a model with the pitch source, and this one looks too far ahead to keep a state";
        return Err(usage(cause, "leave out --stream, or export a model whose model.source is \"pitch\""));
    }
    let recipe = voice.recipe();
    let plan = &Plan::whole(config, recipe);
    let graph = Graph::default();
    let mel = Value::input(&graph);
    let columns = mel.binary("Unsqueeze", mel.list(&[1]));
    let batch = if streams { Fixed(1) } else { Named("batch") };
    let port = |name, value: Value, shape: &[_]| Port { name, number: value.number(), shape: shape.to_vec() };
    let mut inputs = vec![port("mel", mel, &[batch, Fixed(recipe.mels), Named("frames")])];
    let mut outputs = Vec::new();
    let mut metadata = vec![("sample_rate", recipe.rate.to_string()), ("melwave", model.spec.header())];
    let audio = if streams {
        let state = Value::input(&graph);
        let stream = StreamGraph::new(state);
        let (audio, delay) = stream_in_onnx(plan, &model.weights, &stream, columns);
        inputs.push(port("state", state, &[Fixed(stream.state_len())]));
        outputs.push(port("next_state", stream.next_state(), &[Fixed(stream.state_len())]));
        metadata.push(("delay", delay.to_string()));
        port("audio", audio, &[batch, Named("samples")])
    } else {
        // That type tells sherpa-onnx that samples come out, and not a spectrum.
        metadata.insert(0, ("model_type", "hifigan".into()));
        port("audio", speak_in_onnx(plan, &model.weights, columns), &[batch, Named("samples")])
    };
    outputs.insert(0, audio);
    let file = graph.to_file(&inputs, &outputs, &metadata);
    if file.len() > LARGEST_FILE {
        return Err(usage("the model is larger than the 2 GiB that one ONNX file holds", "export a smaller model"));
    }
    Ok(file)
}
