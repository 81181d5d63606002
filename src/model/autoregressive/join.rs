//! Joining pieces that were generated apart.
//!
//! Two streams agree on the spectrum but not on the phase of the voice, and a plain cross-fade between opposite
//! phases cancels. So each piece is slid by up to half a pitch period until it matches the one before, and the fade
//! makes up for whatever power the two still do not share.

use std::f32::consts::PI;

const FADE_SECONDS: f64 = 0.010;
const SLIDE_SECONDS: f64 = 0.005;
/// The correlation that the longest slide must gain, since it also moves the piece away from its mel.
const SLIDE_COST: f32 = 0.3;
/// What a piece needs beyond its own samples, at each end.
pub const MARGIN_SECONDS: f64 = FADE_SECONDS + SLIDE_SECONDS;

pub struct Joiner {
    fade: usize,
    slide: usize,
    /// How the last piece would have gone on.
    ending: Vec<f32>,
}

impl Joiner {
    pub fn new(rate: u32) -> Self {
        let samples = |seconds: f64| (seconds * f64::from(rate)) as usize;
        Self { fade: samples(FADE_SECONDS), slide: samples(SLIDE_SECONDS), ending: Vec::new() }
    }

    /// The finished `length` samples of a piece whose own begin at `lead`, which is 0 at the start of a clip.
    pub fn join<'a>(&mut self, piece: &'a mut [f32], lead: usize, length: usize) -> &'a mut [f32] {
        let mut start = lead;
        if lead > 0 {
            let similarity = |start: usize| correlation(&self.ending, &piece[start..][..self.fade]);
            let merit = |start: usize| similarity(start) - SLIDE_COST * start.abs_diff(lead) as f32 / self.slide as f32;
            let merits = (lead - self.slide..=lead + self.slide).map(|start| (merit(start), start));
            start = merits.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(lead, |(_, start)| start);
            let shared = similarity(start).max(0.0);
            for (index, (new, old)) in piece[start..].iter_mut().zip(&self.ending).enumerate() {
                let rise = 0.5 - 0.5 * (PI * (index as f32 + 0.5) / self.fade as f32).cos();
                let power = 1.0 - 2.0 * (1.0 - shared) * rise * (1.0 - rise);
                *new = (rise * *new + (1.0 - rise) * old) / power.sqrt();
            }
        }
        self.ending = piece[start + length..][..self.fade].to_vec();
        &mut piece[start..][..length]
    }
}

fn correlation(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;
    use melwave_kernels::random::Random;

    const LENGTH: usize = 1000;

    /// Two pieces joined at sample [`LENGTH`].
    fn joined(mut sample: impl FnMut(usize, usize) -> f32) -> Vec<f32> {
        let mut joiner = Joiner::new(22050);
        let mut piece = |number, lead| {
            let mut samples: Vec<f32> = (0..2 * LENGTH).map(|index| sample(number, index)).collect();
            joiner.join(&mut samples, lead, LENGTH).to_vec()
        };
        [piece(0, 0), piece(1, 400)].concat()
    }

    fn power(samples: &[f32]) -> f32 {
        samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32
    }

    #[test]
    fn a_tone_has_no_click_or_dip_whatever_the_phases() {
        for period in [50, 110, 220] {
            for phase in 0..16 {
                let turns = |piece, index| index as f32 / period as f32 + (piece * phase) as f32 / 16.0;
                let tone = joined(|piece, index| (TAU * turns(piece, index)).sin());
                let steepest = tone.windows(2).map(|pair| (pair[1] - pair[0]).abs()).fold(0.0, f32::max);
                assert!(steepest < 1.15 * TAU / period as f32, "period {period}, phase {phase}: a step of {steepest}");
                let mut powers = tone[LENGTH - period..LENGTH + 300].windows(period).map(power);
                assert!(powers.all(|power| (0.42..0.58).contains(&power)), "period {period}, phase {phase}");
            }
        }
    }

    #[test]
    fn noise_keeps_its_power_through_the_fade() {
        let mut random = Random::new("noise", &[]);
        let middle = (0..100).map(|_| power(&joined(|_, _| random.normal())[LENGTH + 80..LENGTH + 140]));
        let mean = middle.sum::<f32>() / 100.0;
        assert!((mean - 1.0).abs() < 0.06, "{mean}");
    }
}
