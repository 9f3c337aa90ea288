//! MCP over streamable HTTP. It keeps no sessions, so any node can answer any request.

use std::sync::Arc;

use anyhow::{Result, bail};
use axum::Router;
use axum::http::request::Parts;
use belay_core::RunLine;
use belay_node::{NewRun, Node};
use belay_orchestrator::Until;
use rmcp::model::{Extensions, Tool};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::{McpServer, ToolCall, Workflows, tool_of};
use crate::caller::{Caller, Role, Scope};

/// Every request here is a POST, so the role that it needs is checked for each tool.
const PATH: &str = "/mcp";

struct OfNode(Arc<Node>);

pub(crate) fn routes(node: Arc<Node>) -> Router {
    // Hosts and origins have been checked already, as for every other route.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let server = move || Ok(McpServer(OfNode(node.clone())));
    let sessions = Arc::new(NeverSessionManager::default());
    Router::new().route_service(PATH, StreamableHttpService::new(server, sessions, config))
}

impl Workflows for OfNode {
    fn tools(&self, extensions: &Extensions) -> Vec<Tool> {
        let Some(request) = extensions.get::<Parts>() else { return Vec::new() };
        let scope = request.extensions.get::<Scope>().cloned().unwrap_or_default();
        let project = self.0.project();
        project.catalog.workflows.values().filter(|it| scope.has(&it.name)).map(tool_of).collect()
    }

    async fn execute(&self, call: ToolCall, extensions: &Extensions) -> Result<RunLine> {
        let Some(request) = extensions.get::<Parts>() else { bail!("the caller is not known") };
        match call {
            ToolCall::Show { run_id } => Ok(self.0.views().await.run(&run_id)?.line),
            ToolCall::Start { workflow, input } => {
                let source = match request.extensions.get::<Arc<Caller>>() {
                    None => "mcp".to_owned(),
                    Some(caller)
                        if caller.scope(Role::Operator).is_some_and(|it| it.has(&workflow)) =>
                    {
                        format!("{}, from mcp", caller.name)
                    }
                    Some(caller) => {
                        bail!("`{}` may only view; use an operator's token", caller.name)
                    }
                };
                Ok(self.0.start(&workflow, NewRun::new(input, &source), Until::AtRest).await?)
            }
        }
    }
}
