//! `run: {mcp: …}`: the tools of one MCP server, over standard input and output or HTTP.
//!
//! Invariant: a call is sent a second time only if the server surely did not act on the first.

mod failure;
mod http;
mod session;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::Code;
use belay_protocol::agent::Call;
use belay_spec::McpRunner;
use belay_spec::chat::Attachment;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, InputRequiredResult, RequestParamsMeta,
};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::SETTINGS_VARIABLE;
use crate::calls::{self, Agent, Answer};
use crate::numbers::{self, exact_result, may_be_rounded};
use crate::redaction::Redactor;
use failure::CallFailure;
use session::Session;

/// The code of a failure that the tool itself reports.
pub const TOOL_ERROR: i64 = 100;
/// A server that is fetched as it starts can take this long.
const LISTING_TIMEOUT: Duration = Duration::from_secs(120);

/// What a server offers.
pub struct Listing {
    /// Its tools, as MCP describes them.
    pub tools: Vec<Value>,
    /// Whether it speaks a revision of MCP over HTTP that has no sessions.
    pub is_stateless: bool,
}

/// Why a server's tools could not be listed. The texts hold none of its secrets.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("{0}")]
    NoSession(String),
    #[error("the MCP server did not list its tools: {0}")]
    NoList(String),
    #[error("the MCP server did not answer within {}s", LISTING_TIMEOUT.as_secs())]
    TimedOut,
}

/// Asks a server for its tools. A server that is a command gets only `variables`.
pub async fn list_tools(server: &McpRunner, variables: &[&str]) -> Result<Listing, ListError> {
    let redactor = Redactor::of_mcp(server);
    let listing = async {
        let session = session::open(server, |name| variables.iter().any(|it| name == *it)).await;
        let session =
            session.map_err(|it| ListError::NoSession(redactor.redact(&it.to_string())))?;
        let tools = session.list_all_tools().await;
        let tools = tools.map_err(|it| ListError::NoList(redactor.redact(&it.to_string())))?;
        let is_stateless = session::is_stateless(server, &session);
        let _ = session.cancel().await;
        Ok(Listing { tools: tools.iter().map(|tool| json!(tool)).collect(), is_stateless })
    };
    tokio::time::timeout(LISTING_TIMEOUT, listing).await.unwrap_or(Err(ListError::TimedOut))
}

/// Answers calls in one session until standard input closes. `tools` has the server's name for the
/// tool of each contract.
pub(crate) async fn serve(
    server: McpRunner,
    tools: BTreeMap<String, String>,
    redactor: &Redactor,
) -> Result<(), String> {
    // The session opens before the agent is ready, so that `belay doctor` finds a server that is down.
    let session = session::open(&server, is_for_the_server).await.map_err(|it| it.to_string())?;
    let session = Arc::new(Mutex::new(Arc::new(session)));
    let served = calls::serve(Client { server, tools, session: session.clone() }, redactor).await;
    // A server over HTTP would otherwise keep the session's state.
    if let Some(last) = Arc::into_inner(session).and_then(|it| Arc::into_inner(it.into_inner())) {
        let _ = last.cancel().await;
    }
    served
}

/// The worker has chosen this process's environment for the server.
fn is_for_the_server(variable: &OsStr) -> bool {
    variable != SETTINGS_VARIABLE
}

struct Client {
    server: McpRunner,
    tools: BTreeMap<String, String>,
    session: Arc<Mutex<Arc<Session>>>,
}

impl Client {
    /// Returns the session, after replacing it if it has closed or is the `expired` one.
    async fn session(&self, expired: Option<&Arc<Session>>) -> Result<Arc<Session>, CallFailure> {
        let mut session = self.session.lock().await;
        if session.is_transport_closed() || expired.is_some_and(|it| Arc::ptr_eq(it, &session)) {
            let opened = session::open(&self.server, is_for_the_server).await;
            *session = Arc::new(opened.map_err(|it| CallFailure::refused(it.to_string()))?);
            eprintln!("the session with the MCP server had ended, so a new one was opened");
        }
        Ok(session.clone())
    }

    async fn call(&self, request: CallToolRequestParams) -> Result<CallToolResult, CallFailure> {
        let mut session = self.session(None).await?;
        let response =
            match session.call_tool_once(request.clone()).await.map_err(CallFailure::from) {
                Err(CallFailure::SessionExpired) => {
                    session = self.session(Some(&session)).await?;
                    session.call_tool_once(request.clone()).await?
                }
                response => response?,
            };
        match response {
            CallToolResponse::Complete(result) => Ok(result),
            CallToolResponse::InputRequired(more) => resume(&session, request, more).await,
            _ => Err(CallFailure::Lost("it answered with a task, which was not asked for".into())),
        }
    }
}

/// Goes on with a call that the server has put off. From here on, the call may have had an effect.
async fn resume(
    session: &Session,
    mut request: CallToolRequestParams,
    more: InputRequiredResult,
) -> Result<CallToolResult, CallFailure> {
    if more.input_requests.is_some_and(|requests| !requests.is_empty()) {
        let cause = "the tool asks for sampling or elicitation, which Belay does not offer";
        return Err(CallFailure::Reported(cause.to_owned()));
    }
    request.request_state = more.request_state;
    session.call_tool(request).await.map_err(|error| match CallFailure::from(error) {
        reported @ CallFailure::Reported(_) => reported,
        _ => CallFailure::Lost("it put the call off, and then did not finish it".to_owned()),
    })
}

impl Agent for Client {
    async fn answer(&self, call: &Call) -> Answer {
        let tool = self.tools.get(&call.agent).unwrap_or(&call.agent);
        let mut request = CallToolRequestParams::new(tool.clone());
        request.arguments = call.input.as_object().cloned();
        request.set_traceparent(&call.traceparent);
        match self.call(request).await {
            Ok(result) => interpret(result),
            Err(CallFailure::Reported(message)) => Answer::error(TOOL_ERROR, &message),
            Err(CallFailure::SessionExpired) => {
                Answer::not_started(Code::Crashed, "the MCP server does not keep its sessions")
            }
            Err(CallFailure::Refused { cause, retry_after }) => {
                let message = format!("the MCP server did not take the call: {cause}");
                Answer::not_started(Code::Crashed, &message).retried_after(retry_after)
            }
            Err(CallFailure::Lost(cause)) => {
                Answer::fault(Code::Crashed, &format!("the MCP server was lost: {cause}"))
            }
        }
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
