//! The project that `belay init` writes. The repository's own root is that project.

use belay_cli::template::{Files, Template, files_of};
use include_dir::{Dir, include_dir};

static CONTRACTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../contracts");
static WORKFLOWS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../workflows");
static SAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../samples");
const SETTINGS: &str = include_str!("../../../maintenance.toml");

/// The template that shows the application on a small synthetic plant.
pub const TEMPLATE: Template = Template {
    name: "maintenance",
    about: "Ticket triage, with a small synthetic plant",
    files,
    first_commands: "belay maintenance import-history samples/history.csv
  belay maintenance import-sensors samples/sensors/B0117E40.csv --device B0117E40
  belay run maintenance samples/tickets.csv --print report",
};

fn files() -> Files {
    let folders = [(&CONTRACTS, "contracts"), (&WORKFLOWS, "workflows"), (&SAMPLES, "samples")];
    let files = folders.into_iter().flat_map(|(folder, name)| files_of(folder, name));
    files.chain([("maintenance.toml".into(), SETTINGS.into())]).collect()
}
