//! A remedy in the words of the interface that was used.
//!
//! Every remedy is written once, for the command line, as ways out with `; ` between them. For a library each flag
//! becomes its counterpart, and a way that needs a flag without one is left out. A command in backquotes stays whole.

/// What a program speaks through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// The keyword arguments of `melwave.Vocoder`.
    Python,
    /// The fields of `Options`.
    Rust,
}

impl Interface {
    pub(crate) fn reword(self, remedy: &str) -> Option<String> {
        let ways: Vec<String> = remedy.split("; ").filter_map(|way| self.way(way)).collect();
        (!ways.is_empty()).then(|| ways.join("; "))
    }

    fn way(self, way: &str) -> Option<String> {
        let mut words = way.split(' ');
        let mut reworded = Vec::new();
        let mut is_command = false;
        while let Some(word) = words.next() {
            is_command ^= word.matches('`').count() % 2 == 1;
            reworded.push(match word {
                _ if is_command || !word.starts_with("--") => word.to_string(),
                "--trust-mels" if self == Self::Python => "trust_mels=True".into(),
                "--trust-mels" => "options.trust_mels = true".into(),
                flag => {
                    let next = words.next()?;
                    let value = next.trim_end_matches(',');
                    self.setting(flag, value)? + &next[value.len()..]
                }
            });
        }
        Some(reworded.join(" "))
    }

    fn setting(self, flag: &str, value: &str) -> Option<String> {
        let name = match flag {
            "--recipe" => "recipe",
            "--device-ids" => "device",
            "--set" => {
                let (key, value) = value.strip_prefix("mel.")?.split_once('=')?;
                return Some(match self {
                    Self::Python => format!("recipe={{{key:?}: {value}}}"),
                    Self::Rust => format!("options.mel.push(\"{key}={value}\".into())"),
                });
            }
            _ => return None,
        };
        Some(match self {
            Self::Python => format!("{name}={value:?}"),
            Self::Rust => format!("options.{name} = Some({value:?}.into())"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_become_arguments_or_fields_and_commands_stay() {
        for (remedy, python, rust) in [
            (
                "use --device-ids cpu, or run `cargo install --path . --features cuda` there",
                r#"use device="cpu", or run `cargo install --path . --features cuda` there"#,
                r#"use options.device = Some("cpu".into()), or run `cargo install --path . --features cuda` there"#,
            ),
            (
                "try --set mel.fmax=7600; lower --batch-size; --trust-mels speaks it",
                r#"try recipe={"fmax": 7600}; trust_mels=True speaks it"#,
                r#"try options.mel.push("fmax=7600".into()); options.trust_mels = true speaks it"#,
            ),
        ] {
            assert_eq!(Interface::Python.reword(remedy).unwrap(), python);
            assert_eq!(Interface::Rust.reword(remedy).unwrap(), rust);
        }
        assert_eq!(Interface::Rust.reword("lower --streams or --set train.steps=1"), None);
    }
}
