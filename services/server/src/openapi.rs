//! The OpenAPI document, which `aide` gathers while the routes are built.

use std::collections::BTreeSet;
use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::generate;
use aide::openapi::{OpenApi, Parameter};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router};
use belay_node::Error;
use belay_protocol::text::one_line;
use belay_spec::suggest::choose_among;
use schemars::generate::SchemaSettings;
use schemars::transform::ReplaceBoolSchemas;
use serde_json::{Map, Value, json};

use super::extract::Query;
use super::gate::PROBES;
use super::problem::{ApiError, Problem};
use super::reply::{ApiResult, reply};

const ABOUT: &str = "The API of `belay serve`. If the server has tokens or logins, GET needs a viewer and \
    POST an operator, but `/v1/workers` a worker. A role may be limited to some workflows. \
    Every error has an `error` with `code`, `name` and `message`.";
const ERRORS: &str = "400 for what cannot be read, 401 without a known token, 403 for too weak a role, another workflow, a \
    group that is not asked, a foreign host or another site, 404, 405, 408 for a body that stalls, 409 for a refused command, \
    413, or 503 when it is worth trying again";

/// The finished document.
pub(super) struct Document {
    pub json: Map<String, Value>,
    /// The names of all routes' query options.
    pub options: BTreeSet<String>,
}

/// Builds routes, and adds them to `api`. They must be built in here, since `aide` keeps the schemas
/// that they name in a context of this thread.
pub(super) fn describe<S: Clone + Send + Sync + 'static>(
    api: &mut OpenApi,
    build: impl FnOnce() -> ApiRouter<S>,
) -> Router<S> {
    generate::reset_context();
    generate::on_error(|error| panic!("a route's description contradicts itself: {error}"));
    // Some generators of clients cannot read the schema `true`.
    let mut replace_true = ReplaceBoolSchemas::default();
    replace_true.skip_additional_properties = true;
    let settings = SchemaSettings::draft2020_12().for_serialize().with_transform(replace_true);
    let settings = settings.with(|it| it.definitions_path = "/components/schemas".into());
    generate::in_context(|context| {
        context.schema = settings.into_generator();
        context.schema.subschema_for::<Problem>();
    });
    build().finish_api(api)
}

impl Document {
    /// Adds what holds for every route: who may call it, and how it fails.
    pub fn new(api: &OpenApi) -> Self {
        let parameters = api.operations().flat_map(|(_, _, operation)| &operation.parameters);
        let options = parameters.filter_map(|parameter| match parameter.as_item()? {
            Parameter::Query { parameter_data, .. } => Some(parameter_data.name.clone()),
            _ => None,
        });

        let mut json = json!(api);
        json["info"] = json!({
            "title": "Belay",
            "version": env!("CARGO_PKG_VERSION"),
            "description": ABOUT,
            "license": {"name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE")},
        });
        json["security"] = json!([{"token": []}, {}]);
        let components = &mut json["components"];
        components["schemas"].as_object_mut().into_iter().for_each(Map::sort_keys);
        components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
        components["responses"]["Problem"] = json!({
            "description": ERRORS,
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
        });
        for path in PROBES {
            json["paths"][path]["get"]["security"] = json!([]);
        }
        for (path, method, _) in api.operations() {
            let responses = &mut json["paths"][path][method]["responses"];
            responses["default"] = json!({"$ref": "#/components/responses/Problem"});
            if responses.get("200").is_some_and(|it| it["description"] == "") {
                responses["200"]["description"] = "Success".into();
            }
        }
        let json = serde_json::from_value(json).expect("a document is an object");
        Self { json, options: options.collect() }
    }
}

pub(super) async fn document(
    Extension(document): Extension<Arc<Document>>,
) -> ApiResult<Map<String, Value>> {
    reply(document.json.clone())
}

/// Refuses a query option that no route has, since a mistyped filter would otherwise choose every run.
pub(super) async fn refuse_unknown_options(
    Extension(document): Extension<Arc<Document>>,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some((name, _)) = given.iter().find(|(name, _)| !document.options.contains(name)) else {
        return Ok(next.run(request).await);
    };
    let choices = choose_among(name, document.options.iter().map(String::as_str));
    Err(Error::Unreadable(format!("there is no option `{}`; {choices}", one_line(name, 80))).into())
}
