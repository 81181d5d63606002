//! The audio that a run trains on, and the audio that it validates on and never trains on.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::checkpoint::Sources;
use super::command::Command;
use super::{Setup, from_primary};
use crate::config::{Config, MelConfig};
use crate::data::inputs::{Accept, Inputs};
use crate::data::{Corpus, Reading};
use crate::observer::{Observer, Progress, Stopped, Task};
use crate::wording::counted;

pub struct Splits {
    pub training: Corpus,
    pub valid: Option<Corpus>,
    /// With the pitch source, the training audio under each of `train.recipes`.
    mixed: Vec<Arc<Corpus>>,
    /// The fingerprint of the training inputs with the clips of `--valid` still in, as 0.1.0 stored it.
    with_overlap: Option<String>,
}

/// Every rank finds the same faults in the audio, and the primary reports them.
struct Quiet<'a>(&'a dyn Observer);

impl Observer for Quiet<'_> {
    fn begin(&self, task: Task) -> Box<dyn Progress> {
        self.0.begin(task)
    }

    fn go_on(&self) -> Result<(), Stopped> {
        self.0.go_on()
    }
}

impl Splits {
    /// The primary knows what a resumed run `began_with`.
    pub fn read(command: &Command, began_with: Option<&Sources>, setup: &Setup) -> Result<Self> {
        let &Setup { config, group, observer, .. } = setup;
        let &Command { strict, layout, trust_mels, .. } = command;
        let quiet = Quiet(observer);
        let observer = if group.has_primary() { observer } else { &quiet };
        let reading = Reading { strict, mels: command.mels.as_deref(), layout, trust_mels, observer };
        let find = |paths: &[PathBuf]| Inputs::find(paths, Accept::Audio, command.audio_dir.as_deref());
        let inputs = find(&command.inputs)?;
        let mut training = Corpus::read(&inputs, &config.mel, &reading)?;
        training.check_augmentation(&config.train)?;
        let clips = training.clips.len();
        let mut splits = if command.valid.is_empty() {
            let mut first = Self { training: training.clone(), valid: None, mixed: Vec::new(), with_overlap: None };
            first.valid = first.training.first_hold_out();
            let keeps_first =
                || Ok(vec![u8::from(began_with.is_some_and(|old| old.difference(&first.sources()).is_none()))]);
            match from_primary(group, keeps_first)?[..] {
                [1] => first,
                _ => Self { valid: training.hold_out_speech()?, training, mixed: Vec::new(), with_overlap: None },
            }
        } else {
            let valid = Corpus::read(&find(&command.valid)?, &config.mel, &reading)?;
            let with_overlap = Some(training.fingerprint());
            let left_out = training.leave_out(&valid)?;
            if left_out > 0 {
                observer.note(&format!("left out of training: what --valid has of {}", counted(left_out, "clip")));
            }
            Self { training, valid: Some(valid), mixed: Vec::new(), with_overlap }
        };
        let seconds = splits.training.seconds();
        let held_out = splits.valid.as_ref().map_or(0.0, Corpus::seconds);
        let clips = counted(clips, "clip");
        observer.note(&format!("training on {seconds:.1} s of audio from {clips}, validating on {held_out:.1} s"));
        if config.model.is_pitched() {
            for corpus in splits.training.under_recipes(&config.training_recipes()[1..], &inputs, &reading)? {
                // The random ones are many, and have no name that a user knows.
                if config.train.recipes.iter().any(|name| MelConfig::named(name).as_ref() == Some(&corpus.recipe)) {
                    observer.note(&format!("{} draws on {:.1} s of it", corpus.recipe.recipe, corpus.seconds()));
                }
                splits.mixed.push(corpus.into());
            }
        }
        Ok(splits)
    }

    /// What the items are cut from under each of the config's training recipes.
    pub fn by_recipe(&self, config: &Config) -> Vec<Arc<Corpus>> {
        let own = Arc::new(self.training.clone());
        let mut corpora = [std::slice::from_ref(&own), &self.mixed].concat();
        corpora.resize(config.training_recipes().len(), own);
        corpora
    }

    pub fn sources(&self) -> Sources {
        let mixed = self.mixed.iter().map(|corpus| corpus.fingerprint());
        let data = std::iter::once(self.training.fingerprint()).chain(mixed).collect();
        Sources { data, valid: self.valid.as_ref().map(Corpus::fingerprint), init: None }
    }

    pub fn difference_from(&self, saved: &Sources) -> Option<&'static str> {
        let data = self.with_overlap.clone().filter(|data| *data == saved.data);
        let own = self.sources();
        saved.difference(&Sources { data: data.unwrap_or(own.data), ..own })
    }
}
