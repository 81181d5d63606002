//! What a run owes to `--init`: it goes on from that model and no other, and does not end worse than it.

use std::path::{Component, Path, PathBuf, absolute};

use anyhow::Result;

use super::checkpoint::History;
use super::folder::BEST_MODEL_FILE;
use crate::error::{failure, usage};
use crate::model::Model;
use crate::output::file_id;
use crate::wording::shown;

/// The multiple of its first validation loss that a fine-tune may end with.
const TOLERATED: f64 = 1.05;

pub fn fingerprint(model: &Model) -> String {
    format!("{:08x}", crc32c::crc32c(bytemuck::cast_slice(&model.weights)))
}

/// What a run with a checkpoint knows of its `--init`.
pub struct Origin<'a> {
    /// An absolute path or a built-in name.
    pub path: Option<PathBuf>,
    pub fingerprint: Option<&'a str>,
}

impl Origin<'_> {
    /// A resume takes no weights from `--init`, so any other than the first would be dropped.
    pub fn refuse_other(&self, given: &Path, run: &Path) -> Result<()> {
        if self.is_named_by(given) {
            return Ok(());
        }
        let began = match (&self.path, self.fingerprint) {
            (Some(path), _) => format!("began with --init {}", shown(path)),
            (None, Some(_)) => "began with another model".into(),
            (None, None) => "has no --init on record".into(),
        };
        Err(usage(
            format!("cannot resume {} with --init {}: the run {began}", shown(run), shown(given)),
            "give a new --out to start from that model, or leave out --init to resume",
        ))
    }

    /// The model may have changed or gone since, so its name decides wherever that is on record.
    fn is_named_by(&self, given: &Path) -> bool {
        let has_same_weights = || Model::load(given).is_ok_and(|model| self.fingerprint == Some(&fingerprint(&model)));
        let Some(first) = &self.path else {
            let is_gone = !given.exists() && !Model::is_built_in(given);
            return self.fingerprint.is_some() && (is_gone || has_same_weights());
        };
        if first.is_relative() || Model::is_built_in(given) {
            return first == given;
        }
        let file = |path: &Path| file_id(&Model::file_of(path));
        let is_same_file = file(first).is_some() && file(first) == file(given);
        // The same words, in a project that was moved or copied.
        let words: PathBuf = given.components().filter(|part| *part != Component::CurDir).collect();
        absolute(given).is_ok_and(|given| given == *first)
            || is_same_file
            || first.ends_with(words) && (!first.exists() || has_same_weights())
    }
}

/// Judges a run that has validated the last of its `steps`.
pub fn refuse_harm(history: &History, steps: u64, run: &Path) -> Result<()> {
    let History { initial: Some(initial), latest: Some(last), best: Some(best), .. } = history else { return Ok(()) };
    if last.step < steps || last.loss <= TOLERATED * initial.loss {
        return Ok(());
    }
    let percent = 100.0 * (last.loss / initial.loss - 1.0);
    let losses = format!("its validation loss went from {:.3} to {:.3}", initial.loss, last.loss);
    let kept = match best.step {
        0 => "the --init model".into(),
        step => format!("step {step}, at {:.3}", best.loss),
    };
    Err(failure(
        format!("the fine-tune ended {percent:.1}% worse than its --init model: {losses}; all is saved"),
        format!(
            "use {}, which is {kept}; or start a new --out with a lower train.learning_rate, fewer --steps or more audio",
            shown(&run.join(BEST_MODEL_FILE))
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::metrics::Validation;

    #[test]
    fn only_a_finished_run_over_five_percent_worse_fails() {
        let fails = |step, loss| {
            let initial = Some(Validation::new(0, "loss", 2.0));
            let latest = Some(Validation::new(step, "loss", loss));
            refuse_harm(&History { best: initial.clone(), initial, latest, ..History::default() }, 9, "run".as_ref())
                .is_err()
        };
        assert_eq!([fails(9, 2.09), fails(9, 2.11), fails(8, 5.0)], [false, true, false]);
    }

    #[test]
    fn without_a_name_on_record_the_weights_decide() -> Result<()> {
        let [own, other] = ["lstm", "wavenet"].map(|kind| format!("tests/fixtures/models/{kind}.safetensors"));
        let weights = fingerprint(&Model::load(own.as_ref())?);
        let origin = Origin { path: None, fingerprint: Some(&weights) };
        let accepted = [&own, "gone", &other, "universal"].map(|given| origin.is_named_by(given.as_ref()));
        assert_eq!(accepted, [true, true, false, false]);
        Ok(())
    }
}
