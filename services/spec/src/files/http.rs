//! The format of a contract's `run.http`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::even_null;

/// A service that takes each call as an HTTP request. Expressions see `input`, `key` and `run.id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpRunner {
    /// The address. Its path and its query may hold ${…} expressions.
    pub url: String,
    /// The HTTP method, which is POST by default.
    pub method: Option<String>,
    /// Parameters to add to the address. A null is left out, and a list repeats its name.
    #[serde(default)]
    pub query: IndexMap<String, Value>,
    /// Headers, whose values may hold expressions. A null is left out.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// Headers whose values are secret: each names the environment variable that holds it.
    #[serde(default)]
    pub headers_env: IndexMap<String, String>,
    /// The body, or null for none. By default it is the input, except for GET, HEAD, DELETE,
    /// OPTIONS and TRACE.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
    /// The call's output, made from the reply's `status`, `headers` and `body`. By default it is
    /// the body.
    pub output: Option<Value>,
    /// How to log in to the service.
    pub auth: Option<HttpAuth>,
}

/// A login. Give exactly one of `basic` and `oauth`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpAuth {
    pub basic: Option<BasicAuth>,
    pub oauth: Option<ClientCredentials>,
}

/// HTTP basic authentication. Give either `username` or `username_env`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BasicAuth {
    pub username: Option<String>,
    /// The environment variable that holds the user's name, or a key that stands in its place.
    pub username_env: Option<String>,
    /// The environment variable that holds the password. Without it, the password is empty.
    pub password_env: Option<String>,
}

/// OAuth 2.0 client credentials. Give either `client_id` or `client_id_env`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientCredentials {
    /// The address that issues access tokens.
    pub token_url: String,
    pub client_id: Option<String>,
    /// The environment variable that holds the client's id.
    pub client_id_env: Option<String>,
    /// The environment variable that holds the client's secret.
    pub client_secret_env: String,
    /// The scopes to ask for, separated by spaces.
    pub scope: Option<String>,
    /// Further fields of the token request, such as `audience`.
    #[serde(default)]
    pub params: IndexMap<String, String>,
    /// Where the token request carries the client's id and secret.
    #[serde(default)]
    pub credentials_in: CredentialsPlace,
}

/// Where a token request carries the client's id and secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CredentialsPlace {
    /// As basic authentication, which every conforming server takes.
    #[default]
    Header,
    /// As the fields `client_id` and `client_secret`.
    Body,
}

impl HttpRunner {
    /// Lists the environment variables that hold the service's secrets.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let of_login = self.auth.iter().flat_map(HttpAuth::variables).map(|(_, name)| name);
        self.headers_env.values().map(String::as_str).chain(of_login)
    }
}

impl HttpAuth {
    /// Lists the login's environment variables, each with the JSON pointer to where it is named.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let basic = self.basic.as_ref();
        let oauth = self.oauth.as_ref();
        let named = [
            ("/basic/username_env", basic.and_then(|it| it.username_env.as_deref())),
            ("/basic/password_env", basic.and_then(|it| it.password_env.as_deref())),
            ("/oauth/client_id_env", oauth.and_then(|it| it.client_id_env.as_deref())),
            ("/oauth/client_secret_env", oauth.map(|it| it.client_secret_env.as_str())),
        ];
        named.into_iter().filter_map(|(at, name)| Some((at, name?)))
    }
}
