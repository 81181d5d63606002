//! From the mel to each frame's envelope and pitch, which need no weights.

use std::ops::RangeInclusive;

use melwave_kernels::simd::{MOST_LANES, Vector, dispatch_f32};

use super::Sequence;
use super::projection::Projection;
use super::rows::Rows;
use super::source::sigmoid;
use super::tables::{Scratch, Tables, Threads};
use crate::spectral::constants::*;
use crate::spectral::pitched::{Refinement, Voicing, next_turn, steps_per_hertz};

/// The floats in a row of salience: each candidate's own, and then the largest near each.
pub const SALIENCE_LEN: usize = 2 * PADDED_PITCHES;
const PADDED_PITCHES: usize = PITCHES.next_multiple_of(MOST_LANES);

/// The floats in a row of [`Pitch`].
pub const PITCH_LEN: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Pitch {
    pub hertz: f32,
    pub salience: f32,
    /// The share of pulses in what the stages get. The rest is noise.
    pub voiced: f32,
    /// Where in its period the pulse train is at the frame's centre, in `TURN_STEPS` parts of a turn.
    pub turn: u32,
}

impl Pitch {
    pub fn from_row(row: &[f32]) -> Self {
        Self { hertz: row[0], salience: row[1], voiced: row[2], turn: row[3] as u32 }
    }

    fn to_row(self) -> [f32; PITCH_LEN] {
        [self.hertz, self.salience, self.voiced, self.turn as f32]
    }
}

/// Writes a frame's `row` of salience.
fn sieve(tables: &Tables, scratch: &mut Scratch, envelope: &[f32], row: &mut [f32]) {
    let [roots, products, ..] = &mut scratch.buffers;
    let roots = roots.resize(envelope.len());
    dispatch_f32!(tables.isa, |simd| {
        let envelope = simd.vectors(envelope);
        let mut low = simd.splat(0.0);
        for (size, &counts) in envelope.iter().zip(simd.vectors(&tables.low)) {
            low = size.mul_add(counts, low);
        }
        let scale = simd.splat(low.sum_lanes().sqrt().max(SALIENCE_EPSILON).recip());
        for (root, size) in simd.vectors_mut(roots).iter_mut().zip(envelope) {
            *root = size.sqrt() * scale;
        }
    });
    let mut edged = [f32::MIN; PADDED_PITCHES + 2 * PEAK_REACH];
    edged[PEAK_REACH..][..PITCHES].copy_from_slice(tables.sieve.products(0..PITCHES, roots, products));
    let (own, pooled) = row.split_at_mut(PADDED_PITCHES);
    own.copy_from_slice(&edged[PEAK_REACH..][..PADDED_PITCHES]);
    dispatch_f32!(tables.isa, |simd| for (index, pooled) in simd.vectors_mut(pooled).iter_mut().enumerate() {
        *pooled = simd.load(&edged[index * simd.lanes()..]);
        for offset in 1..=2 * PEAK_REACH {
            *pooled = pooled.max(simd.load(&edged[index * simd.lanes() + offset..]));
        }
    });
}

/// The peak of a frame's salience. The frames before it and the one after help to choose among the peaks.
fn most_salient(tables: &Tables, salience: &Rows, frame: usize) -> Summit {
    let own = &salience.row(frame)[..PITCHES];
    let mut scores = [0.0f32; PITCHES];
    let highest = dispatch_f32!(tables.isa, |simd| {
        for steps in 2 - NEARBY_FRAMES as isize..=1 {
            for (score, pooled) in scores.iter_mut().zip(&salience.nearest(frame, steps)[PADDED_PITCHES..]) {
                *score += pooled;
            }
        }
        for (score, own) in scores.iter_mut().zip(own) {
            *score = *score / NEARBY_FRAMES as f32 + own;
        }
        let mut highest = simd.load(&scores[PITCHES - simd.lanes()..]);
        for scores in scores.chunks_exact(simd.lanes()) {
            highest = highest.max(simd.load(scores));
        }
        highest.max_lane()
    });
    let rough = scores.iter().position(|&score| score == highest).unwrap_or(0);
    Summit::among(within(rough, PEAK_REACH), own)
}

/// The candidates within `reach` of one that have two neighbours.
fn within(candidate: usize, reach: usize) -> RangeInclusive<usize> {
    candidate.saturating_sub(reach).max(1)..=(candidate + reach).min(PITCHES - 2)
}

/// The top of a parabola through the best candidate and its neighbours, and that candidate's score.
#[derive(Clone, Copy)]
struct Summit {
    place: f32,
    height: f32,
    score: f32,
}

impl Summit {
    fn among(candidates: RangeInclusive<usize>, scores: &[f32]) -> Self {
        let best = candidates.reduce(|best, next| if scores[next] > scores[best] { next } else { best });
        let best = best.expect("a candidate");
        let [left, score, right] = [scores[best - 1], scores[best], scores[best + 1]];
        let offset = (0.5 * (left - right) / (left - 2.0 * score + right).min(-CURVATURE_EPSILON)).clamp(-0.5, 0.5);
        Self { place: best as f32 + offset, height: score - 0.25 * (left - right) * offset, score }
    }

