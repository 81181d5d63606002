//! From the mel to each frame's envelope and pitch, which need no weights.

use super::Sequence;
use super::projection::Projection;
use super::source::{Pitch, find_pitch, sieve};
use super::tables::{Tables, Threads};
use crate::spectral::pitched::{next_turn, steps_per_hertz};

/// The linear mel, its envelope, and the salience of each pitch.
fn condition(threads: &mut Threads, tables: &Tables, sequences: &mut [Sequence], run: usize) {
    let jobs = sequences.iter_mut().flat_map(|Sequence { log_mel, mel, envelope, salience, .. }| {
        let end = log_mel.end();
        let outputs = mel.runs(end, run).zip(envelope.runs(end, run)).zip(salience.runs(end, run));
        outputs.zip(std::iter::repeat(&*log_mel))
    });
    threads.each(jobs, |scratch, (((mut mel, mut envelope), salience), log_mel)| {
        for ((frame, mel), (_, envelope)) in mel.each().zip(envelope.each()) {
            mel.fill(0.0);
            for (band, (out, &value)) in mel.iter_mut().zip(log_mel.row(frame)).enumerate() {
                *out = tables.recipe.transform.linear(band, value);
            }
            Projection::new(tables, mel, &mut scratch.projection).envelope(envelope);
        }
        sieve(tables, scratch, envelope.rows, salience.rows);
    });
}

/// Takes the frames that have come as far as their pitch, in jobs of so many frames.
pub fn track_pitch(threads: &mut Threads, tables: &Tables, sequences: &mut [Sequence], run: usize) {
    condition(threads, tables, sequences, run);
    let per_hertz = steps_per_hertz(tables.recipe.transform.hop, tables.recipe.rate);
    for sequence in sequences {
        for frame in sequence.pitch.end()..sequence.with_next(&sequence.salience) {
            let (found, salience) = find_pitch(tables, &sequence.salience, frame);
            let hertz = Some(sequence.given_pitch.row(frame)[0]).filter(|&given| given > 0.0).unwrap_or(found);
            let first = Pitch { hertz, salience, turn: sequence.first_turn };
            let before = sequence.pitch.beside(frame, -1).map_or(first, Pitch::from_row);
            let pitch = Pitch { turn: next_turn(before.turn, before.hertz, hertz, per_hertz), ..first };
            sequence.pitch.extend(frame + 1).copy_from_slice(&pitch.to_row());
        }
    }
}
