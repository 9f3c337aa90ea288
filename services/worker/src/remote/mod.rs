//! Remote workers: agent processes that run elsewhere, with their pipes carried over HTTP.
//!
//! A [`Connection`] stands in for one process of a pool. So claims, timeouts and every line of the
//! protocol work as they do for a process that Belay starts.
//!
//! Invariant: a connection that may hold a call is reported as gone only once its worker has said
//! that the process has ended, or once its lease has expired. The worker ends the process before then.

mod connection;
mod input;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

pub use connection::{Connection, LEASE};

/// A node takes this many connections at a time.
const MAX_CONNECTIONS: usize = 1024;

/// Why a remote worker's request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    #[error("`{0}` has no contract with `run: {{remote: true}}`; add that, or name another agent")]
    NotRemote(String),
    #[error("{MAX_CONNECTIONS} remote processes are connected; stop one, or ask another node")]
    Full,
    #[error("Belay is stopping; try again, or ask another node")]
    Stopping,
    #[error(
        "the connection has ended; end the agent's process, report its exit, and connect again"
    )]
    Ended,
    #[error("the offset is not in the stream, which is at {0}; send the number of bytes so far")]
    WrongOffset(u64),
}

/// The agents that remote workers may serve here, and their connections.
#[derive(Default)]
pub(crate) struct Registry {
    /// How many calls a process of each remote agent takes at once.
    pub concurrency: HashMap<String, usize>,
    connections: HashMap<String, Weak<Connection>>,
}

impl Registry {
    /// Says whether one more process of the agent may connect.
    pub fn admit(&mut self, agent: &str) -> Result<(), RemoteError> {
        if !self.concurrency.contains_key(agent) {
            return Err(RemoteError::NotRemote(agent.to_owned()));
        }
        self.connections.retain(|_, connection| connection.strong_count() > 0);
        if self.connections.len() >= MAX_CONNECTIONS { Err(RemoteError::Full) } else { Ok(()) }
    }

    pub fn insert(&mut self, id: String, connection: &Arc<Connection>) {
        self.connections.insert(id, Arc::downgrade(connection));
    }

    pub fn get(&self, id: &str) -> Option<Arc<Connection>> {
        self.connections.get(id)?.upgrade()
    }

    /// How many calls the agent's connections can hold together, or None if it is not remote.
    pub fn slots(&self, agent: &str) -> Option<usize> {
        let concurrency = self.concurrency.get(agent)?;
        let all = self.connections.values().filter_map(Weak::upgrade);
        Some(concurrency * all.filter(|it| it.takes_calls_of(agent)).count())
    }
}
