//! The options of `belay erase`.

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};

use super::control::By;

#[derive(Args)]
#[command(group(ArgGroup::new("mode").required(true).args(["dry_run", "yes", "list"])))]
pub struct Erase {
    /// The value that the workflows' `subject` gave
    #[arg(
        long,
        value_name = "VALUE",
        required_unless_present = "list",
        value_parser = NonEmptyStringValueParser::new()
    )]
    pub subject: Option<String>,
    /// List the runs that would be erased, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Erase them. It cannot be undone
    #[arg(long)]
    pub yes: bool,
    /// Show who has erased and when, for one subject or for all
    #[arg(long)]
    pub list: bool,
    #[command(flatten)]
    pub by: By,
}
