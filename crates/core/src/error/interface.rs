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
    /// The fields of `melwave_options`.
    C,
    /// The options of `Vocoder.open`.
    JavaScript,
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
                "--trust-mels" => match self {
                    Self::Python => "trust_mels=True".into(),
                    Self::Rust | Self::C => "options.trust_mels = true".into(),
                    Self::JavaScript => "trustMels: true".into(),
                },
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
        // These read no TOML, and run on a CPU alone.
        let is_on_core = matches!(self, Self::C | Self::JavaScript);
        let name = match flag {
            "--recipe" if is_on_core && value.ends_with(".toml") => return Some("those keys as the recipe".into()),
            "--recipe" => "recipe",
            "--device-ids" if !is_on_core => "device",
            "--layout" if self == Self::JavaScript => "layout",
            "--set" => {
                let (key, value) = value.strip_prefix("mel.")?.split_once('=')?;
                return Some(match self {
                    Self::Python => format!("recipe={{{key:?}: {value}}}"),
                    Self::Rust => format!("options.mel.push(\"{key}={value}\".into())"),
                    Self::C => format!("{{{key:?}: {value}}} as options.recipe"),
                    Self::JavaScript => format!("recipe: {{ {key}: {value} }}"),
                });
            }
            _ => return None,
        };
        Some(match self {
            Self::Python => format!("{name}={value:?}"),
            Self::Rust => format!("options.{name} = Some({value:?}.into())"),
            Self::C => format!("options.{name} = {value:?}"),
            Self::JavaScript => format!("{name}: {value:?}"),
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

    #[test]
    fn c_and_javascript_are_offered_no_device_and_no_toml_file() {
        let remedy = "use --device-ids cpu; try --set mel.fmax=7600; read it with --recipe mel.toml; try --recipe f5";
        let c =
            r#"try {"fmax": 7600} as options.recipe; read it with those keys as the recipe; try options.recipe = "f5""#;
        let javascript = r#"try recipe: { fmax: 7600 }; read it with those keys as the recipe; try recipe: "f5""#;
        assert_eq!(Interface::C.reword(remedy).unwrap(), c);
        assert_eq!(Interface::JavaScript.reword(remedy).unwrap(), javascript);
    }
}
