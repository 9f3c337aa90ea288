//! The `belay` binary: the command line and the HTTP API.

mod alerts;
mod api;
mod cli;
mod client;
mod commands;
mod data_folder;
mod graph;
mod node;
mod output;
mod permissions;
mod project;
mod telemetry;
mod trial;

use std::process::ExitCode;

use belay_worker::keeper;
use clap::Parser;

/// A transition makes many small, short-lived values, often freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A wrong call, an invalid project or a refused command.
const REFUSED: u8 = 2;
/// As if by SIGPIPE, which is what a shell expects once `head` has had enough.
const PIPE_CLOSED: u8 = 141;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_ref().and_then(|first| first.to_str()) {
        Some(keeper::ARGUMENT) => return keeper::main(arguments),
        Some(belay_sandbox::ARGUMENT) => return belay_sandbox::main(arguments),
        Some(belay_bridges::ARGUMENT) => return belay_bridges::main(),
        _ => {}
    }
    commands::execute(cli::Cli::parse()).unwrap_or_else(|error| {
        if error.is::<output::PipeClosed>() {
            return PIPE_CLOSED.into();
        }
        output::note(format_args!("error: {error:#}"));
        REFUSED.into()
    })
}
