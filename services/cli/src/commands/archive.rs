//! `belay archive`

use std::process::ExitCode;

use anyhow::Result;
use belay_protocol::text::count;

use crate::client::Client;
use crate::output;

pub async fn archive(client: &Client, json: bool) -> Result<ExitCode> {
    let tidied = client.tidy().await?;
    if json {
        output::print_json(&tidied)?;
    } else {
        output::print(format_args!(
            "Archived {}, cut {} to a summary, and deleted {}.",
            count(tidied.archived, "run"),
            tidied.summarised,
            count(tidied.chunks_deleted as usize, "unused chunk")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
