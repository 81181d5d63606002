//! Telling a run that has diverged, with finite numbers or not, from one that is having a bad step.

use super::outcome::Outcome;

/// A loss above this multiple of the baseline is far worse than guessing, and one below the second has learned.
const FAR_WORSE: f64 = 1.4;
const LEARNED: f64 = 0.9;
/// This many bad steps in a row end a run. A spike of the loss may heal, whereas skipped steps change nothing.
const MOST_SKIPPED: u64 = 10;
const MOST_BAD: u64 = 100;

/// Its verdicts are clauses that say what is wrong.
pub struct Divergence {
    /// The loss of a model that guesses, where the architecture has one.
    baseline: Option<f64>,
    /// A run that begins worse than guessing, from a model that does not suit its data, is judged against that.
    first_loss: f64,
    skipped_in_a_row: u64,
    /// Skipped, or far worse than guessing.
    bad_in_a_row: u64,
    last_loss: f64,
}

impl Divergence {
    pub fn new(baseline: Option<f64>) -> Self {
        Self { baseline, first_loss: 0.0, skipped_in_a_row: 0, bad_in_a_row: 0, last_loss: 0.0 }
    }

    pub fn observe(&mut self, outcome: &Outcome) -> Option<String> {
        self.last_loss = if outcome.is_finite() { outcome.loss.into() } else { f64::NAN };
        if outcome.step == 1 {
            self.first_loss = self.last_loss;
        }
        self.skipped_in_a_row = if outcome.is_finite() { 0 } else { self.skipped_in_a_row + 1 };
        let fault = self.fault("loss", self.last_loss);
        self.bad_in_a_row = if fault.is_some() { self.bad_in_a_row + 1 } else { 0 };
        fault.filter(|_| self.skipped_in_a_row >= MOST_SKIPPED || self.bad_in_a_row >= MOST_BAD)
    }

    pub fn has_begun_to_skip(&self) -> bool {
        self.skipped_in_a_row == 1
    }

    pub fn last_step_was_bad(&self) -> bool {
        self.bad_in_a_row > 0
    }

    /// A run that ends has no time left to heal.
    pub fn at_end(&self) -> Option<String> {
        self.fault("loss", self.last_loss).filter(|_| self.bad_in_a_row > 1)
    }

    /// `training_loss` is that of weights which this run has updated. If it is good, the model merely overfits.
    pub fn of_validation(&self, loss: f64, training_loss: Option<f32>) -> Option<String> {
        let has_learned = training_loss.zip(self.baseline).is_some_and(|(own, guess)| f64::from(own) < LEARNED * guess);
        self.fault("validation loss", loss).filter(|_| !(has_learned && loss.is_finite()))
    }

    fn fault(&self, what: &str, loss: f64) -> Option<String> {
        if !loss.is_finite() {
            return Some(format!("its {what} or gradient is not finite"));
        }
        let baseline = self.baseline.filter(|baseline| loss > FAR_WORSE * baseline.max(self.first_loss))?;
        Some(format!("its {what} is {loss:.1}, far worse than the {baseline:.1} of guessing"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The step at which the losses end a run.
    fn ends_at(baseline: Option<f64>, losses: &[&[f32]]) -> Option<usize> {
        let mut divergence = Divergence::new(baseline);
        let outcome = |(loss, step)| Outcome { step, samples: 1, loss, grad_norm: 1.0, requests: Default::default() };
        let mut outcomes = losses.concat().into_iter().zip(1..).map(outcome);
        outcomes.position(|outcome| divergence.observe(&outcome).is_some()).map(|index| index + 1)
    }

    #[test]
    fn a_spike_may_heal_and_a_lasting_fault_ends_the_run() {
        assert_eq!(ends_at(Some(5.5), &[&[5.5], &[50.0; 99], &[3.0], &[f32::NAN; 9], &[3.0]]), None);
        assert_eq!(ends_at(Some(5.5), &[&[12.0; 200], &[20.0; 200]]), Some(300));
        assert_eq!(ends_at(Some(5.5), &[&[3.0], &[50.0; 200]]), Some(101));
        assert_eq!(ends_at(None, &[&[50.0; 200], &[f32::INFINITY; 20]]), Some(210));
    }

    #[test]
    fn overfitting_is_not_divergence() {
        let diverged = |loss, training| Divergence::new(Some(5.5)).of_validation(loss, training).is_some();
        assert!(!diverged(12.0, Some(1.0)) && !diverged(6.0, Some(5.5)));
        assert!(diverged(12.0, Some(5.5)) && diverged(12.0, None) && diverged(f64::NAN, Some(1.0)));
    }
}
