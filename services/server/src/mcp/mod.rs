//! Offers a project's workflows as MCP tools. `belay mcp` and the route `/mcp` both serve these.
//!
//! No tool answers a request: a model must not approve what waits for a person.

mod http;

use anyhow::{Context, Result, ensure};
use belay_bridges::may_be_rounded;
use belay_core::{RunLine, Status};
use belay_numbers::TOO_LONG;
use belay_protocol::Json;
use belay_spec::Workflow;
use belay_spec::chat::object_schema;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Extensions,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

pub(crate) use http::routes;

const SHOW_TOOL: &str = "belay_show_run";
const INSTRUCTIONS: &str = "Each tool starts a durable run, and returns when that has ended or \
    waits for a person. The same `id` always means the same run, so a call with one is safe to repeat.";

/// What a client asks for by calling a tool.
pub enum ToolCall {
    /// Starts a run, and waits until it is at rest.
    Start { workflow: String, input: Json },
    /// Reads a run's line.
    Show { run_id: String },
}

/// The Belay behind an [`McpServer`].
pub trait Workflows: Send + Sync + 'static {
    /// A tool for each workflow that is offered to the sender, as [`tool_of`] makes them.
    fn tools(&self, extensions: &Extensions) -> Vec<Tool>;

    /// Carries out a call. `extensions` has what the transport knows about its sender.
    fn execute(
        &self,
        call: ToolCall,
        extensions: &Extensions,
    ) -> impl Future<Output = Result<RunLine>> + Send;
}

/// Speaks MCP for some workflows, in every revision that rmcp knows.
pub struct McpServer<W>(pub W);

/// Describes a workflow as a tool.
pub fn tool_of(workflow: &Workflow) -> Tool {
    let description = workflow.description.clone().unwrap_or(format!("Runs `{}`", workflow.name));
    Tool::new(workflow.name.clone(), description, object_schema(workflow.input_schema.as_ref()))
}

fn parse(request: CallToolRequestParams, offered: &[Tool]) -> Result<ToolCall> {
    let input = Value::Object(request.arguments.unwrap_or_default());
    if request.name == SHOW_TOOL {
        let is_offered =
            |id: &&str| offered.iter().any(|tool| id.starts_with(&format!("{}:", tool.name)));
        let run_id = input["run_id"].as_str().filter(is_offered);
        let run_id = run_id.context("give the `run_id` that a tool returned")?;
        return Ok(ToolCall::Show { run_id: run_id.to_owned() });
    }
    ensure!(!may_be_rounded(&input), "a number in the arguments {TOO_LONG}; give it as text");
    Ok(ToolCall::Start { workflow: request.name.into_owned(), input: input.into() })
}

fn result_of(line: Result<RunLine>) -> CallToolResult {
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

impl<W: Workflows> ServerHandler for McpServer<W> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("belay", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let by_id = json!({"properties": {"run_id": {"type": "string"}}, "required": ["run_id"]});
        let show = Tool::new(SHOW_TOOL, "How a run stands now", object_schema(Some(&by_id)));
        let mut tools = self.0.tools(&context.extensions);
        tools.push(show.annotate(ToolAnnotations::new().read_only(true)));
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let offered = self.0.tools(&context.extensions);
        if request.name != SHOW_TOOL && offered.iter().all(|tool| tool.name != request.name) {
            let cause = format!("there is no tool `{}`", request.name);
            return Err(ErrorData::invalid_params(cause, None));
        }
        let line = async { self.0.execute(parse(request, &offered)?, &context.extensions).await };
        Ok(CallToolResponse::Complete(result_of(line.await)))
    }
}
