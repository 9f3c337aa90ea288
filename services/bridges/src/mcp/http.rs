//! Recognises the ways in which servers over HTTP refuse a session that they do not know.
//!
//! The specification says 404, and rmcp knows only that. Many servers say 400 instead, often with
//! an error that names no request, for whose answer rmcp would wait for ever.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, JsonRpcError, PingRequest, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use sse_stream::Sse;

/// The JSON-RPC codes with which the official SDKs turn a request away before any tool sees it.
const REFUSAL_CODES: [i32; 3] = [-32000, -32001, -32600];

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// rmcp's own HTTP client, but for how it reads the refusal of a call.
#[derive(Clone)]
pub(super) struct HttpClient(pub reqwest::Client);

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session_id: Option<Arc<str>>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        let call_id = id_of_call(&message);
        let has_session = session_id.is_some();
        let post = |message| {
            let session_id = session_id.clone();
            self.0.post_message(
                uri.clone(),
                message,
                session_id,
                auth_header.clone(),
                headers.clone(),
            )
        };
        let response = post(message).await;
        let Some(call_id) = call_id else { return response };
        if let Err(StreamableHttpError::UnexpectedServerResponse(text)) = &response
            && text.starts_with("HTTP 400")
            && has_session
        {
            return Err(StreamableHttpError::SessionExpired);
        }
        let Some(JsonRpcError { id, error, .. }) = error_in(&response).cloned() else {
            return response;
        };
        let may_be_refusal = REFUSAL_CODES.contains(&error.code.0);
        if id != Some(call_id) {
            let text = match (may_be_refusal, has_session) {
                (true, true) => return Err(StreamableHttpError::SessionExpired),
                (true, false) => format!("HTTP 4xx: {}", error.message),
                (false, _) => error.message.into_owned(),
            };
            return Err(StreamableHttpError::UnexpectedServerResponse(text.into()));
        }
        // A tool may fail with such a code too, but then a ping would not fail in the same words.
        if may_be_refusal && has_session {
            let ping = ClientRequest::PingRequest(PingRequest::default());
            let id = RequestId::String("belay-ping".into());
            let pong = post(ClientJsonRpcMessage::request(ping, id)).await;
            if error_in(&pong).is_some_and(|again| again.error == error) {
                return Err(StreamableHttpError::SessionExpired);
            }
        }
        response
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session_id: Arc<str>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.0.delete_session(uri, session_id, auth_header, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session_id: Option<Arc<str>>,
        last_event_id: Option<String>,
        auth_header: Option<String>,
        headers: Headers,
    ) -> Outcome<BoxStream<'static, Result<Sse, SseError>>> {
        self.0.get_stream(uri, session_id, last_event_id, auth_header, headers).await
    }
}

fn id_of_call(message: &ClientJsonRpcMessage) -> Option<RequestId> {
    let ClientJsonRpcMessage::Request(request) = message else { return None };
    matches!(request.request, ClientRequest::CallToolRequest(_)).then(|| request.id.clone())
}

fn error_in(response: &Outcome<StreamableHttpPostResponse>) -> Option<&JsonRpcError> {
    match response {
        Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(error), _)) => Some(error),
        _ => None,
    }
}
