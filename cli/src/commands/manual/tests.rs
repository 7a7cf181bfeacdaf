//! The help and the manual say what the commands are.

use std::{fs, path::Path};

use clap::{CommandFactory, error::ErrorKind};

use super::{all, markdown};
use crate::Cli;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The words of a line that runs saltern, up to where the shell takes over.
fn invocation(line: &str) -> Option<Vec<String>> {
    let line = line.trim().trim_start_matches("$ ").trim_start_matches("sudo ");
    let words = shlex::split(line).filter(|_| line.starts_with("saltern "))?;
    Some(words.into_iter().take_while(|word| !word.starts_with(['|', '>', '<', '&', ';'])).collect())
}

fn assert_parses(words: &[String], place: &str) {
    let Err(error) = Cli::command().try_get_matches_from(words) else { return };
    let is_help = matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion);
    let is_shortened = error.kind() == ErrorKind::ValueValidation && words.concat().contains('…');
    assert!(is_help || is_shortened, "{place}: {words:?}\n{error}");
}

#[test]
fn every_help_describes_every_option_and_has_an_example_that_parses() {
    for command in all() {
        let name = command.get_bin_name().unwrap_or("saltern");
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(examples.contains("Example"), "`{name} --help` has no example");
        examples.lines().filter_map(invocation).for_each(|words| assert_parses(&words, name));
        for option in command.get_arguments().filter(|option| !option.is_hide_set()) {
            assert!(option.get_help().is_some(), "`{name} --help` does not describe {}", option.get_id());
        }
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in pages.chain([root().join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for block in text.split("```").filter(|it| it.starts_with("sh\n") || it.starts_with("console\n")) {
            for words in block.replace("\\\n", "").lines().filter_map(invocation) {
                assert_parses(&words, &page.display().to_string());
                count += 1;
            }
        }
    }
    assert!(count > 30, "only {count} commands were found");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let at_the_root = ["README.md", "CHANGELOG.md"].map(|name| root().join(name));
    for page in pages.filter(|page| page.extension().unwrap() == "md").chain(at_the_root) {
        let text = fs::read_to_string(&page).unwrap();
        let prose: String =
            text.split("```").step_by(2).flat_map(|part| part.split('`').step_by(2)).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            assert!(target.exists(), "{}: {link}", page.display());
            let slug = |line: &str| {
                let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
                line.trim_start_matches('#')
                    .trim()
                    .chars()
                    .filter(kept)
                    .collect::<String>()
                    .to_lowercase()
                    .replace(' ', "-")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{}: {link}", page.display());
        }
    }
}

#[test]
fn the_page_of_commands_is_current() {
    let published = fs::read_to_string(root().join("docs/commands.md")).unwrap();
    // The default architecture is the host's.
    let current = markdown().unwrap().replace("[default: arm64]", "[default: amd64]");
    assert!(published == current, "run: saltern manual >docs/commands.md");
}
