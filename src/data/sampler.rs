//! Which items a step trains on, and which device gets each.

use std::cmp::Reverse;
use std::ops::Range;

use super::speed::Speed;
use super::{Corpus, Span};
use crate::architecture::Geometry;
use crate::config::TrainConfig;
use melwave_kernels::random::Random;

/// The items of a step depend on the seed, the step and their slot alone, so a resumed run needs no state from here.
pub struct Sampler {
    config: TrainConfig,
    /// Whether a short clip gives an item of full length, which runs past its end.
    is_padded: bool,
    clips: Vec<Range<usize>>,
    /// For each clip, the frames in it and in all before it.
    ends: Vec<usize>,
    /// With `carry_state`, where each slot was when last asked; this saves retracing its way from step 1.
    walks: Vec<Walk>,
}

/// One slot's pass through one clip.
#[derive(Clone, Copy)]
struct Walk {
    number: u64,
    first_step: u64,
    /// It has one gain and one speed, since the state runs on from piece to piece.
    whole: Span,
}

impl Sampler {
    pub fn new(corpus: &Corpus, config: &TrainConfig) -> Self {
        Self::over(corpus.clips.iter().map(|clip| clip.frames.clone()).collect(), config)
    }

    pub fn cut_to(self, geometry: Geometry) -> Self {
        Self { is_padded: geometry.is_padded, ..self }
    }

    fn over(clips: Vec<Range<usize>>, config: &TrainConfig) -> Self {
        let running_total = |total: &mut usize, frames: &Range<usize>| {
            *total += frames.len();
            Some(*total)
        };
        let ends = clips.iter().scan(0, running_total).collect();
        Self { config: config.clone(), is_padded: false, ends, clips, walks: Vec::new() }
    }

    /// The whole batch of `step`, counted from 1, in slot order.
    pub fn draw(&mut self, step: u64) -> Vec<Span> {
        let slots = 0..self.config.batch_size;
        let draw = |slot: usize| {
            let span = if self.config.carry_state { self.walk(step, slot) } else { self.segment(step, slot) };
            Span { key: Random::new("input noise", &[self.config.seed, step, slot as u64]).bits() as u32, ..span }
        };
        slots.map(draw).collect()
    }

    /// The whole of a clip, altered as the config asks.
    fn altered(&self, step: u64, slot: usize, clip: usize) -> Span {
        let config = &self.config;
        let frames = &self.clips[clip];
        let mut random = Random::new("gain", &[config.seed, step, slot as u64]);
        let gain = 10_f32.powf((config.gain_offset_db as f32 + random.within(config.gain_db as f32)) / 20.0);
        let flips = random.below(2) == 1 && config.flip_polarity;
        let speed = Speed::nearest(1.0 + random.within(config.speed_percent as f32 / 100.0));
        let speed = if speed.apply_to(frames).is_empty() { Speed::NORMAL } else { speed };
        Span { gain: if flips { -gain } else { gain }, speed, ..Span::plain(slot, clip, speed.apply_to(frames)) }
    }

    fn clip_by_length(&self, random: &mut Random) -> usize {
        let frame = random.below(self.ends[self.ends.len() - 1]);
        self.ends.partition_point(|&end| end <= frame)
    }

    fn segment(&self, step: u64, slot: usize) -> Span {
        let mut random = Random::new("item", &[self.config.seed, step, slot as u64]);
        let whole = self.altered(step, slot, self.clip_by_length(&mut random));
        let spare = whole.frames.saturating_sub(self.config.segment_frames);
        let frames = if self.is_padded { self.config.segment_frames } else { whole.frames - spare };
        Span { first: whole.first + random.below(spare + 1), frames, ..whole }
    }

    fn walk(&mut self, step: u64, slot: usize) -> Span {
        let segment = self.config.segment_frames;
        let remembered = self.walks.get(slot).filter(|walk| walk.first_step <= step).copied();
        let mut walk = remembered.unwrap_or_else(|| self.start_walk(slot, 0, 1));
        let next_step = |walk: &Walk| walk.first_step + walk.whole.frames.div_ceil(segment) as u64;
        while next_step(&walk) <= step {
            walk = self.start_walk(slot, walk.number + 1, next_step(&walk));
        }
        match self.walks.get_mut(slot) {
            Some(remembered) => *remembered = walk,
            None => self.walks.push(walk),
        }
        let whole = walk.whole;
        let done = (step - walk.first_step) as usize * segment;
        Span { first: whole.first + done, frames: segment.min(whole.frames - done), starts_walk: done == 0, ..whole }
    }

    /// A walk lasts as long as its clip, so picking clips evenly gives each a share in proportion to its length.
    /// A slot's first walk begins at any segment, or all slots would go through a single recording side by side.
    fn start_walk(&self, slot: usize, number: u64, first_step: u64) -> Walk {
        let mut random = Random::new("walk", &[self.config.seed, slot as u64, number]);
        let clip = if number == 0 { self.clip_by_length(&mut random) } else { random.below(self.clips.len()) };
        let whole = self.altered(first_step, slot, clip);
        let segment = self.config.segment_frames;
        let skipped = if number == 0 { random.below(whole.frames) / segment * segment } else { 0 };
        let whole = Span { first: whole.first + skipped, frames: whole.frames - skipped, ..whole };
        Walk { number, first_step, whole }
    }
}

