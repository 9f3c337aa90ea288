//! The options of `belay serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use belay_node::{Role, Roles};
use belay_server::Origin;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

const ROLES: [Role; 3] = [Role::Orchestrator, Role::Worker, Role::Api];

#[derive(Args)]
pub struct Serve {
    /// What this process does. Only on Kafka can orchestrator and worker be apart
    #[arg(long, value_delimiter = ',', default_value = "orchestrator,worker,api", value_parser = PossibleValuesParser::new(ROLES.map(Role::name)).try_map(role))]
    roles: Vec<Role>,
    /// On Kafka, the only agents that this worker serves [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    agents: Vec<String>,
    /// Any address but loopback needs BELAY_TOKENS_FILE, BELAY_TOKEN or [oidc] [default: 127.0.0.1:7700, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// The names that callers may know this server by, as behind a proxy. It needs tokens or logins
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub hosts: Vec<String>,
    /// The web origins whose pages may call this server, such as https://app.example [default: none]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub origins: Vec<Origin>,
    /// Serve HTTPS with the certificate chain in this PEM file. It is read again when it changes
    #[arg(long, value_name = "FILE", env = "BELAY_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE", env = "BELAY_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

impl Serve {
    pub fn roles(&self) -> Roles {
        Roles { roles: self.roles.clone(), agents: self.agents.clone() }
    }
}

fn role(name: String) -> Result<Role, &'static str> {
    ROLES.into_iter().find(|role| role.name() == name).ok_or("there is no such role")
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "write it as 127.0.0.1:7700")
}
