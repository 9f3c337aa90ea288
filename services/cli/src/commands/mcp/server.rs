//! Offers a project's workflows as MCP tools, on standard input and output.
//!
//! No tool answers a request: a model must not approve what waits for a person.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_bridges::may_be_rounded;
use belay_core::{RunLine, Status};
use belay_node::{NewRun, project};
use belay_numbers::TOO_LONG;
use belay_orchestrator::Until;
use belay_spec::chat::object_schema;
use futures_util::{StreamExt, stream};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::client::Client;

const SHOW_TOOL: &str = "belay_show_run";
const CALLS_AT_ONCE: usize = 256;
const INSTRUCTIONS: &str = "Each tool starts a durable run, and returns when that has ended or \
    waits for a person. The same `id` always means the same run, so a call with one is safe to repeat.";

type Job = (CallToolRequestParams, oneshot::Sender<CallToolResult>);

struct Server {
    tools: Vec<Tool>,
    jobs: mpsc::Sender<Job>,
}

/// With no `workflows` named, it offers all.
pub async fn serve(client: &Client, workflows: &[String]) -> Result<ExitCode> {
    let project = project::load(client.config())?;
    for name in workflows {
        project.catalog.plan(name)?;
    }
    let offered = project
        .catalog
        .workflows
        .values()
        .filter(|w| workflows.is_empty() || workflows.contains(&w.name));
    let mut tools: Vec<_> = offered
        .map(|workflow| {
            let description =
                workflow.description.clone().unwrap_or(format!("Runs `{}`", workflow.name));
            Tool::new(
                workflow.name.clone(),
                description,
                object_schema(workflow.input_schema.as_ref()),
            )
        })
        .collect();
    let names: Vec<_> = tools.iter().map(|tool| tool.name.to_string()).collect();
    let by_id = json!({"properties": {"run_id": {"type": "string"}}, "required": ["run_id"]});
    let show = Tool::new(SHOW_TOOL, "How a run stands now", object_schema(Some(&by_id)));
    tools.push(show.annotate(ToolAnnotations::new().read_only(true)));

    let (jobs, mut queue) = mpsc::channel::<Job>(CALLS_AT_ONCE);
    let session = Server { tools, jobs }.serve(rmcp::transport::stdio()).await;
    let session = session.context("no MCP client opened a session on standard input")?;
    let work = stream::poll_fn(|context| queue.poll_recv(context))
        .map(async |(request, reply)| {
            drop(reply.send(outcome(call(client, &names, request).await)))
        })
        .buffer_unordered(CALLS_AT_ONCE);
    tokio::select! { _ = session.waiting() => {}, _ = work.count() => {} }
    Ok(ExitCode::SUCCESS)
}

async fn call(
    client: &Client,
    offered: &[String],
    request: CallToolRequestParams,
) -> Result<RunLine> {
    let input = Value::Object(request.arguments.unwrap_or_default());
    if request.name == SHOW_TOOL {
        let is_offered = |id: &&str| offered.iter().any(|name| id.starts_with(&format!("{name}:")));
        let run_id = input["run_id"].as_str().filter(is_offered);
        return Ok(client
            .run(run_id.context("give the `run_id` that a tool returned")?)
            .await?
            .line);
    }
    ensure!(!may_be_rounded(&input), "a number in the arguments {TOO_LONG}; give it as text");
    client.start(&request.name, &NewRun::new(input.into(), "mcp"), Until::AtRest).await
}

fn outcome(line: Result<RunLine>) -> CallToolResult {
    match line {
        Ok(line)
            if matches!(line.status, Status::Failed | Status::Cancelled | Status::Rejected) =>
        {
            CallToolResult::structured_error(json!(line))
        }
        Ok(line) => CallToolResult::structured(json!(line)),
        Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("belay", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.clone()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if self.tools.iter().all(|tool| tool.name != request.name) {
            return Err(ErrorData::invalid_params(
                format!("there is no tool `{}`", request.name),
                None,
            ));
        }
        let (reply, result) = oneshot::channel();
        let _ = self.jobs.send((request, reply)).await;
        let stopping = |_| ErrorData::internal_error("Belay is stopping", None);
        result.await.map(CallToolResponse::Complete).map_err(stopping)
    }
}