/// A sublist for each device, in slot order. Their counts differ by at most one and their frames by little.
pub fn scatter(spans: &[Span], devices: usize) -> Vec<Vec<Span>> {
    let mut longest_first = spans.to_vec();
    longest_first.sort_by_key(|span| Reverse(span.frames));
    let mut lists = vec![Vec::new(); devices];
    let mut loads = vec![0; devices];
    for round in longest_first.chunks(devices) {
        let mut idlest_first: Vec<usize> = (0..devices).collect();
        idlest_first.sort_by_key(|&device| loads[device]);
        for (&span, device) in round.iter().zip(idlest_first) {
            lists[device].push(span);
            loads[device] += span.frames;
        }
    }
    lists.iter_mut().for_each(|list| list.sort_by_key(|span| span.slot));
    lists
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIPS: [Range<usize>; 3] = [0..3, 10..37, 0..70];

    fn sampler(config: TrainConfig) -> Sampler {
        Sampler::over(CLIPS.to_vec(), &TrainConfig { segment_frames: 8, ..config })
    }

    fn augmented() -> TrainConfig {
        TrainConfig { gain_db: 3.0, flip_polarity: true, speed_percent: 25.0, ..Default::default() }
    }

    #[test]
    fn altered_items_stay_within_the_frames_in_use() {
        for carry_state in [false, true] {
            let config = TrainConfig { carry_state, segment_frames: 8, ..augmented() };
            let clips = [4..5, 10..37, 0..2];
            let mut sampler = Sampler::over(clips.to_vec(), &config);
            let spans: Vec<Span> = (1..=500).flat_map(|step| sampler.draw(step)).collect();
            for span in &spans {
                let allowed = span.speed.apply_to(&clips[span.clip]);
                assert!(span.frames > 0 && span.first >= allowed.start && span.first + span.frames <= allowed.end);
            }
            let lengths = || spans.iter().map(|span| span.speed.apply_to(&(0..300)).len());
            assert!((240..244).contains(&lengths().min().unwrap()) && (396..=400).contains(&lengths().max().unwrap()));
            assert!(spans.iter().filter(|span| span.gain < 0.0).count().abs_diff(2000) < 200);
            assert_ne!(spans[0].key, spans[8].key);
        }
    }

    #[test]
    fn clips_are_drawn_in_proportion_and_short_ones_are_short_items() {
        let mut sampler = sampler(TrainConfig { gain_db: 6.0, ..TrainConfig::default() });
        let spans: Vec<Span> = (1..=1250).flat_map(|step| sampler.draw(step)).collect();
        for (clip, frames) in CLIPS.iter().enumerate() {
            let own = || spans.iter().filter(|span| span.clip == clip);
            assert!(own().count().abs_diff(100 * frames.len()) < 150);
            assert!(own().all(|span| span.frames == frames.len().min(8)));
            assert_eq!(own().map(|span| span.first).min(), Some(frames.start));
            assert_eq!(own().map(|span| span.first + span.frames).max(), Some(frames.end));
        }
        let (low, high) =
            spans.iter().fold((1_f32, 1_f32), |(low, high), span| (low.min(span.gain), high.max(span.gain)));
        assert!((low - 0.501).abs() < 0.01 && (high - 1.995).abs() < 0.01);
    }

    #[test]
    fn items_depend_on_seed_step_and_slot_alone() {
        for carry_state in [false, true] {
            let config = TrainConfig { carry_state, ..augmented() };
            let mut unbroken = sampler(config.clone());
            let steps: Vec<_> = (1..=60).map(|step| unbroken.draw(step)).collect();
            assert_eq!(sampler(config.clone()).draw(60), steps[59]);
            assert_eq!(unbroken.draw(7), steps[6]);
            assert_eq!(sampler(TrainConfig { batch_size: 3, ..config.clone() }).draw(9), steps[8][..3]);
            assert_ne!(sampler(TrainConfig { seed: 1, ..config }).draw(9), steps[8]);
        }
    }

    #[test]
    fn a_walk_goes_through_its_clip_and_then_starts_afresh() {
        let mut sampler = sampler(TrainConfig { carry_state: true, gain_db: 6.0, ..TrainConfig::default() });
        let mut before = sampler.draw(1);
        assert!(before.iter().all(|span| span.starts_walk));
        for step in 2..200 {
            let spans = sampler.draw(step);
            for (before, span) in before.iter().zip(&spans) {
                let end = before.first + before.frames;
                assert_eq!(span.starts_walk, end == CLIPS[before.clip].end);
                if span.starts_walk {
                    assert_eq!(span.first, CLIPS[span.clip].start);
                } else {
                    assert_eq!((span.clip, span.first, span.gain), (before.clip, end, before.gain));
                }
            }
            before = spans;
        }
    }

    #[test]
    fn sublists_are_even_in_count_and_close_in_length() {
        let mut random = Random::new("scatter", &[]);
        for _ in 0..300 {
            let items = 1 + random.below(20);
            let devices = 1 + random.below(6);
            let spans: Vec<Span> = (0..items).map(|slot| Span::plain(slot, 0, 0..1 + random.below(64))).collect();
            let lists = scatter(&spans, devices);
            let spread = |measure: fn(&Vec<Span>) -> usize| {
                lists.iter().map(measure).max().unwrap() - lists.iter().map(measure).min().unwrap()
            };
            assert!(spread(Vec::len) <= 1 && spread(|list| list.iter().map(|span| span.frames).sum()) <= 64);
            assert!(lists.iter().all(|list| list.is_sorted_by_key(|span| span.slot)));
            let mut all = lists.concat();
            all.sort_by_key(|span| span.slot);
            assert_eq!(all, spans);
        }
    }
}
