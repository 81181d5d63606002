//! Cutting clips into pieces that streams generate side by side.

use std::cmp::Reverse;
use std::ops::Range;

use crate::config::MelConfig;

/// Clips are not cut finer than this just to keep more streams busy: every joint costs a little quality.
const FINEST_SECONDS: f64 = 0.5;
/// The pieces in the making hold at most this many samples together, unless that would make them too short.
const HELD_SAMPLES: usize = 1 << 24;
/// Longer pieces sound no better, and would only be written later.
const LONGEST_SECONDS: f64 = 10.0;
/// A cut may move by this part of a piece's length to find a quiet frame.
const SLACK: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub clip: usize,
    pub frames: Range<usize>,
}

/// Rounds of at most `streams` pieces. A clip's pieces follow each other, in order. Each mel is `[frames, mels]`.
pub fn fold(mels: &[&[f32]], config: &MelConfig, streams: usize) -> Vec<Vec<Piece>> {
    let frames = |clip: usize| mels[clip].len() / config.mels;
    let count = |length: usize| (0..mels.len()).map(|clip| frames(clip).div_ceil(length)).sum::<usize>();
    let shortest = config.frames_in(FINEST_SECONDS);
    let longest = (HELD_SAMPLES / config.hop / streams).min(config.frames_in(LONGEST_SECONDS)).max(2 * shortest);
    let seats = count(longest).next_multiple_of(streams);
    let lengths: Vec<usize> = (shortest..longest).collect();
    let length = shortest + lengths.partition_point(|&length| count(length) > seats);

    // A round lasts as long as its longest piece, so pieces of like length go together.
    let mut order: Vec<usize> = (0..mels.len()).filter(|&clip| frames(clip) > 0).collect();
    order.sort_by_key(|&clip| Reverse(frames(clip) / frames(clip).div_ceil(length)));
    let mut pieces = Vec::new();
    for clip in order {
        let cuts = cuts(mels[clip], config.mels, frames(clip).div_ceil(length));
        pieces.extend(cuts.windows(2).map(|ends| Piece { clip, frames: ends[0]..ends[1] }));
    }
    pieces.chunks(pieces.len().div_ceil(seats / streams).max(1)).map(<[Piece]>::to_vec).collect()
}

/// The ends of `parts` nearly equal pieces. A joint is least audible where the speech is quietest.
fn cuts(mel: &[f32], mels: usize, parts: usize) -> Vec<usize> {
    let frames = mel.len() / mels;
    let slack = frames / parts / SLACK;
    let loudness =
        |frame: usize| mel[frame * mels..(frame + 2).min(frames) * mels].iter().copied().fold(f32::MIN, f32::max);
    let quietest = |even: usize| {
        let nearer = |a: &usize, b: &usize| a.abs_diff(even).cmp(&b.abs_diff(even));
        let choices = even - slack..=even + slack;
        choices.min_by(|a, b| loudness(*a).total_cmp(&loudness(*b)).then(nearer(a, b))).unwrap_or(even)
    };
    [0].into_iter().chain((1..parts).map(|part| quietest(part * frames / parts))).chain([frames]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use melwave_kernels::random::Random;

    fn one_band() -> MelConfig {
        MelConfig { mels: 1, ..MelConfig::default() }
    }

    #[test]
    fn pieces_cover_each_clip_in_order_and_rounds_stay_small() {
        let mut random = Random::new("fold", &[]);
        let noise: Vec<f32> = (0..300_000).map(|_| random.unit()).collect();
        for _ in 0..200 {
            let longest = [3, 500, noise.len()][random.below(3)];
            let mels: Vec<&[f32]> = (0..=random.below(6)).map(|_| &noise[..=random.below(longest)]).collect();
            let streams = 2 + random.below(100);
            let rounds = fold(&mels, &one_band(), streams);
            let mut done = vec![0; mels.len()];
            let mut open = None;
            for Piece { clip, frames } in rounds.concat() {
                assert!(frames.start == done[clip] && !frames.is_empty() && open.is_none_or(|open| open == clip));
                (done[clip], open) = (frames.end, (frames.end < mels[clip].len()).then_some(clip));
            }
            assert!(done.iter().zip(&mels).all(|(done, mel)| *done == mel.len()));
            for round in rounds {
                assert!(round.len() <= streams);
                assert!(round.iter().all(|piece| piece.frames.len() * 256 * streams < 2 * HELD_SAMPLES));
            }
        }
    }

    #[test]
    fn a_clip_fills_the_streams_but_is_not_cut_too_fine() {
        let sizes = |frames, streams| {
            fold(&[&vec![0.0; frames]], &one_band(), streams).iter().map(Vec::len).collect::<Vec<_>>()
        };
        assert_eq!([sizes(800, 4), sizes(800, 16), sizes(440, 512), sizes(40, 8)], [[4], [16], [10], [1]]);
    }

    #[test]
    fn a_cut_moves_to_a_pause() {
        let mut mel = [0.0; 200];
        mel[108..111].fill(-9.0);
        assert_eq!(cuts(&mel, 1, 2), [0, 108, 200]);
    }
}
