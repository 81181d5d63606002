//! Help, built-in configs, and the first mistakes that people make.

use std::fs;

use crate::support::{melwave, write_tone};

fn stdout(line: &str) -> String {
    melwave(".").line(line).ok().stdout
}

/// Such as `train` and `bench train`.
fn commands(parent: &str) -> Vec<String> {
    let help = stdout(&format!("{parent} --help"));
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let own = names.filter(|name| *name != "help").map(|name| format!("{parent} {name}").trim().to_string());
    own.flat_map(|command| [vec![command.clone()], commands(&command)].concat()).collect()
}

#[test]
fn every_command_has_examples_and_is_completed_by_the_shell() {
    let (commands, script) = (commands(""), stdout("completions bash"));
    assert!(commands.contains(&"bench synth".to_string()), "{commands:?}");
    for command in commands {
        let help = stdout(&format!("{command} --help"));
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert!(examples.contains(&format!("melwave {command}")), "{help}");
        assert!(script.contains(command.rsplit(' ').next().unwrap()), "{command}");
    }
}

#[test]
fn the_version_says_whether_cuda_is_built_in() {
    assert!(stdout("--version").contains(if cfg!(feature = "cuda") { "CUDA built in" } else { "no CUDA" }));
}

#[test]
fn each_listed_config_is_printed_with_its_comments() {
    let list = stdout("config");
    assert_eq!(list.lines().count(), fs::read_dir("configs").unwrap().count());
    for name in list.lines().filter_map(|line| line.split_whitespace().next()) {
        assert_eq!(stdout(&format!("config {name}")), fs::read_to_string(format!("configs/{name}.toml")).unwrap());
    }
}

#[test]
fn a_mistake_gets_one_line_of_cause_and_a_remedy_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    write_tone(folder.path().join("wavs/a.wav"), 0.1);
    fs::create_dir(folder.path().join("empty")).unwrap();
    for (line, cause, remedy) in [
        ("train missing", "missing does not exist", "check the path"),
        ("train empty", "no audio files in empty", "name a folder with WAV"),
        ("train wavs --set train.setps=1", "unknown config key train.setps", "did you mean train.steps?"),
        ("train wavs --config wavenet-smal", "cannot read the config wavenet-smal", "did you mean wavenet-small?"),
        ("train wavs --set mel.fmax=12000", "mel.fmax is 12000", "--set mel.fmax="),
        ("train wavs --device-ids 99", "99", "cpu"),
        ("eval missing wavs", "the model missing does not exist", "model.safetensors"),
    ] {
        let stderr = melwave(&folder).line(line).fails(2);
        let (first, rest) = stderr.split_once("\nhelp: ").unwrap();
        assert!(first.lines().count() == 1 && first.contains(cause) && rest.contains(remedy), "{line}: {stderr}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}
