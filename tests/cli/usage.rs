//! Help, built-in configs, and the first mistakes that people make.

use std::fs;
use std::process::Command;

use crate::support::{Melwave, in_checkout, melwave, path_with_melwave, read_wav, write_tone};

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
    let commands = commands("");
    let script = stdout("completions bash");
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

#[test]
fn a_doubtful_recipe_is_warned_of_once_before_any_work() {
    let folder = tempfile::tempdir().unwrap();
    for command in ["train", "preprocess", "synth griffin-lim"] {
        let line = format!("{command} missing --out out --set mel.n_fft=256 --set mel.mels=200");
        let stderr = melwave(&folder).line(&line).fails(2);
        assert_eq!(stderr.matches("of 200 mel bands are empty").count(), 1, "{line}: {stderr}");
    }
}

/// Blocks marked `sh` run as they stand, in a scratch copy. `cargo run` stands for the binary under test.
#[test]
#[ignore = "trains for a minute"]
fn the_commands_of_the_readme_work() {
    let folder = tempfile::tempdir().unwrap();
    let readme = fs::read_to_string("README.md").unwrap();
    let shell = |line: &str| {
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", line]).current_dir(&folder).env("PATH", path_with_melwave());
        command.env("CHECKOUT", in_checkout("."));
        Melwave(command).ok().stdout
    };
    shell(r#"(cd "$CHECKOUT" && git ls-files -z data configs models | tar -c --null -T -) | tar -x"#);
    let blocks = readme.split("```").filter_map(|block| Some(block.strip_prefix("sh\n")?.replace("\\\n", "")));
    let script = blocks.collect::<String>().replace("cargo run --release --", "melwave");
    let mut heard = 0;
    for line in script.lines().filter(|line| !line.starts_with("cargo ")) {
        let stdout = shell(line);
        if let Some(wav) = stdout.split_whitespace().last().filter(|word| word.ends_with(".wav")) {
            assert!(read_wav(folder.path().join(wav)).0.iter().any(|sample| sample.unsigned_abs() > 300), "{line}");
            heard += 1;
        }
    }
    assert!(heard > 0, "no command ended by naming a WAV file");
}
