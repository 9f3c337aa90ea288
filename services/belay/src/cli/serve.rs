//! The options of `belay serve`.

use std::net::SocketAddr;

use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct Serve {
    /// What this process does. Only on Kafka can orchestrator and worker be apart
    #[arg(long, value_delimiter = ',', default_value = "orchestrator,worker,api")]
    pub roles: Vec<Role>,
    /// On Kafka, the only agents that this worker serves [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub agents: Vec<String>,
    /// Any address but loopback needs BELAY_TOKENS_FILE or BELAY_TOKEN [default: 127.0.0.1:7700, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// The names that callers may know this server by, as behind a proxy. It needs tokens
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub hosts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Orchestrator,
    Worker,
    Api,
}

impl Serve {
    pub fn serves(&self, agent: &String) -> bool {
        self.roles.contains(&Role::Worker)
            && (self.agents.is_empty() || self.agents.contains(agent))
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost:", "127.0.0.1:").parse().map_err(|_| "write it as 127.0.0.1:7700")
}
