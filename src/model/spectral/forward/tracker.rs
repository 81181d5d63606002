//! Each frame's pitch, read off its mel.

use std::f32::consts::LN_2;

use melwave_core::spectral::constants::*;
use melwave_core::spectral::pitched::{PitchedTransform, Refinement};

use crate::model::tensor::{Backend, Fill, Tensor};

/// More than any two scores differ by.
const EXCLUDED: f32 = 1e4;

pub struct Tracker<B> {
    /// `[PITCHES, sieved bins]`, and the bins above those.
    sieve: Tensor<B>,
    unsieved: usize,
    /// `[1, bins]`.
    low: Tensor<B>,
    combs: Option<Combs<B>>,
}

impl<B: Backend> Tracker<B> {
    pub fn new(like: &Tensor<B>, tables: &PitchedTransform) -> Self {
        let sieved = tables.sieve.len() / PITCHES;
        let mels = tables.transform.mel_bands.len();
        Self {
            sieve: like.constant(&[PITCHES, sieved], &crate::mel_array::transposed(&tables.sieve, PITCHES)),
            unsieved: tables.low.len() - sieved,
            low: like.constant(&[1, tables.low.len()], &tables.low),
            combs: tables.refinement.as_ref().map(|refinement| Combs::new(like, refinement, mels)),
        }
    }

    /// Each frame's hertz and salience. The frames before it and the one after help to choose among the peaks.
    pub fn pitch(&self, envelope: &Tensor<B>, magnitudes: &Tensor<B>) -> [Tensor<B>; 2] {
        let level = self.low.matmul(envelope).sqrt().clamp(SALIENCE_EPSILON, f32::MAX);
        let salience = self.sieve.matmul(&(envelope.trim(2, [0, self.unsieved]).sqrt() / level));

        let edged = salience.pad_with(2, [PEAK_REACH; 2], Fill::Edge);
        let shifted = (0..=2 * PEAK_REACH).map(|shift| edged.trim(2, [shift, 2 * PEAK_REACH - shift]));
        let mut pooled = shifted.reduce(|most, other| most.maximum(&other)).expect("a shift");
        let next = pooled.next_with(3, Fill::Edge);
        let mut nearby = pooled.clone();
        for _ in 2..NEARBY_FRAMES {
            pooled = pooled.previous_with(3, Fill::Edge);
            nearby = nearby + &pooled;
        }
        let rough = ((nearby + next) / NEARBY_FRAMES as f32 + &salience).arg_max(2);
        let Summit { place, score: peak, .. } = summit(&salience, &rough, &rough.constant(&[1], &[PEAK_REACH as f32]));
        [hertz_at(&self.combs.as_ref().map_or(place.clone(), |combs| combs.refined(&place, magnitudes))), peak]
    }
}

/// A [`Refinement`] as tensors.
struct Combs<B> {
    /// The bands above the low ones.
    unused: usize,
    /// For each octave of candidates, `[candidates × rows, low bands]`, and the most rows that one of them has.
    octaves: Vec<(Tensor<B>, usize)>,
    least_fit: f32,
}

impl<B: Backend> Combs<B> {
    fn new(like: &Tensor<B>, Refinement { combs, least_fit }: &Refinement, mels: usize) -> Self {
        let octave = |candidates: &[usize]| {
            let floats = candidates.iter().map(|&candidate| combs.of(candidate).len()).fold(combs.bands, usize::max);
            let padded =
                |&candidate: &usize| combs.of(candidate).iter().copied().chain(std::iter::repeat(0.0)).take(floats);
            let rows = floats / combs.bands;
            (
                like.constant(
                    &[candidates.len() * rows, combs.bands],
                    &Vec::from_iter(candidates.iter().flat_map(padded)),
                ),
                rows,
            )
        };
        let octaves = Vec::from_iter(0..PITCHES).chunks(PITCHES_PER_OCTAVE).map(octave).collect();
        Self { unused: mels - combs.bands, octaves, least_fit: *least_fit }
    }

    /// The nearby place among the candidates that best explains the low bands, in the frames where it explains enough.
    fn refined(&self, place: &Tensor<B>, magnitudes: &Tensor<B>) -> Tensor<B> {
        let low = magnitudes.trim(2, [0, self.unused]);
        let low = &low / low.max(2).clamp(f32::MIN_POSITIVE, f32::MAX);
        let fits = |(matrix, rows): &(Tensor<B>, usize)| {
            matrix.matmul(&low).reshape(&[0, -1, *rows as i64, 0]).sum_of_squares(2).reshape(&[0, 1, -1, 0])
        };
        let total = low.sum_of_squares(2).clamp(f32::MIN_POSITIVE, f32::MAX);
        let fits = Tensor::concat(&Vec::from_iter(self.octaves.iter().map(fits)), 2) / total;
        let reach = (hertz_at(&(place * -1.0)) * (FIT_REACH / LOWEST_PITCH.powi(2))).clamp(LEAST_FIT_REACH, f32::MAX);
        let Summit { place: better, height: fit, .. } = summit(&fits, &place.round(), &reach);
        let is_better = (fit - self.least_fit).is_positive();
        place - place * &is_better + better * is_better
    }
}

fn hertz_at<B: Backend>(place: &Tensor<B>) -> Tensor<B> {
    (place * (LN_2 / PITCHES_PER_OCTAVE as f32)).exp() * LOWEST_PITCH
}

/// The top of a parabola through the best candidate and its neighbours, and that candidate's score.
struct Summit<B> {
    place: Tensor<B>,
    height: Tensor<B>,
    score: Tensor<B>,
}

/// Among the candidates within `reach` of `around`.
fn summit<B: Backend>(scores: &Tensor<B>, around: &Tensor<B>, reach: &Tensor<B>) -> Summit<B> {
    // The first and the last candidate have no two neighbours to fit a parabola to.
    let candidates = scores.column((1..PITCHES - 1).map(|index| index as f32));
    let [left, own, right] = [0, 1, 2].map(|shift| scores.trim(2, [shift, 2 - shift]));
    let too_far = ((&candidates - around).abs() - reach).is_positive();
    let best = (&own - too_far * EXCLUDED).arg_max(2) + 1.0;
    let others = (candidates - &best).abs().is_positive() * EXCLUDED;
    let [left, peak, right] = [left, own, right].map(|values| (values - &others).max(2));
    let curvature = (&left - &peak * 2.0 + &right).clamp(f32::MIN, -CURVATURE_EPSILON);
    let fall = left - right;
    let offset = (&fall * 0.5 / curvature).clamp(-0.5, 0.5);
    Summit { height: &peak - fall * &offset * 0.25, place: offset + best, score: peak }
}
