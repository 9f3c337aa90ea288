//! `belay mcp`: offers a project's workflows as MCP tools, on standard input and output.

use std::process::ExitCode;

use anyhow::{Context, Result};
use belay_core::RunLine;
use belay_node::{NewRun, project};
use belay_orchestrator::Until;
use belay_server::mcp::{McpServer, ToolCall, Workflows, tool_of};
use futures_util::{StreamExt, stream};
use rmcp::ServiceExt;
use rmcp::model::{Extensions, Tool};
use tokio::sync::{mpsc, oneshot};

use crate::client::Client;

const CALLS_AT_ONCE: usize = 256;

type Job = (ToolCall, oneshot::Sender<Result<RunLine>>);

/// rmcp answers on tasks of its own, which cannot borrow the client, so calls are queued for it.
struct Queued {
    tools: Vec<Tool>,
    jobs: mpsc::Sender<Job>,
}

/// Serves until standard input closes. With no `workflows` named, it offers all.
pub async fn serve(client: &Client, workflows: &[String]) -> Result<ExitCode> {
    let project = project::load(client.config())?;
    for name in workflows {
        project.catalog.plan(name)?;
    }
    let all = project.catalog.workflows.values();
    let offered = all.filter(|it| workflows.is_empty() || workflows.contains(&it.name));
    let tools = offered.map(tool_of).collect();

    let (jobs, mut queue) = mpsc::channel::<Job>(CALLS_AT_ONCE);
    let session = async {
        let session = McpServer(Queued { tools, jobs }).serve(rmcp::transport::stdio()).await;
        let _ =
            session.context("no MCP client opened a session on standard input")?.waiting().await;
        Ok(ExitCode::SUCCESS)
    };
    let work = stream::poll_fn(|context| queue.poll_recv(context))
        .map(async |(call, reply)| drop(reply.send(execute(client, call).await)))
        .buffer_unordered(CALLS_AT_ONCE);
    tokio::select! {
        biased;
        outcome = session => outcome,
        _ = work.count() => Ok(ExitCode::SUCCESS),
    }
}

async fn execute(client: &Client, call: ToolCall) -> Result<RunLine> {
    match call {
        ToolCall::Show { run_id } => Ok(client.run(&run_id).await?.line),
        ToolCall::Start { workflow, input } => {
            client.start(&workflow, &NewRun::new(input, "mcp"), Until::AtRest).await
        }
    }
}

impl Workflows for Queued {
    fn tools(&self, _: &Extensions) -> Vec<Tool> {
        self.tools.clone()
    }

    async fn execute(&self, call: ToolCall, _: &Extensions) -> Result<RunLine> {
        let (reply, line) = oneshot::channel();
        let _ = self.jobs.send((call, reply)).await;
        line.await.context("Belay is stopping")?
    }
}
