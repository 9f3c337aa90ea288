//! Tells a call that a server never acted on from one that it may have.

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use rmcp::ServiceError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

use crate::web;

/// rmcp makes up an error with this message when it cannot resume the stream of a call's answer.
const ANSWER_LOST: &str = "Session expired (HTTP 404)";

/// Why a call of a tool gave no result.
pub(super) enum CallFailure {
    /// The server did not act on the call, since its session had ended.
    SessionExpired,
    /// The server did not act on the call, for another reason.
    Refused { cause: String, retry_after: Option<Duration> },
    /// The server answered with an error.
    Reported(String),
    /// No answer came, and the call may have had its effect.
    Lost(String),
}

impl CallFailure {
    pub fn refused(cause: String) -> Self {
        Self::Refused { cause, retry_after: None }
    }
}

impl From<ServiceError> for CallFailure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) if error.message == ANSWER_LOST => {
                Self::Lost("its session ended before it answered".to_owned())
            }
            ServiceError::McpError(error) => Self::Reported(error.message.into_owned()),
            // The process had closed its input, so it never read the call.
            ServiceError::TransportSend(cause) if cause.error.is::<io::Error>() => {
                Self::SessionExpired
            }
            ServiceError::TransportSend(cause) => match cause.error.downcast() {
                Ok(error) => of_post(*error),
                Err(other) => Self::Lost(other.to_string()),
            },
            other => Self::Lost(other.to_string()),
        }
    }
}

/// A proxy can answer with a status of 5xx after the server has acted, so only 4xx is a refusal.
fn of_post(error: StreamableHttpError<reqwest::Error>) -> CallFailure {
    match error {
        StreamableHttpError::SessionExpired => CallFailure::SessionExpired,
        StreamableHttpError::Client(error) if error.is_connect() => {
            CallFailure::refused(web::root_cause(error))
        }
        StreamableHttpError::Client(error) => CallFailure::Lost(web::root_cause(error)),
        StreamableHttpError::HttpStatus(error) if error.status < 500 => {
            let header = error.retry_after.and_then(|text| Some((RETRY_AFTER, text.parse().ok()?)));
            let retry_after = web::retry_after(&HeaderMap::from_iter(header), Timestamp::now());
            CallFailure::Refused { cause: format!("HTTP {}", error.status), retry_after }
        }
        StreamableHttpError::UnexpectedServerResponse(text) if text.starts_with("HTTP 4") => {
            CallFailure::refused(text.into_owned())
        }
        StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_) => {
            CallFailure::refused("it does not accept the login; check `headers_env`".to_owned())
        }
        other => CallFailure::Lost(other.to_string()),
    }
}
