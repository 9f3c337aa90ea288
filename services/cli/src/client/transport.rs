//! One request and its answer, over the data folder's socket or the network.

use anyhow::{Context, Result};
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, Request, Response, StatusCode, header};
use belay_bridges::root_cause;
use belay_node::DataFolder;
use belay_protocol::TraceParent;
use belay_server::{TOKEN_VARIABLE, read_authorities};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tokio::net::UnixStream;

/// The variable that names a PEM file of private CAs, which are trusted beside the system's.
const CA_VARIABLE: &str = "BELAY_CA_FILE";

/// A request to a route under `/v1`.
pub struct ApiRequest {
    method: Method,
    /// The path and the query.
    target: String,
    headers: HeaderMap,
    body: Bytes,
}

/// The way to another process.
pub enum Transport {
    /// This does not use reqwest, which takes longer to read the system's certificates than most
    /// commands take in all.
    Socket(DataFolder),
    Network {
        http: reqwest::Client,
        base: String,
        token: Option<String>,
    },
}

/// Why a request got no answer.
pub struct NoResponse {
    pub cause: String,
    /// Whether the request may have arrived.
    pub was_sent: bool,
}

impl ApiRequest {
    pub fn get(path: &[&str]) -> Self {
        let parts =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, NON_ALPHANUMERIC)));
        Self {
            method: Method::GET,
            target: format!("/v1{}?", parts.collect::<String>()),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    pub fn post(path: &[&str]) -> Self {
        Self { method: Method::POST, ..Self::get(path) }
    }

    /// Adds the fields of `options` to the query.
    pub fn query(mut self, options: &impl Serialize) -> Self {
        self.target += &serde_urlencoded::to_string(options).expect("options are flat");
        self.target.push('&');
        self
    }

    /// Makes the request a part of a trace.
    pub fn within(mut self, trace: Option<TraceParent>) -> Self {
        if let Some(Ok(trace)) = trace.map(|trace| String::from(trace).try_into()) {
            self.headers.insert("traceparent", trace);
        }
        self
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("keys are strings").into(), ..self }
    }
}

impl Transport {
    /// Goes over the network, with the token from the environment.
    pub fn to(url: &str) -> Result<Self> {
        let base = match url.contains("://") {
            true => url.trim_end_matches('/').to_owned(),
            false => format!("http://{url}"),
        };
        reqwest::Url::parse(&base)
            .with_context(|| format!("--server {url} is not a web address"))?;
        let ca_file = std::env::var_os(CA_VARIABLE).filter(|path| !path.is_empty());
        let authorities = ca_file.map(|path| read_authorities(path.as_ref()).context(CA_VARIABLE));
        let authorities = authorities.transpose()?.unwrap_or_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_merge(authorities).build()?;
        let token = std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned());
        Ok(Self::Network { http, base, token })
    }

    /// Names the other end, for errors.
    pub fn peer(&self) -> String {
        match self {
            Self::Socket(folder) => folder.path().display().to_string(),
            Self::Network { base, .. } => base.clone(),
        }
    }

    /// Sends one request, and reads the whole response.
    pub async fn exchange(&self, request: ApiRequest) -> Result<(StatusCode, Bytes), NoResponse> {
        let response = self.open(request).await?;
        let status = response.status();
        let body = response.collect().await.map_err(|cause| NoResponse {
            cause: anyhow::Error::from(cause).root_cause().to_string(),
            was_sent: true,
        })?;
        Ok((status, body.to_bytes()))
    }

    /// Returns as soon as the response has begun.
    pub async fn open(
        &self,
        ApiRequest { method, target, headers, body }: ApiRequest,
    ) -> Result<Response<Body>, NoResponse> {
        match self {
            Self::Socket(folder) => {
                // Each request gets a new connection, so one that fails to connect has surely not arrived.
                let no_response = |cause: String, was_sent| NoResponse { cause, was_sent };
                let connected = UnixStream::connect(folder.socket()).await;
                let stream = connected.map_err(|cause| no_response(cause.to_string(), false))?;
                let exchange = async {
                    let request = Request::builder().method(method).uri(target);
                    let mut request =
                        request.header(header::HOST, "localhost").body(Full::new(body))?;
                    request.headers_mut().extend(headers);
                    let (mut sender, connection) =
                        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
                    tokio::spawn(connection);
                    anyhow::Ok(sender.send_request(request).await?.map(Body::new))
                };
                exchange.await.map_err(|cause| no_response(cause.root_cause().to_string(), true))
            }
            Self::Network { http, base, token } => {
                let request =
                    http.request(method, format!("{base}{target}")).headers(headers).body(body);
                let request = token.iter().fold(request, reqwest::RequestBuilder::bearer_auth);
                let response = request.send().await.map_err(|error| NoResponse {
                    was_sent: !error.is_connect(),
                    cause: match root_cause(error) {
                        cause if cause.contains("certificate verify failed") => format!(
                            "its certificate is not trusted for that name (for a private CA, set {CA_VARIABLE})"
                        ),
                        cause => cause,
                    },
                })?;
                Ok(Response::<reqwest::Body>::from(response).map(Body::new))
            }
        }
    }
}
