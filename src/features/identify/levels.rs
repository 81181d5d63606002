//! Once the frames and bands are known: the logarithm, norm, gain, standardisation and limits.

use super::evidence::{Evidence, Line, median};
use super::guess::{Guess, NO_FLOOR, rounded};
use super::search::{Axis, EXACT_AXES, first_near_best};
use crate::config::{LogBase, MelNorm, PadMode};

/// The usual coefficients, the most usual first.
const PREEMPHASES: [f64; 8] = [0.97, 0.95, 0.98, 0.99, 0.9, 0.85, 0.8, 0.7];
/// Pre-emphasis has shown in the bands' own lines if it leaves at most this share of the misfit.
const CLEARLY_BETTER: f64 = 0.7;

/// One line for all bands. Medians keep a few bands from bending it, such as those that a resampler cut.
pub struct SharedLine {
    /// How much the given bands move for each unit that the guess predicts.
    pub slope: f64,
    /// What is left about the bands' own lines, as a share of their deviation.
    pub residual: f64,
    lines: Vec<Line>,
}

impl SharedLine {
    pub fn new(evidence: &Evidence, guess: &Guess) -> Self {
        let lines: Vec<Line> = evidence.lines(guess).into_iter().flatten().collect();
        let slope = median(lines.iter().map(|line| line.slope));
        let residual = median(lines.iter().map(|line| line.residual));
        Self { slope, residual, lines }
    }

    fn intercepts(&self, slope: f64) -> impl Iterator<Item = f64> {
        self.lines.iter().map(move |line| line.given_mean - slope * line.predicted_mean)
    }

    /// How far the bands' own lines are from it, in the same terms as `residual`.
    fn scatter(&self, spread: f64) -> f64 {
        let intercept = median(self.intercepts(self.slope));
        let slopes = median(self.lines.iter().map(|line| (line.slope / self.slope - 1.0).abs()));
        slopes + median(self.intercepts(self.slope).map(|own| (own - intercept).abs())) / spread
    }
}

