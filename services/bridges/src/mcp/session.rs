//! Opens a session with an MCP server, in the newest revision of the protocol that it speaks.

use std::ffi::OsStr;

use belay_spec::McpRunner;
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};

use super::http::HttpClient;
use crate::web;

pub(super) type Session = RunningService<RoleClient, ()>;

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error("{0}")]
    Settings(String),
    #[error("{program} cannot be started: {cause}")]
    Spawn { program: String, cause: std::io::Error },
    #[error("the MCP server did not open a session: {0}")]
    Handshake(Box<ClientInitializeError>),
}

/// A server that is a command gets the variables of this process for which `is_passed` holds.
pub(super) async fn open(
    server: &McpRunner,
    is_passed: impl Fn(&OsStr) -> bool,
) -> Result<Session, OpenError> {
    let newest_first = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let session = match connect(server, &is_passed, newest_first).await {
        // Some older servers exit or fail at a request that comes before `initialize`.
        Err(OpenError::Handshake(_)) => {
            connect(server, &is_passed, ClientLifecycleMode::Initialize).await?
        }
        session => session?,
    };
    if is_stateless(server, &session) {
        // rmcp learns from the list which arguments a call must repeat as headers.
        let _ = session.list_all_tools().await;
    }
    Ok(session)
}

/// Whether the server is reached over HTTP in a revision that has no sessions.
pub(super) fn is_stateless(server: &McpRunner, session: &Session) -> bool {
    server.url.is_some()
        && session.peer_info().is_some_and(|info| !info.protocol_version.has_initialize())
}

async fn connect(
    server: &McpRunner,
    is_passed: &impl Fn(&OsStr) -> bool,
    lifecycle: ClientLifecycleMode,
) -> Result<Session, OpenError> {
    let session = match (&server.url, &server.command[..]) {
        (Some(url), _) => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            let headers = web::secret_headers(&server.headers_env).map_err(OpenError::Settings)?;
            config.custom_headers = headers.iter().map(|(k, v)| (k.clone(), v.clone())).collect();
            // The caller opens a new session itself, as it does for a command.
            config.reinit_on_expired_session = false;
            let client = HttpClient(web::client_for(url).map_err(OpenError::Settings)?);
            let transport = StreamableHttpClientTransport::with_client(client, config);
            ().serve_with_lifecycle(transport, lifecycle).await
        }
        (None, [program, arguments @ ..]) => {
            let mut command = tokio::process::Command::new(&program.0);
            command.args(arguments.iter().map(|word| &word.0));
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_passed(name)));
            let child = TokioChildProcess::new(command)
                .map_err(|cause| OpenError::Spawn { program: program.0.clone(), cause })?;
            ().serve_with_lifecycle(child, lifecycle).await
        }
        (None, []) => return Err(OpenError::Settings("no MCP server is named".to_owned())),
    };
    session.map_err(|error| OpenError::Handshake(Box::new(error)))
}