    fn hertz(self) -> f32 {
        LOWEST_PITCH * (self.place / PITCHES_PER_OCTAVE as f32).exp2()
    }
}

/// The candidate near the one that was `found` whose harmonics best explain a `mel`'s low bands, if they explain enough.
fn refined(tables: &Tables, scratch: &mut Scratch, mel: &[f32], found: Summit) -> Option<Summit> {
    let (Refinement { combs, least_fit }, templates) = tables.recipe.refinement.as_ref().zip(tables.combs.as_ref())?;
    let [low, products, ..] = &mut scratch.buffers;
    let transform = &tables.recipe.transform;
    let low = low.resize(combs.bands);
    for ((low, energy), band) in low.iter_mut().zip(mel).zip(&transform.mel_bands) {
        let mean = energy * band.inverse_sum;
        *low = if transform.squared { mean.sqrt() } else { mean };
    }
    let norm = low.iter().map(|&size| f64::from(size).powi(2)).sum::<f64>().sqrt().max(1e-30);
    low.iter_mut().for_each(|size| *size *= norm.recip() as f32);

    let near = within(found.place.round() as usize, (FIT_REACH / found.hertz()).max(LEAST_FIT_REACH) as usize);
    let scored = near.start() - 1..near.end() + 2;
    let rows = combs.first_rows[scored.start]..combs.first_rows[scored.end];
    let products = templates.products(rows.clone(), low, products);
    let mut fits = [0.0; PITCHES];
    for candidate in scored {
        let [start, end] = [candidate, candidate + 1].map(|at| combs.first_rows[at] - rows.start);
        fits[candidate] = products[start..end].iter().map(|product| product * product).sum();
    }
    Some(Summit::among(near, &fits)).filter(|fit| fit.height > *least_fit)
}

/// All of a frame's pitch but its turn. `given` is hertz, or 0.
fn find_pitch(tables: &Tables, scratch: &mut Scratch, salience: &Rows, frame: usize, mel: &[f32], given: f32) -> Pitch {
    let found = most_salient(tables, salience, frame);
    let salience = found.score;
    if given > 0.0 {
        return Pitch { hertz: given, salience, voiced: 1.0, turn: 0 };
    }
    let voiced = tables.recipe.voicing.map_or(1.0, |Voicing { middle, slope }| sigmoid((salience - middle) * slope));
    Pitch { hertz: refined(tables, scratch, mel, found).unwrap_or(found).hertz(), salience, voiced, turn: 0 }
}

/// The linear mel, its envelope, and the salience of each pitch.
fn condition(threads: &mut Threads, tables: &Tables, sequences: &mut [Sequence], run: usize) {
    let jobs = sequences.iter_mut().flat_map(|Sequence { log_mel, mel, envelope, salience, .. }| {
        let end = log_mel.end();
        let outputs = mel.runs(end, run).zip(envelope.runs(end, run)).zip(salience.runs(end, run));
        outputs.zip(std::iter::repeat(&*log_mel))
    });
    threads.each(jobs, |scratch, (((mut mel, mut envelope), mut salience), log_mel)| {
        for (((frame, mel), (_, envelope)), (_, salience)) in mel.each().zip(envelope.each()).zip(salience.each()) {
            mel.fill(0.0);
            for (band, (out, &value)) in mel.iter_mut().zip(log_mel.row(frame)).enumerate() {
                *out = tables.recipe.transform.linear(band, value);
            }
            Projection::new(tables, mel, &mut scratch.projection).envelope(envelope);
            sieve(tables, scratch, envelope, salience);
        }
    });
}

/// Takes the frames that have come as far as their pitch, in jobs of so many frames.
pub fn track_pitch(threads: &mut Threads, tables: &Tables, sequences: &mut [Sequence], run: usize) {
    condition(threads, tables, sequences, run);
    let known = Vec::from_iter(sequences.iter().map(Sequence::tracked));
    let jobs = sequences.iter_mut().flat_map(|sequence| {
        let end = sequence.with_next(&sequence.salience);
        let Sequence { given_pitch, mel, salience, pitch, .. } = sequence;
        pitch.runs(end, run).zip(std::iter::repeat((&*given_pitch, &*mel, &*salience)))
    });
    threads.each(jobs, |scratch, (mut pitches, (given, mel, salience))| {
        for (frame, row) in pitches.each() {
            let pitch = find_pitch(tables, scratch, salience, frame, mel.row(frame), given.row(frame)[0]);
            row.copy_from_slice(&pitch.to_row());
        }
    });
    let per_hertz = steps_per_hertz(tables.recipe.transform.hop, tables.recipe.rate);
    for (sequence, known) in sequences.iter_mut().zip(known) {
        for frame in known..sequence.tracked() {
            let own = sequence.pitch(frame);
            let first = Pitch { turn: sequence.first_turn, ..own };
            let before = sequence.pitch.beside(frame, -1).map_or(first, Pitch::from_row);
            let pitch = Pitch { turn: next_turn(before.turn, before.hertz, own.hertz, per_hertz), ..own };
            sequence.pitch.row_mut(frame).copy_from_slice(&pitch.to_row());
        }
    }
}
