//! `belay archive`

use std::process::ExitCode;

use anyhow::Result;
use belay_protocol::text::count;

use crate::client::Client;
use crate::output;

pub async fn archive(client: &Client, json: bool) -> Result<ExitCode> {
    let report = client.apply_retention().await?;
    if json {
        output::print_json(&report)?;
    } else {
        output::print(format_args!(
            "Archived {}, cut {} to a summary, and deleted {}.",
            count(report.archived, "run"),
            report.summarised,
            count(report.chunks_deleted as usize, "unused chunk")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
