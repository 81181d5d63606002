//! The local search for a recipe's frames and bands, whatever its logarithm and levels.

use rayon::prelude::*;

use super::evidence::Evidence;
use super::guess::{Guess, NO_FLOOR, rounded};
use crate::config::{MelNorm, Window};

const RATES: [u32; 9] = [8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000];
const MOST_SWEEPS: usize = 30;
const MOST_BLUR: f64 = 3.0;
/// How many pairs of a rate and an FFT length are followed up.
const FINALISTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Onset,
    Hop,
    /// The FFT grows to hold it.
    FreeWindow,
    /// An FFT that it fills follows it, unless that is a power of two.
    Window,
    Fmin,
    Fmax,
    Power,
    Offset,
    Preemphasis,
    Blur(usize),
}

pub const BLUR: [Axis; 2] = [Axis::Blur(0), Axis::Blur(1)];
/// What is left to find once the rate and the hop are whole numbers.
pub const EXACT_AXES: [Axis; 8] =
    [Axis::Fmax, Axis::Fmin, Axis::Onset, Axis::Window, Axis::Power, Axis::Offset, BLUR[0], BLUR[1]];

impl Axis {
    /// A step of 1 is about as far as a first guess is out.
    fn moved(self, from: &Guess, step: f64, pivot: f64) -> Guess {
        let at_least_one = |samples: f64| samples.abs().max(1.0).round().copysign(step);
        let mel = &from.mel;
        let win = (mel.win as f64 + at_least_one(0.2 * step * mel.win as f64)) as usize;
        from.with(|guess| match self {
            Self::Onset => guess.onset += at_least_one(0.2 * step * from.hop),
            Self::Hop => guess.set_hop(from.hop * (1.0 + 0.2 * step / pivot), pivot),
            Self::FreeWindow => guess.set_window(win, mel.n_fft.max(win.next_power_of_two())),
            Self::Window if mel.win == mel.n_fft && !mel.n_fft.is_power_of_two() => guess.set_window(win, win),
            Self::Window => guess.set_window(win, mel.n_fft),
            Self::Fmin => guess.mel.fmin = (mel.fmin + 12.0 * step).clamp(0.0, mel.fmax / 2.0),
            Self::Fmax => guess.mel.fmax = mel.fmax * (1.0 + 0.012 * step),
            Self::Power => guess.mel.power = 3 - mel.power,
            Self::Offset => guess.mel.offset = mel.offset * step.exp(),
            Self::Preemphasis => {
                guess.mel.preemphasis = (mel.preemphasis + step * (1.02 - mel.preemphasis)).clamp(0.05, 1.0)
            }
            // A narrower Gaussian leaves the neighbours out.
            Self::Blur(axis) if from.blur[axis] == 0.0 => {
                guess.blur[axis] = if step > 0.0 { 0.35 + 0.2 * step } else { 0.0 }
            }
            Self::Blur(axis) => {
                guess.blur[axis] =
                    Some((from.blur[axis] + 0.3 * step).min(MOST_BLUR)).filter(|&blur| blur > 0.25).unwrap_or(0.0)
            }
        })
    }
}

#[derive(Clone)]
pub struct Candidate {
    pub guess: Guess,
    pub misfit: f64,
}

