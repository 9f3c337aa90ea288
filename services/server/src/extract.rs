//! What handlers take from a request's path, query and headers. The type of each argument also
//! describes it in the OpenAPI document.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema};
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use belay_node::{Error, Node};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::problem::ApiError;

/// The node that answers the request.
pub type NodeState = State<Arc<Node>>;

/// The query's options. Use it in place of axum's, which the document would describe as required.
pub struct Query<T>(pub T);

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct RunPath {
    /// The run's id, percent-encoded.
    #[schemars(length(min = 1))]
    pub run: String,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct WorkflowPath {
    #[schemars(length(min = 1))]
    pub workflow: String,
}

/// The schema of what a request may send. It differs from that of a reply, in which even a field
/// that is null is always present.
pub(super) fn request_schema<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>()
}

/// Adds an optional header to an operation's description.
pub(super) fn describe_header(
    context: &mut GenContext,
    operation: &mut Operation,
    name: &str,
    description: &str,
) {
    let schema =
        json_schema!({"properties": {(name): {"type": "string", "description": description}}});
    let parameters = parameters_from_schema(context, schema, ParamLocation::Header);
    add_parameters(context, operation, parameters);
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = axum::extract::Query::try_from_uri(&parts.uri).map_err(|cause| {
            Error::Unreadable(format!("{}; /openapi.json describes each route", cause.body_text()))
        })?;
        Ok(Self(query.0))
    }
}

impl<T: JsonSchema> OperationInput for Query<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        // An option can be left out, but cannot be null.
        let mut remove_null = RecursiveTransform(|schema: &mut Schema| {
            if let Some(Value::Array(choices)) = schema.get_mut("enum") {
                choices.retain(|choice| !choice.is_null());
            }
        });
        let mut schema = request_schema::<T>();
        remove_null.transform(&mut schema);
        let parameters = parameters_from_schema(context, schema, ParamLocation::Query);
        add_parameters(context, operation, parameters);
    }
}
