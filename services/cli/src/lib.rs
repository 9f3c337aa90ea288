//! The command line: its arguments, its commands, what they print, and the client that they share.
//!
//! A binary calls [`main`] with its [`Application`]s. The other public items are for those.

mod application;
mod args;
mod client;
mod commands;
mod global;
mod grammar;
mod logs;
pub mod output;
mod revisions;
pub mod runtime;
pub mod template;

use std::process::ExitCode;

use anyhow::Result;
use belay_node::NodeConfig;
use belay_worker::shim;
use clap::FromArgMatches;

pub use application::{Application, Applications};
pub use args::Input;
pub use client::Client;
pub use commands::inputs::fields;
pub use commands::session::with_client;
pub use global::Global;
pub use grammar::command;
pub use revisions::Reviser;

use args::{Command, GlobalOptions};

/// A shell expects the status of SIGPIPE once `head` has had enough.
const PIPE_CLOSED: u8 = 141;

/// Does what the process's arguments say. Call it before any thread is started.
pub fn main(applications: Applications) -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next().as_ref().and_then(|first| first.to_str()) {
        Some(shim::ARGUMENT) => return shim::main(arguments),
        Some(belay_sandbox::ARGUMENT) => return belay_sandbox::main(arguments),
        Some(belay_bridges::ARGUMENT) => return belay_bridges::main(),
        _ => {}
    }
    execute(applications).unwrap_or_else(|error| {
        if error.is::<output::PipeClosed>() {
            return PIPE_CLOSED.into();
        }
        output::note(format_args!("error: {error:#}"));
        runtime::REFUSED.into()
    })
}

fn execute(applications: Applications) -> Result<ExitCode> {
    let matches = command(applications).get_matches();
    let GlobalOptions { project, data, kafka, namespace, server, json } =
        GlobalOptions::from_arg_matches(&matches)?;
    let configs = applications.iter().map(|application| application.config()).collect();
    let node = NodeConfig { project, data, kafka, namespace, applications: configs };
    let global = &Global { node, server, json };
    let start_telemetry = |is_service| {
        logs::start_logs(is_service, json);
        belay_telemetry::ExportGuard::start()
    };

    for application in applications {
        if let Some(arguments) = matches.subcommand_matches(application.name()) {
            let _export = start_telemetry(application.is_service(arguments));
            return application.execute(global, arguments);
        }
    }
    let command = Command::from_arg_matches(&matches)?;
    let _export = start_telemetry(matches!(command, Command::Serve(_)));
    commands::execute(command, global, applications)
}
