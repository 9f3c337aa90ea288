//! `run: {mcp: …}`: one tool of an MCP server, over standard input and output or HTTP.

use std::ffi::OsStr;
use std::time::Duration;

use belay_protocol::Code;
use belay_protocol::agent::Call;
use belay_spec::McpRunner;
use belay_spec::chat::Attachment;
use rmcp::model::{CallToolRequestParams, CallToolResult, RequestParamsMeta};
use rmcp::service::RunningService;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::calls::{Agent, Answer};
use crate::numbers::{self, exact_result, may_be_rounded};
use crate::redaction::Redactor;
use crate::{SETTINGS_VARIABLE, web};

/// The code of a failure that the tool itself reports.
pub const TOOL_ERROR: i64 = 100;
/// A server that is fetched as it starts can take this long.
const LISTING_TIME: Duration = Duration::from_secs(120);

type Session = RunningService<RoleClient, ()>;

pub(crate) struct Tool {
    server: McpRunner,
    name: String,
    session: Mutex<Session>,
}

/// A server's tools, as MCP describes them. A server that is a command gets only `variables`.
pub async fn list_tools(server: &McpRunner, variables: &[&str]) -> Result<Vec<Value>, String> {
    let listing = async {
        let session = open(server, |name| variables.iter().any(|listed| name == *listed)).await?;
        let tools = session.list_all_tools().await.map_err(|cause| cause.to_string())?;
        let _ = session.cancel().await;
        Ok(tools.iter().map(|tool| json!(tool)).collect())
    };
    let too_slow = format!("the MCP server did not answer within {}s", LISTING_TIME.as_secs());
    let listed = tokio::time::timeout(LISTING_TIME, listing).await.unwrap_or(Err(too_slow));
    listed.map_err(|cause| Redactor::of_mcp(server).redact(&cause))
}

/// The worker has chosen this process's environment for the server.
fn is_for_the_server(variable: &OsStr) -> bool {
    variable != SETTINGS_VARIABLE
}

async fn open(server: &McpRunner, is_passed: impl Fn(&OsStr) -> bool) -> Result<Session, String> {
    let opened = match (&server.url, &server.command[..]) {
        (Some(url), _) => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            let headers = web::secret_headers(&server.headers_env)?;
            config.custom_headers = headers.iter().map(|(k, v)| (k.clone(), v.clone())).collect();
            ().serve(StreamableHttpClientTransport::with_client(web::client_for(url)?, config))
                .await
        }
        (None, [program, arguments @ ..]) => {
            let mut command = tokio::process::Command::new(&program.0);
            command.args(arguments.iter().map(|word| &word.0));
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_passed(name)));
            let child = TokioChildProcess::new(command);
            ().serve(child.map_err(|cause| format!("{} cannot be started: {cause}", program.0))?)
                .await
        }
        (None, []) => return Err("no MCP server is named".to_owned()),
    };
    opened.map_err(|cause| format!("the MCP server did not open a session: {cause}"))
}

impl Tool {
    /// Before the agent is ready, so that a server that is down leaves no call in doubt.
    pub async fn connect(server: McpRunner, name: String) -> Result<Self, String> {
        Ok(Self { session: Mutex::new(open(&server, is_for_the_server).await?), server, name })
    }

    async fn call(&self, call: &Call) -> Result<Answer, String> {
        let mut session = self.session.lock().await;
        if session.is_transport_closed() {
            *session = open(&self.server, is_for_the_server).await?;
        }
        let peer = session.peer().clone();
        drop(session);
        let mut request = CallToolRequestParams::new(self.name.clone());
        request.arguments = call.input.as_object().cloned();
        request.set_traceparent(&call.traceparent);
        match peer.call_tool(request).await {
            Ok(result) => Ok(interpret(result)),
            Err(ServiceError::McpError(error)) => Ok(Answer::error(TOOL_ERROR, &error.message)),
            Err(ServiceError::TransportSend(cause)) => {
                Err(format!("the MCP server was lost: {}", cause.error))
            }
            Err(cause) => Err(format!("the MCP server was lost: {cause}")),
        }
    }
}

impl Agent for Tool {
    async fn answer(&self, call: &Call) -> Answer {
        self.call(call).await.unwrap_or_else(|cause| Answer::fault(Code::Crashed, &cause))
    }
}

/// Many servers put JSON in their text and declare no structure, so that is read too.
fn interpret(result: CallToolResult) -> Answer {
    let texts = result.content.iter().map(|block| json!(block)).map(|block| {
        match block["text"].as_str().or(block["resource"]["text"].as_str()) {
            Some(text) => text.to_owned(),
            None => {
                format!("[{} {}]", block["type"], block.get("uri").unwrap_or(&block["mimeType"]))
            }
        }
    });
    let text = texts.collect::<Vec<_>>().join("\n");
    if result.is_error == Some(true) {
        return Answer::error(TOOL_ERROR, &text);
    }
    let files: Vec<_> = result.content.iter().filter_map(|it| attachment(&json!(it))).collect();
    let in_text = serde_json::from_str(&text).ok().filter(Value::is_object);
    match (result.structured_content, in_text) {
        (None, None) if files.is_empty() => Answer::result(json!({"text": text})),
        (None, None) => Answer::result(json!({"text": text, "attachments": files})),
        (None, Some(reply)) => exact_result(reply, &text),
        // Servers repeat the structure as text, which still shows how its numbers were written.
        (Some(reply), Some(repeated)) if reply == repeated => exact_result(reply, &text),
        (Some(reply), _) if may_be_rounded(&reply) => numbers::refusal(),
        (Some(reply), _) => Answer::result(reply),
    }
}

/// Reads an image, or an embedded resource that is an image or a PDF.
fn attachment(block: &Value) -> Option<Attachment> {
    let file = block.get("resource").unwrap_or(block);
    let data = file.get("data").or(file.get("blob"))?;
    let name = file["uri"].as_str().and_then(|uri| uri.rsplit('/').next());
    Attachment::read(&json!({"media_type": file["mimeType"], "data": data, "name": name})).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_and_pdfs_become_attachments() {
        let pdf = json!({"uri": "file:///a/b.pdf", "mimeType": "application/pdf", "blob": "aGk="});
        let blocks = [
            json!({"type": "image", "mimeType": "image/png", "data": "aGk="}),
            json!({"type": "resource", "resource": pdf}),
            json!({"type": "audio", "mimeType": "audio/wav", "data": "aGk="}),
        ];
        let expected = json!([
            {"media_type": "image/png", "data": "aGk="},
            {"media_type": "application/pdf", "data": "aGk=", "name": "b.pdf"},
            null,
        ]);
        assert_eq!(json!(blocks.each_ref().map(attachment)), expected);
    }
}
