//! What handlers return. The type of each reply also describes it in the OpenAPI document.

use aide::generate::GenContext;
use aide::openapi::{self, MediaType, Operation, SchemaObject, StatusCode};
use aide::{OperationOutput, UseApi};
use axum::Json;
use axum::response::{IntoResponse, Response};
use belay_node::Error;
use schemars::{Schema, json_schema};
use serde::Serialize;

use super::problem::ApiError;

/// A `T` that has been written as JSON, or an error.
pub type ApiResult<T> = Described<Json<T>>;

/// A response that the document describes as `D` says, or an error.
pub(super) type Described<D> = Result<UseApi<Response, D>, ApiError>;

/// The responses of an operation, each with its status code.
pub(super) type Responses = Vec<(Option<StatusCode>, openapi::Response)>;

/// Writes the value at once, so that a large one can be written on a blocking thread.
pub fn reply<T: Serialize>(value: T) -> ApiResult<T> {
    described(Json(value))
}

/// Returns a response whose description is in the handler's return type.
pub(super) fn described<D>(response: impl IntoResponse) -> Described<D> {
    Ok(response.into_response().into())
}

/// Does work that can take long, away from the threads that answer requests.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}

/// Describes one response, with a schema for each of its media types.
pub(super) fn response<const N: usize>(
    status: u16,
    description: &str,
    content: [(&str, Schema); N],
) -> (Option<StatusCode>, openapi::Response) {
    let content = content.map(|(kind, schema)| (kind.to_owned(), media_type(schema))).into();
    let response =
        openapi::Response { description: description.into(), content, ..Default::default() };
    (Some(StatusCode::Code(status)), response)
}

/// Describes a body that has this schema.
pub(super) fn media_type(json_schema: Schema) -> MediaType {
    let schema = SchemaObject { json_schema, example: None, external_docs: None };
    MediaType { schema: Some(schema), ..Default::default() }
}

/// The schema of a body that is not JSON.
pub(super) fn text_schema() -> Schema {
    json_schema!({"type": "string"})
}

/// Describes a reply in plain text.
pub(super) struct PlainText;

impl OperationOutput for PlainText {
    type Inner = Self;

    fn inferred_responses(_: &mut GenContext, _: &mut Operation) -> Responses {
        vec![response(200, "Text", [("text/plain", text_schema())])]
    }
}
