use belay_cli::command as command_line;

use crate::APPLICATIONS;

/// The arguments of each `belay …` that starts a line of the help's last part.
fn examples(command: &clap::Command) -> Vec<Vec<String>> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let lines = help.lines().map(str::trim).filter(|line| line.starts_with("belay "));
    let is_belays = |word: &String| !["|", "<", ">", "&&"].contains(&word.as_str());
    lines
        .map(|line| shlex::split(line).expect(line).into_iter().take_while(is_belays).collect())
        .collect()
}

fn check(command: &clap::Command, path: &[&str]) {
    let examples = examples(command);
    assert!(!examples.is_empty(), "`belay {} --help` has no example", path.join(" "));
    for words in examples {
        let parsed = command_line(APPLICATIONS).try_get_matches_from(&words);
        let parsed = parsed.unwrap_or_else(|error| panic!("{words:?}: {error}"));
        let reached = path.iter().try_fold(&parsed, |at, name| at.subcommand_matches(name));
        assert!(reached.is_some(), "{words:?} is no example of {path:?}");
    }
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        check(inner, &[path, &[inner.get_name()]].concat());
    }
}

#[test]
fn every_command_has_an_example_that_parses() {
    check(&command_line(APPLICATIONS), &[]);
}