impl Evidence<'_> {
    fn scored(&self, guess: Guess) -> Candidate {
        Candidate { misfit: self.misfit(&guess), guess }
    }

    /// A pattern search: each axis's step doubles after a gain and halves after none, down to `least_step`.
    pub fn descend(&self, from: Guess, axes: &[Axis], first_step: f64, least_step: f64) -> Candidate {
        let mut best = self.scored(from);
        let mut steps = vec![first_step; axes.len()];
        for _ in 0..MOST_SWEEPS {
            let before = best.misfit;
            let were_small = steps.iter().all(|step| step.abs() <= least_step);
            for (axis, step) in axes.iter().zip(&mut steps) {
                let tried = if *axis == Axis::Power { &[*step][..] } else { &[*step, -*step] };
                let moves = tried.iter().map(|&step| (step, axis.moved(&best.guess, step, self.pivot())));
                let mut moves =
                    moves.filter(|(_, guess)| *guess != best.guess).map(|(step, guess)| (step, self.scored(guess)));
                match moves.find(|(_, moved)| moved.misfit < best.misfit * 0.9997) {
                    Some((taken, moved)) => (*step, best) = ((1.5 * taken).clamp(-2.0, 2.0), moved),
                    None => *step = (step.abs() / 3.0).max(least_step).copysign(*step),
                }
            }
            if were_small && best.misfit > 0.995 * before {
                break;
            }
        }
        best
    }

    /// The best of the first guesses, in seconds and hertz, with finer bins than any recipe has.
    pub fn roughly(&self, firsts: [Guess; 2]) -> Candidate {
        let axes = [Axis::Onset, Axis::Hop, Axis::Fmax, Axis::Fmin, Axis::FreeWindow, Axis::Power, BLUR[0], BLUR[1]];
        let ends = firsts.into_par_iter().map(|first| self.descend(first, &axes, 1.0, 0.3));
        let best = least(ends.collect::<Vec<_>>());
        self.descend(self.with_knee(best.guess), &[&axes[..], &[Axis::Offset]].concat(), 0.3, 0.02)
    }

    /// Tries what bends the logarithm of quiet bands: an epsilon, an offset or a floor.
    fn with_knee(&self, guess: Guess) -> Guess {
        let plain = guess.with(|guess| (guess.mel.epsilon, guess.mel.offset, guess.mel.floor) = (0.0, 0.0, NO_FLOOR));
        let best_of = |powers: std::ops::Range<i32>, norms: &[MelNorm], set: fn(&mut Guess, f64)| {
            let knees = powers.flat_map(|power| norms.iter().map(move |&norm| (rounded(10f64.powi(power), 1), norm)));
            let bent = |(knee, norm)| plain.with(|guess| (guess.mel.norm, ()) = (norm, set(guess, knee)));
            least(knees.map(bent).collect::<Vec<_>>().into_par_iter().map(|guess| self.scored(guess)).collect())
        };
        let norms = [MelNorm::Area, MelNorm::None];
        let offset = best_of(-10..1, &norms, |guess, knee| guess.mel.offset = knee);
        let mut bent = vec![self.descend(offset.guess, &[Axis::Offset], 0.8, 0.01)];
        if guess.mel.power == 1 {
            bent.push(best_of(-9..-4, &norms[..1], |guess, knee| guess.mel.epsilon = knee));
        }
        // In a sharp mel, values at the floor are left out of the misfit.
        if guess.is_blurred() {
            bent.push(best_of(-8..-1, &norms, |guess, knee| guess.mel.floor = knee));
        }
        Some(least(bent)).filter(|bent| bent.misfit < 0.97 * self.misfit(&plain)).map_or(plain, |bent| bent.guess)
    }

    /// Whole numbers of samples at the rates and FFT lengths that fit `rough` best.
    pub fn exactly(&self, rough: &Guess, expected_rate: u32) -> Vec<Guess> {
        let rates = self.rates_for(rough, expected_rate);
        let starts: Vec<Guess> = rates.iter().flat_map(|&rate| self.at_rate(rough, rate)).collect();
        let mut scored: Vec<Candidate> = starts.into_par_iter().map(|guess| self.scored(guess)).collect();
        scored.sort_by(|a, b| a.misfit.total_cmp(&b.misfit));
        let own_rate = scored.iter().position(|start| start.guess.mel.rate == self.audio.rate);
        let mut starts: Vec<Candidate> = Vec::new();
        for (index, start) in scored.into_iter().enumerate() {
            if (starts.len() < FINALISTS || Some(index) == own_rate)
                && !starts.iter().any(|other| are_twins(&other.guess, &start.guess))
            {
                starts.push(start);
            }
        }

        let mut ends: Vec<_> =
            starts.into_par_iter().map(|start| self.descend(start.guess, &EXACT_AXES, 0.2, 0.04)).collect();
        let best = ends.iter().map(|end| end.misfit).fold(1.0, f64::min);
        ends.retain(|end| end.misfit < 1.2 * best + 0.005);
        // Wide bands show the FFT's length only once all else is right.
        let with_best_fft = |guess: Guess| {
            let others = self.at_rate(&guess, guess.mel.rate).into_iter();
            let others = others.filter(|other| other.mel.n_fft != guess.mel.n_fft).map(|other| self.scored(other));
            let best = least([self.scored(guess.clone())].into_iter().chain(others).collect()).guess;
            if best == guess { guess } else { self.finished(best) }
        };
        let with_twins = |guess: Guess| {
            let others =
                rates.iter().filter(|&&rate| rate != guess.mel.rate).flat_map(|&rate| self.at_rate(&guess, rate));
            let mut twins: Vec<Guess> = others.filter(|other| are_twins(other, &guess)).collect();
            twins.dedup_by_key(|twin| twin.mel.rate);
            let is_bent = guess.mel.epsilon + guess.mel.offset + guess.mel.floor > NO_FLOOR;
            let twins = twins
                .into_par_iter()
                .map(move |twin| if is_bent { self.finished(twin) } else { self.with_round_numbers(twin) });
            rayon::iter::once(guess).chain(twins)
        };
        ends.into_par_iter().map(|end| with_best_fft(self.finished(end.guess))).flat_map(with_twins).collect()
    }

    /// The last steps, from a `guess` that is nearly right.
    pub fn finished(&self, guess: Guess) -> Guess {
        let guess = self.with_knee(self.with_round_numbers(guess));
        self.with_round_numbers(self.descend(guess, &EXACT_AXES, 0.03, 0.002).guess)
    }

    /// The usual rates, the clip's and the expected one, as far as they have room for the bands.
    pub fn rates_for(&self, rough: &Guess, expected_rate: u32) -> Vec<u32> {
        let mut rates = [&RATES[..], &[self.audio.rate, expected_rate]].concat();
        rates.retain(|&rate| f64::from(rate) / 2.0 > 0.95 * rough.mel.fmax);
        rates.sort();
        rates.dedup();
        rates
    }

    /// `rough` with each FFT length that is in use for such a window.
    pub fn at_rate(&self, rough: &Guess, rate: u32) -> Vec<Guess> {
        let ratio = f64::from(rate) / f64::from(rough.mel.rate);
        let hop = rough.hop * ratio;
        let win = rough.mel.win as f64 * ratio;
        if hop < 1.0 || (hop.round() / hop - 1.0).abs() * self.pivot() > 0.4 {
            return Vec::new();
        }
        let powers =
            (5..=13).map(|power| 1 << power).filter(|&n_fft| (0.85 * win..4.3 * win).contains(&(n_fft as f64)));
        let others = [400, 600, 768, 800, 1200, 1280, 1536, 1600, 1920, 2400, 3072];
        let others = others.into_iter().filter(|&n_fft| (0.95 * win..2.1 * win).contains(&(n_fft as f64)));
        let with_fft = |n_fft: usize| {
            rough.with(|guess| {
                let centre = (guess.onset + guess.mel.win as f64 / 2.0) * ratio;
                guess.set_window(win.round() as usize, n_fft);
                (guess.mel.rate, guess.hop, guess.onset) = (rate, hop, centre - guess.mel.win as f64 / 2.0);
                guess.set_hop(hop.round(), self.pivot());
                // A band's energy grows with the window, and with the count of its bins.
                guess.mel.offset *= ratio.powi(guess.mel.power as i32 - 1) * n_fft as f64 / rough.mel.n_fft as f64;
            })
        };
        powers.chain(others).chain([(win as usize).next_multiple_of(2)]).map(with_fft).collect()
    }

    /// Each setting becomes the most usual or the roundest value that fits about as well.
    fn with_round_numbers(&self, mut guess: Guess) -> Guess {
        let nyquist = f64::from(guess.mel.rate) / 2.0;
        guess.mel.fmax = guess.mel.fmax.min(nyquist);
        let near =
            |value: f64, units: &[f64]| units.iter().map(|unit| (value / unit).round() * unit).collect::<Vec<_>>();
        let mut choose = |options: &dyn Fn(&Guess) -> Vec<Guess>| {
            let options = [options(&guess), vec![guess.clone()]].concat();
            guess = first_near_best(options, |guess| self.misfit(guess), 1.02, 1e-5);
        };
        choose(&|guess| vec![Guess { blur: [0.0; 2], ..guess.clone() }]);
        choose(&|guess| {
            let tops = [vec![nyquist], near(guess.mel.fmax, &[1000.0, 100.0, 25.0, 10.0, 1.0])].concat();
            let tops = tops.into_iter().filter(|&fmax| fmax <= nyquist && fmax > guess.mel.fmin);
            tops.map(|fmax| guess.with(|guess| guess.mel.fmax = fmax)).collect()
        });
        choose(&|guess| {
            let bottoms = near(guess.mel.fmin, &[1e6, 50.0, 10.0, 5.0, 1.0, 0.5]);
            bottoms.into_iter().map(|fmin| guess.with(|guess| guess.mel.fmin = fmin)).collect()
        });
        choose(&|guess| {
            let n_fft = guess.mel.n_fft;
            let hop = guess.hop as usize;
            let is_full = guess.mel.win == guess.mel.n_fft;
            let wins = near(guess.mel.win as f64, &[n_fft as f64, guess.hop, 100.0, 64.0, 10.0, 2.0, 1.0]);
            let mut options = Vec::new();
            for win in wins.into_iter().map(|win| win as usize).filter(|win| win.abs_diff(guess.mel.win) < win / 4) {
                let n_fft = if is_full && !n_fft.is_power_of_two() { win } else { n_fft };
                for window in [Window::Periodic, Window::Symmetric] {
                    let own = guess.with(|guess| (guess.mel.window, ()) = (window, guess.set_window(win, n_fft)));
                    let pads = [n_fft / 2, n_fft.saturating_sub(hop) / 2, 0, n_fft.saturating_sub(hop)];
                    let padded = pads.map(|pad| own.with(|guess| guess.set_pad(pad)));
                    options
                        .extend(padded.into_iter().filter(|padded| (padded.onset - own.onset).abs() < guess.hop / 4.0));
                    options.push(own);
                }
            }
            options
        });
        choose(&|guess| {
            (1..4).map(|digits| guess.with(|guess| guess.mel.offset = rounded(guess.mel.offset, digits))).collect()
        });
        guess
    }
}

/// Whether both have the same bins in hertz and the same hop in seconds, and so the same mel but for a gain.
fn are_twins(a: &Guess, b: &Guess) -> bool {
    let at = |guess: &Guess, other: &Guess| {
        [guess.mel.n_fft, guess.hop as usize].map(|length| length * other.mel.rate as usize)
    };
    at(a, b) == at(b, a)
}

fn least(options: Vec<Candidate>) -> Candidate {
    options.into_iter().min_by(|a, b| a.misfit.total_cmp(&b.misfit)).expect("there are options")
}

/// The first option whose cost is at most the least one times `ratio`, plus `slack`.
pub fn first_near_best(
    mut options: Vec<Guess>,
    cost: impl Fn(&Guess) -> f64 + Send + Sync,
    ratio: f64,
    slack: f64,
) -> Guess {
    options.dedup();
    let costs: Vec<f64> = options.par_iter().map(cost).collect();
    let limit = costs.iter().copied().fold(f64::MAX, f64::min) * ratio + slack;
    options.swap_remove(costs.iter().position(|&cost| cost <= limit).unwrap_or(0))
}
