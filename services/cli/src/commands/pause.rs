//! `belay pause`, `resume` and `queues`

use std::process::ExitCode;

use anyhow::Result;
use belay_core::order::Pause;
use belay_node::{DataFolder, Purpose};

use super::session::with_client;
use crate::global::Global;
use crate::output;

/// Pauses or resumes a workflow or an agent.
pub fn set(global: &Global, pause: &Pause) -> Result<ExitCode> {
    // A pause may come before the first run, and then creates the data folder as a submit does.
    let has_folder = DataFolder::locate(&global.node).exists();
    let purpose = if has_folder { Purpose::Control } else { Purpose::Submit };
    with_client(global, Some(purpose), async |client| {
        let result = client.set_pause(pause).await?;
        if global.json {
            output::print_json(&result)?;
            return Ok(ExitCode::SUCCESS);
        }
        let verb = if pause.is_paused { "Paused" } else { "Resumed" };
        output::print(format!("{verb} {} `{}`", pause.kind.name(), pause.name))?;
        if !result.is_in_effect {
            output::note("No orchestrator has answered yet. The command is kept until one does.");
        } else if !pause.is_paused && !client.is_remote().await {
            output::note("Its runs go on under `belay serve`, or with the next `belay run`.");
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Prints the pauses and the queues.
pub fn queues(global: &Global) -> Result<ExitCode> {
    with_client(global, None, async |client| {
        let pace = client.pace().await?;
        if global.json {
            output::print_json(&serde_json::json!({"pauses": pace.pauses, "queues": pace.queues}))?;
        } else {
            output::print(output::queues::describe(&pace))?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
