//! A stepper against the reference's full pass.

use std::ops::Range;

use anyhow::Result;

use super::{features, relative_error, tolerance};
use crate::architecture::CONTEXT;
use crate::device::{Buffer, Device};
use crate::model::autoregressive::reference::Reference;
use crate::model::{Chunk, Features, Model, Stepper};
use melwave_kernels::Precision;
use melwave_kernels::random::Random;

const FRAMES: usize = 3;
const CHUNKS: [Range<usize>; 2] = [0..1, 1..FRAMES];

/// For each count of `streams`, over two chunks: fed the true samples and then running freely, the stepper's logits
/// are those of the full pass, and each sample is the class that its draw selects from them.
pub fn check_stepper(model: &Model, stepper: &mut dyn Stepper, precision: Precision, streams: &[usize]) -> Result<()> {
    let spec = &model.spec;
    let cpu = Device::cpu(1)?;
    let reference = Reference::whole(model, &cpu)?;
    for &count in streams {
        let mut features = features(spec, &vec![FRAMES; count], count as u64, &cpu)?;
        let mut random = Random::new("draws", &[]);
        let draws: Vec<f32> = (0..features.rows()).map(|_| random.unit()).collect();
        for (forced, temperature, tail_cut) in [(true, 1.0, 0.0), (false, 0.3, 0.2)] {
            let forced = forced.then_some(features.targets.host());
            let whole =
                Chunk { frames: FRAMES, mel: features.mel.host(), draws: &draws, temperature, tail_cut, forced };
            let (classes, logits) = generate(model, stepper, whole, true)?;
            assert!(generate(model, stepper, whole, false)?.0 == classes, "the same draws gave other samples");
            for (row, logits) in logits.chunks(spec.audio.classes()).enumerate() {
                check_sample(logits, whole, row, classes[row] as usize);
            }
            let is_forced = forced.is_some();
            if !is_forced {
                feed_back(&mut features, &classes, spec.audio.silence());
            }
            let error = relative_error(&logits, &reference.logits(&features)?);
            println!("{:?}, {precision:?}, {count} streams, forced {is_forced}: logits {error:.2e}", spec.model);
            assert!(error < tolerance(precision), "the logits are not those of the full pass");
        }
    }
    Ok(())
}

/// Generates `whole` in [`CHUNKS`], and returns its classes and logits.
fn generate(model: &Model, stepper: &mut dyn Stepper, whole: Chunk, with_logits: bool) -> Result<(Vec<u32>, Vec<f32>)> {
    let hop = model.spec.mel.hop;
    let mels = model.spec.mel.mels;
    let streams = whole.draws.len() / (FRAMES * hop);
    let mut classes = Vec::new();
    let mut logits = Vec::new();
    stepper.reset(streams)?;
    for frames in CHUNKS {
        let samples = frames.start * hop..frames.end * hop;
        let mel = part_of_each(whole.mel, streams, frames.start * mels..(frames.end + 1 + 2 * CONTEXT) * mels);
        let draws = part_of_each(whole.draws, streams, samples.clone());
        let forced = whole.forced.map(|forced| part_of_each(forced, streams, samples));
        let chunk = Chunk { frames: frames.len(), mel: &mel, draws: &draws, forced: forced.as_deref(), ..whole };
        let mut chunk_logits = Vec::new();
        classes.push(stepper.generate(chunk, with_logits.then_some(&mut chunk_logits))?);
        logits.push(chunk_logits);
    }
    Ok((join_each(&classes, streams), join_each(&logits, streams)))
}

fn part_of_each<T: Copy>(values: &[T], streams: usize, range: Range<usize>) -> Vec<T> {
    values.chunks(values.len() / streams).flat_map(|stream| &stream[range.clone()]).copied().collect()
}

fn join_each<T: Copy>(chunks: &[Vec<T>], streams: usize) -> Vec<T> {
    let parts = (0..streams).flat_map(|stream| chunks.iter().map(move |chunk| (stream, chunk, chunk.len() / streams)));
    parts.flat_map(|(stream, chunk, length)| &chunk[stream * length..][..length]).copied().collect()
}

fn feed_back(features: &mut Features, classes: &[u32], silence: u32) {
    let streams = classes.chunks(classes.len() / features.items.len());
    features.previous = Buffer::Host(streams.flat_map(|own| [&[silence], &own[..own.len() - 1]].concat()).collect());
}

/// Rounding may move the tail's cut and each end of a class's interval a little.
fn check_sample(logits: &[f32], chunk: Chunk, row: usize, class: usize) {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    let odds: Vec<f64> = logits.iter().map(|logit| f64::from((logit - largest) / chunk.temperature).exp()).collect();
    let draw = f64::from(chunk.draws[row]);
    let cut = f64::from(chunk.tail_cut);
    if odds.iter().any(|odds| (odds - cut).abs() < 1e-4 * cut) {
        return;
    }
    let mass = |classes: &[f64]| classes.iter().filter(|&&odds| odds >= cut).sum::<f64>();
    let from = mass(&odds[..class]) / mass(&odds);
    let to = mass(&odds[..=class]) / mass(&odds);
    assert!(odds[class] >= cut, "row {row}: class {class} is in the cut tail");
    assert!((from - 1e-4..to + 1e-4).contains(&draw), "row {row}: class {class} covers {from}..{to}, not {draw}");
}
