//! The whole command line: Belay's own commands, and those of the applications.

use clap::CommandFactory;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::application::Applications;
use crate::args::Cli;
use crate::template::{BUILT_IN, Template};

/// Lists the templates of `belay init`, with the default first.
pub(crate) fn templates(applications: Applications) -> Vec<Template> {
    applications.iter().filter_map(|it| it.template()).chain(BUILT_IN).collect()
}

/// Builds the `belay` command for a binary with these applications.
pub fn command(applications: Applications) -> clap::Command {
    let templates = templates(applications);
    let default = &templates[0];
    let choices = templates.iter().map(|it| PossibleValue::new(it.name).help(it.about));
    let choices = PossibleValuesParser::new(choices);
    let start = format!("Start with:\n  belay init demo && cd demo\n  {}", default.first_commands);
    let added = applications.iter().map(|it| it.define_command(clap::Command::new(it.name())));
    Cli::command().after_help(start).subcommands(added).mut_subcommand("init", |init| {
        init.mut_arg("template", |option| option.value_parser(choices).default_value(default.name))
    })
}
