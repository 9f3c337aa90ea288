//! The `belay` binary, which joins the command line to the applications.

#[cfg(test)]
mod tests;

use std::process::ExitCode;

use belay_cli::Applications;

const APPLICATIONS: Applications = &[
    #[cfg(feature = "maintenance")]
    &belay_maintenance::Maintenance,
];

/// A transition makes many small, short-lived values, often freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    belay_cli::main(APPLICATIONS)
}
