//! One module for each command, or family of commands.

mod archive;
mod backup;
mod batch;
mod bench;
mod bulk;
mod call;
mod check;
mod completions;
mod control;
mod doctor;
mod drift;
mod erase;
mod eval;
mod follow;
mod graph;
mod history;
mod init;
pub mod inputs;
mod inspect;
mod mcp;
mod new;
mod node_agent;
mod pause;
mod printer;
mod redo;
mod repartition;
mod serve;
pub mod session;
mod test;
mod verify;

use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_core::Command as RunCommand;
use belay_node::Purpose;
use belay_spec::suggest::choose_among;

use crate::application::{self, Applications};
use crate::args::{Command, Mcp, New};
use crate::global::Global;
use crate::runtime::block_on;
use crate::{grammar, output};
use session::with_client;

/// Carries out one of Belay's own commands.
pub fn execute(command: Command, global: &Global, applications: Applications) -> Result<ExitCode> {
    if global.server.is_some()
        && matches!(command, Command::Check { .. } | Command::Test { .. } | Command::Graph { .. })
    {
        output::note("warning: this reads the files here, and not those of --server");
    }
    match command {
        Command::Init { dir, template } => {
            let templates = grammar::templates(applications);
            let template = templates.iter().find(|it| it.name == template);
            let template = template.context("there is no such template")?;
            init::init(dir.as_ref().unwrap_or(&global.node.project), template, global.json)
        }
        Command::New(New::Agent { name, language }) => new::agent(global, &name, language),
        Command::Call(options) => block_on(call::call(global, &options)),
        Command::Doctor => block_on(doctor::doctor(global)),
        Command::Completions { shell } => completions::print(shell, applications),
        Command::Check { fix } => block_on(check::check(global, fix)),
        Command::Test { workflow, cover_all } => test::test(global, workflow.as_deref(), cover_all),
        Command::Graph { workflow, format } => graph::graph(global, &workflow, format),
        Command::Verify { salvage } => block_on(verify::verify(global, salvage)),
        Command::Repartition => block_on(repartition::repartition(global)),
        Command::Archive => with_client(global, Some(Purpose::Control), async |client| {
            archive::archive(client, global.json).await
        }),
        Command::Erase(options) => erase::erase(global, &options),
        Command::Backup { to } => block_on(backup::backup(global, &to, applications)),
        Command::Restore { from, replace } => backup::restore(global, &from, replace, applications),
        Command::Bench(bench) => block_on(bench::bench(global, &bench)),
        Command::Agent { name } if name == bench::chain::AGENT => {
            bench::chain::serve().map(|()| ExitCode::SUCCESS)
        }
        Command::Agent { name } => serve_agent(global, &name, applications),
        Command::Serve(serve) => block_on(serve::serve(global, &serve, applications)),
        Command::Run { batch, results } => {
            with_client(global, Some(Purpose::Run), async |client| {
                let revisers = application::revisers(applications, global);
                batch::run(client, &batch, global.json, results, revisers).await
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
        Command::Events { run, follow: true, deltas } => {
            with_client(global, None, async |client| {
                follow::events(client, &run, deltas, global.json).await
            })
        }
        Command::Events { run, .. } => with_client(global, None, async |client| {
            inspect::events(client, &run, global.json).await
        }),
        Command::Pause(target) => pause::set(global, &target.into_pause(true)),
        Command::Resume(target) => pause::set(global, &target.into_pause(false)),
        Command::Queues => pause::queues(global),
        Command::Replay(options) => history::replay(global, &options),
        Command::Fork(options) => history::fork(global, options),
        Command::Redo(options) => redo::redo(global, &options),
        Command::Diff { a, b } => with_client(global, None, async |client| {
            history::diff(client, &a, &b, global.json).await
        }),
        Command::Export(options) => {
            let revisers = &application::revisers(applications, global);
            with_client(global, None, async |client| {
                history::export(client, &options, revisers).await
            })
        }
        Command::Resolve { run, request, answer, input, by, key, reason, many } => {
            let answer = answer.with_input(input);
            let command =
                RunCommand::Resolve { request, answer, by: by.name, reason, groups: None };
            control::send_to(global, run, &many, command.with_key(key.text))
        }
        Command::Signal { words, by, key, many } => {
            let (run, name, value) = words.read(&many)?;
            let command = RunCommand::Signal { name, value, by: by.name };
            control::send_to(global, run, &many, command.with_key(key.text))
        }
        Command::Cancel { run, by, key, reason, many } => {
            let command = RunCommand::Cancel { by: by.name, reason };
            control::send_to(global, run, &many, command.with_key(key.text))
        }
        Command::Amend { run, patch, by, key } => {
            control::send(global, &run, RunCommand::Amend { patch, by: by.name }.with_key(key.text))
        }
    }
}

fn serve_agent(global: &Global, name: &str, applications: Applications) -> Result<ExitCode> {
    let owner = applications.iter().find(|it| it.config().agents.contains(&name));
    let owner = owner.with_context(|| {
        let known = global.node.applications.iter().flat_map(|it| &it.agents).copied();
        format!("there is no built-in agent `{name}`; {}", choose_among(name, known))
    })?;
    owner.serve_agent(&Global { node: global.node.as_agent(), ..global.clone() }, name)?;
    Ok(ExitCode::SUCCESS)
}
