//! Errors, which have one shape on every route.

use aide::OperationOutput;
use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use belay_node::Error;
use belay_protocol::StepError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_REJECTION_BYTES: usize = 1 << 20;

/// The body of an error. Its `error` has the same shape as that of a run or a rejected input.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Problem {
    pub error: StepError,
}

/// Makes an error response, whose code and name are those of its status.
pub(super) fn problem(status: StatusCode, message: impl Into<String>) -> Response {
    let name = status.canonical_reason().unwrap_or_default().to_uppercase().replace(' ', "_");
    let error = StepError::new(status.as_u16().into(), &name, message);
    (status, Json(Problem { error })).into_response()
}

/// A node's error, as an HTTP response.
pub struct ApiError(pub Error);

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

/// The document gives every operation the same errors, so a handler adds none of its own.
impl OperationOutput for ApiError {
    type Inner = Self;
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self.0 {
            Error::Unreadable(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Refused(_) => StatusCode::CONFLICT,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        problem(status, self.0.to_string())
    }
}

/// Gives axum's own refusals of a path or a method, which are plain text, the shape of all errors.
pub(super) async fn as_problem(response: Response) -> Response {
    let status = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), MAX_REJECTION_BYTES).await;
    let cause = match String::from_utf8_lossy(&text.unwrap_or_default()) {
        text if text.is_empty() => "the route does not take this method".into(),
        text => text.into_owned(),
    };
    problem(status, format!("{cause}; /openapi.json describes each route"))
}
