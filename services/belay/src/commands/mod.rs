//! One module for each command, or family of commands.

mod archive;
mod backup;
mod batch;
mod bench;
mod call;
mod check;
mod completions;
mod doctor;
mod eval;
mod graph;
mod history;
mod init;
mod inputs;
mod inspect;
mod maintenance;
mod mcp;
mod new;
mod printer;
mod sensors;
mod serve;
mod steer;
mod test;
mod verify;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use belay_core::Command as Steering;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{Cli, Command, Global, Maintenance, Mcp, New};
use crate::client::Client;
use crate::node::Purpose;
use crate::{output, telemetry};
use steer::steer;

const INTERRUPTED: u8 = 130;

pub fn execute(Cli { command, global }: Cli) -> Result<ExitCode> {
    telemetry::start_logs(
        matches!(command, Command::Serve(_) | Command::Maintenance(Maintenance::Ingest)),
        global.json,
    );
    let _export = belay_telemetry::Export::start();
    let global = &global;
    if global.server.is_some()
        && matches!(command, Command::Check | Command::Test { .. } | Command::Graph { .. })
    {
        output::note("warning: this reads the files here, and not those of --server");
    }
    match command {
        Command::Init { dir, template } => {
            init::init(dir.as_ref().unwrap_or(&global.project), template, global.json)
        }
        Command::New(New::Agent { name, language }) => new::agent(global, &name, language),
        Command::Call(options) => block_on(call::call(global, &options)),
        Command::Doctor => block_on(doctor::doctor(global)),
        Command::Completions { shell } => completions::print(shell),
        Command::Check => check::check(global),
        Command::Test { workflow, cover_all } => test::test(global, workflow.as_deref(), cover_all),
        Command::Graph { workflow, format } => graph::graph(global, &workflow, format),
        Command::Maintenance(command) => maintenance::execute(global, command),
        Command::Verify { salvage } => block_on(verify::verify(global, salvage)),
        Command::Archive => with_client(global, Some(Purpose::Steer), async |client| {
            archive::archive(client, global.json).await
        }),
        Command::Backup { to } => block_on(backup::backup(global, &to)),
        Command::Restore { from, replace } => backup::restore(global, &from, replace),
        Command::Bench(bench) => block_on(bench::bench(global, &bench)),
        Command::Agent { name } if name == bench::chain::AGENT => {
            bench::chain::serve().map(|()| ExitCode::SUCCESS)
        }
        Command::Agent { name } if belay_sensors::AGENTS.contains(&name.as_str()) => {
            sensors::serve_agent(global, &name)
        }
        Command::Agent { name } => maintenance::serve_agent(global, &name),
        Command::Serve(serve) => block_on(serve::serve(global, &serve)),
        Command::Run { batch, results } => {
            with_client(global, Some(Purpose::Run), async |client| {
                batch::run(client, &batch, global.json, results).await
            })
        }
        Command::Eval(options) => with_client(global, Some(Purpose::Run), async |client| {
            eval::eval(client, &options, global.json).await
        }),
        Command::Mcp { import: Some(Mcp::Import(options)), .. } => {
            block_on(mcp::import::import(global, &options))
        }
        Command::Mcp { import: None, workflows } => {
            with_client(global, Some(Purpose::Run), async |client| {
                mcp::server::serve(client, &workflows).await
            })
        }
        Command::Submit(batch) => with_client(global, Some(Purpose::Submit), async |client| {
            batch::submit(client, &batch, global.json).await
        }),
        Command::Runs(options) => with_client(global, None, async |client| {
            inspect::runs(client, &options, global.json).await
        }),
        Command::Show(options) => with_client(global, None, async |client| {
            inspect::show(client, &options, global.json).await
        }),
        Command::Events { run } => with_client(global, None, async |client| {
            inspect::events(client, &run, global.json).await
        }),
        Command::Replay(options) => history::replay(global, &options),
        Command::Fork(options) => history::fork(global, options),
        Command::Diff { a, b } => with_client(global, None, async |client| {
            history::diff(client, &a, &b, global.json).await
        }),
        Command::Export(options) => {
            with_client(global, None, async |client| history::export(client, &options).await)
        }
        Command::Resolve { run, request, answer, by, key, reason } => steer(
            global,
            &run,
            Steering::Resolve { request, answer: answer.into(), by: by.name, reason }
                .with_key(key.text),
        ),
        Command::Signal { run, name, value, by, key } => {
            steer(global, &run, Steering::Signal { name, value, by: by.name }.with_key(key.text))
        }
        Command::Cancel { run, by, key, reason } => {
            steer(global, &run, Steering::Cancel { by: by.name, reason }.with_key(key.text))
        }
        Command::Amend { run, patch, by, key } => {
            steer(global, &run, Steering::Amend { patch, by: by.name }.with_key(key.text))
        }
    }
}

fn with_client(
    global: &Global,
    purpose: Option<Purpose>,
    work: impl AsyncFnOnce(&Client) -> Result<ExitCode>,
) -> Result<ExitCode> {
    block_on(async {
        let client = Client::connect(global, purpose).await?;
        let asked_to_stop = stop_signal()?;
        let work = async {
            let outcome = work(&client).await;
            // Even after a refusal, since other commands may be going through this one.
            let finished = client.finish().await;
            outcome.and_then(|code| finished.map(|()| code))
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = asked_to_stop => {
                output::note("Stopping. Nothing is lost: `belay run` or `belay serve` goes on from here.");
                Ok(INTERRUPTED.into())
            }
        };
        unless_stopped_again(client.close()).await?;
        outcome
    })
}

fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// Listens from the moment that it is called.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// A second Ctrl-C does not wait for an orderly stop.
async fn unless_stopped_again(stopping: impl Future<Output = ()>) -> Result<()> {
    tokio::select! { () = stopping => {}, () = stop_signal()? => {} }
    Ok(())
}