impl Evidence<'_> {
    /// `plain` is in natural logarithms.
    pub fn with_levels(&self, plain: &Guess) -> Guess {
        // An offset or a floor is an energy, so finding one has settled the norm.
        let is_settled = plain.mel.offset > 0.0 || plain.mel.floor > NO_FLOOR;
        let norms = if is_settled { vec![plain.mel.norm] } else { vec![MelNorm::Area, MelNorm::None] };
        let guesses: Vec<Guess> = norms.into_iter().map(|norm| plain.with(|guess| guess.mel.norm = norm)).collect();
        let fits = guesses.iter().map(|guess| (guess, SharedLine::new(self, guess)));
        let best = fits.min_by(|a, b| a.1.scatter(self.spread).total_cmp(&b.1.scatter(self.spread)));
        let (guess, shared) = best.expect("there is a norm");
        if shared.scatter(self.spread) > 0.5 * shared.residual + 0.002 {
            let options = guesses.iter().map(|guess| self.with_limits(&self.standardised(guess))).collect();
            return first_near_best(options, |guess| self.error(guess), 1.02, 1e-5);
        }

        // Rounding may add half as much as is unexplained anyway.
        let tolerance = (0.5 * shared.residual).clamp(1e-4, 0.15);
        let slope = shared.slope;
        let per_nat = |log: LogBase| f64::from(log.per_nat());
        let round = (1..=5)
            .flat_map(|digits| [LogBase::Log10, LogBase::Ln].map(|log| (log, rounded(slope / per_nat(log), digits))));
        let mut factors = [(LogBase::Ln, 1.0), (LogBase::Log10, 1.0)].into_iter().chain(round);
        let (log, factor) = factors
            .find(|&(log, factor)| (factor * per_nat(log) / slope - 1.0).abs() < tolerance)
            .unwrap_or((LogBase::Ln, slope));
        let shift = median(shared.intercepts(factor * per_nat(log))) / factor;
        let mut shifts = [0.0].into_iter().chain((1..=6).map(|digits| rounded(shift, digits)));
        let shift = shifts.find(|round| (round - shift).abs() * factor < tolerance * self.spread).unwrap_or(shift);
        self.with_limits(&guess.with(|guess| (guess.mel.log, guess.mel.factor, guess.mel.shift) = (log, factor, shift)))
    }

    /// For a `plain` guess whose levels are not plain. Pre-emphasis looks much like statistics: it moves each band by its
    /// own gain. Only a sharp mel also shows the slope within a band, so any other must need no statistics beside it.
    pub fn with_preemphasis(&self, sampled: &Evidence, plain: &Guess) -> Option<Guess> {
        let at = |guess: &Guess, preemphasis| guess.with(|guess| guess.mel.preemphasis = preemphasis);
        let starts = PREEMPHASES.map(|preemphasis| at(plain, preemphasis));
        let start = first_near_best(starts.into(), |guess| sampled.misfit(guess), 1.0, 0.0);
        let axes = [&[Axis::Preemphasis], &EXACT_AXES[..]].concat();
        let rough = sampled.finished(sampled.descend(start, &axes, 0.3, 0.04).guess);
        let near = sampled.descend(rough, &axes, 0.05, 0.005).guess;
        // The bands' edges can make up for a slightly wrong coefficient, so they settle only once that is round. Unless
        // there are statistics, the levels show it far more sharply than the lines do.
        let by_lines = rounded(near.mel.preemphasis, 2);
        let around = (-3..=3).map(|hundredths| rounded(by_lines + 0.01 * f64::from(hundredths), 2).min(1.0));
        let scatter = |guess: &Guess| {
            let with_norm = |norm| SharedLine::new(sampled, &guess.with(|guess| guess.mel.norm = norm));
            [MelNorm::Area, MelNorm::None]
                .map(|norm| with_norm(norm).scatter(self.spread))
                .into_iter()
                .fold(f64::MAX, f64::min)
        };
        let by_levels = first_near_best(around.map(|preemphasis| at(&near, preemphasis)).collect(), scatter, 1.0, 0.0);
        // With statistics the search may stall on its way, so the most usual coefficient gets a try of its own.
        let most_usual = sampled.descend(at(plain, PREEMPHASES[0]), &EXACT_AXES, 0.3, 0.04).guess;
        let mut round = vec![by_levels, at(&near, by_lines), most_usual];
        round.dedup();
        let round = round.into_iter().map(|guess| sampled.finished(guess)).collect();
        let fitted = first_near_best(round, |guess| sampled.misfit(guess), 1.02, 1e-5);
        if sampled.misfit(&fitted) < CLEARLY_BETTER * sampled.misfit(plain) {
            return Some(self.with_levels(&fitted));
        }
        let mut usual = Vec::from(PREEMPHASES.map(|preemphasis| self.with_levels(&at(&fitted, preemphasis))));
        usual.retain(|guess| guess.mel.stats.is_empty());
        (!usual.is_empty()).then(|| first_near_best(usual, |guess| self.error(guess), 1.01, 0.0))
    }

    /// With the statistics that take each band of `guess`, which has none, to the given one.
    pub fn standardised(&self, guess: &Guess) -> Guess {
        let lines = self.lines(guess);
        let predicted = self.predict(guess);
        let usual = median(lines.iter().flatten().map(|line| line.slope));
        let band = |(band, line): (usize, &Option<Line>)| {
            let (slope, x, y) = match line {
                Some(line) => {
                    (if line.residual < 0.9 { line.slope } else { usual }, line.predicted_mean, line.given_mean)
                }
                None => (usual, f64::from(predicted[band]), f64::from(self.given[band])),
            };
            (rounded(x - y / slope, 6), rounded(slope.recip(), 6))
        };
        let (means, scales) = lines.iter().enumerate().map(band).unzip();
        guess.with(|guess| guess.mel.stats = vec![means, scales])
    }

    /// Settles what only the extreme values and the ends of the clip show.
    fn with_limits(&self, guess: &Guess) -> Guess {
        let mel = &guess.mel;
        let nats = self.given.iter().enumerate().map(|(at, &value)| f64::from(mel.nats(at % self.mels, value)));
        let (low, high) = nats.fold((f64::MAX, f64::MIN), |(low, high), nats| (low.min(nats), high.max(nats)));
        let energy = |nats: f64, digits| rounded((nats.exp() - mel.offset).max(NO_FLOOR), digits);
        let choose = |options: Vec<Guess>| first_near_best(options, |guess| self.error(guess), 1.002, 2e-6);

        let floored = |floor: f64| guess.with(|guess| guess.mel.floor = floor);
        let usual = [0.0, 1e-5, 1e-10, 1e-7, 1e-8, 1e-6, 1e-4, 1e-9, 1e-12, 1e-3, 1e-2, energy(low, 1)];
        let mut options: Vec<Guess> = usual.into_iter().filter(|floor| floor + mel.offset > 0.0).map(floored).collect();
        let range = rounded((high - low) * f64::from(mel.log.per_nat()), 2);
        if mel.stats.is_empty() {
            options.push(floored(energy(low, 1).min(1e-10)).with(|guess| guess.mel.dynamic_range = range));
        }
        options.extend([energy(low, 2), energy(low, 3), energy(low, 5), mel.floor].map(floored));
        let guess = choose(options);
        let ceilings = [0.0, energy(high, 1), energy(high, 3), energy(high, 5)];
        let guess = choose(ceilings.map(|ceiling| guess.with(|guess| guess.mel.ceiling = ceiling)).into());
        choose([PadMode::Reflect, PadMode::Zeros].map(|mode| guess.with(|guess| guess.mel.pad_mode = mode)).into())
    }
}
