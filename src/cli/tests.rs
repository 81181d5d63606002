//! The manual against the code.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::Cli;
use crate::config::{Config, Overlay};

fn page_paths() -> impl Iterator<Item = PathBuf> {
    let docs = Path::new("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.chain([PathBuf::from("README.md")]).filter(|path| path.extension().is_some_and(|end| end == "md"))
}

fn pages() -> Vec<String> {
    page_paths().map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn examples_in_help(command: &clap::Command) -> String {
    let own = command.get_after_help().map(|text| format!("{text}\n")).unwrap_or_default();
    own + &command.get_subcommands().map(examples_in_help).collect::<String>()
}

fn code_blocks(page: &str, language: &str) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.replace("\\\n", ""))).collect()
}

/// The words from `melwave` to the end of its command, whatever launches it.
fn melwave_command(line: &str) -> Option<Vec<&str>> {
    let words = line.split_whitespace().take_while(|word| !["#", ">", "|", "&", "&&", "2>"].contains(word));
    let words: Vec<&str> = words.map(|word| word.trim_matches(['\'', '"'])).collect();
    let is_start = |pair: &[&str]| ["melwave", "--"].contains(&pair[0]) && !pair[1].starts_with('-');
    let is_other_cargo = words.first() == Some(&"cargo") && words.get(1) != Some(&"run");
    words.windows(2).position(is_start).filter(|_| !is_other_cargo).map(|start| words[start..].to_vec())
}

#[test]
fn every_command_in_the_manual_and_the_help_is_understood() {
    let blocks = pages().into_iter().flat_map(|page| ["sh", "bash", ""].map(|language| code_blocks(&page, language)));
    let text = examples_in_help(&Cli::command()) + &blocks.flatten().collect::<String>();
    let commands: Vec<Vec<&str>> = text.lines().filter_map(melwave_command).collect();
    assert!(commands.len() > 20);
    let keys = [keys_of("wavenet-base"), keys_of("lstm-small")].concat();
    for words in commands {
        if let Err(error) = Cli::try_parse_from(&words) {
            assert!(!error.use_stderr(), "{}\n{error}", words.join(" "));
        }
        for set in words.windows(2).filter(|pair| pair[0] == "--set") {
            assert!(keys.iter().any(|key| set[1].starts_with(&format!("{key}="))), "{}", words.join(" "));
        }
    }
}

fn keys_of(config: &str) -> Vec<String> {
    Config::resolve(&[Overlay::open(Path::new(config)).unwrap()]).unwrap().keys()
}

#[test]
fn every_link_in_the_manual_leads_to_a_file() {
    for path in page_paths() {
        let page = fs::read_to_string(&path).unwrap();
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(path.with_file_name(target).exists(), "{} links to {target}", path.display());
        }
    }
}

#[test]
fn every_config_in_the_manual_is_accepted() {
    let blocks: Vec<String> = pages().iter().flat_map(|page| code_blocks(page, "toml")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        Config::from_toml(&block).unwrap_or_else(|error| panic!("{block}\n{error}"));
    }
}

#[test]
fn the_config_reference_has_every_key_with_its_default() {
    let page = fs::read_to_string("docs/config.md").unwrap();
    let cells = page.lines().map(|line| line.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>());
    let rows: Vec<Vec<&str>> = cells.filter(|cells| cells.len() > 4 && cells[1].contains('.')).collect();
    let mut undocumented = Vec::new();
    for (index, kind) in ["wavenet", "lstm", "spectral"].into_iter().enumerate() {
        let resolve = |sets: &[String]| {
            let sets = [&[format!("model.kind={kind}")], sets].concat();
            Config::resolve(&[Overlay::from_assignments(&sets).unwrap()]).unwrap()
        };
        let keys = resolve(&[]).keys();
        for key in keys.iter().filter(|key| *key != "model.kind") {
            let Some(row) = rows.iter().find(|row| row[1] == key) else {
                undocumented.push(key.clone());
                continue;
            };
            let default = row[2].split(" / ").nth(index).unwrap_or(row[2]);
            assert_eq!(resolve(&[format!("{key}={default}")]), resolve(&[]), "the default of {key} is not {default}");
        }
    }
    assert!(undocumented.is_empty(), "docs/config.md lacks {undocumented:?}");
    let known = [keys_of("wavenet-base"), keys_of("lstm-small"), keys_of("spectral-base")].concat();
    for row in rows {
        assert!(known.iter().any(|key| key == row[1]), "docs/config.md has the unknown key {}", row[1]);
    }
}
