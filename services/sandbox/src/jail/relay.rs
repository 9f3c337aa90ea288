//! Relays each connection to a port forward on to its endpoint.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::settings::Endpoint;
use crate::short_list::ShortList;

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to go on relaying what a command sent just before it ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Relay {
    connections: Vec<(Arc<Connection>, JoinHandle<()>)>,
    unreached: ShortList,
}

struct Connection {
    inside: TcpStream,
    /// This is set once, when connecting succeeds or fails, or when the call ends.
    outside: OnceLock<Result<TcpStream, String>>,
    has_sent_all: AtomicBool,
}

impl Relay {
    pub fn has_room(&mut self) -> bool {
        for (done, _) in self.connections.extract_if(.., |(_, thread)| thread.is_finished()) {
            self.unreached.extend(done.outside.get().and_then(|it| it.as_ref().err().cloned()));
        }
        self.connections.len() < MAX_CONNECTIONS
    }

    /// Takes the connections that wait at a listener, which must not block.
    pub fn accept(&mut self, listener: &TcpListener, endpoint: &Endpoint) -> io::Result<()> {
        while self.has_room()
            && let Ok((inside, _)) = listener.accept()
        {
            let outside = OnceLock::new();
            let has_sent_all = AtomicBool::new(false);
            let connection = Arc::new(Connection { inside, outside, has_sent_all });
            let relayed = connection.clone();
            let endpoint = endpoint.clone();
            let thread = thread::Builder::new().spawn(move || relayed.relay(&endpoint))?;
            self.connections.push((connection, thread));
        }
        Ok(())
    }

    /// Ends every connection, and says which endpoints could not be reached.
    pub fn finish(mut self) -> ShortList {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        let is_sending = |(it, _): &(Arc<Connection>, _)| !it.has_sent_all.load(Ordering::SeqCst);
        while self.connections.iter().any(is_sending) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let failures = self.connections.iter().filter_map(|it| it.0.outside.get()?.as_ref().err());
        self.unreached.extend(failures.cloned());
        std::mem::take(&mut self.unreached)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        for (connection, _) in &self.connections {
            let _ = connection.inside.shutdown(Shutdown::Both);
            if let Ok(outside) = connection.outside.get_or_init(|| Err(String::new())) {
                let _ = outside.shutdown(Shutdown::Both);
            }
        }
    }
}

impl Connection {
    fn relay(&self, endpoint: &Endpoint) {
        let connected = connect(endpoint).map_err(|cause| format!("{endpoint} ({cause})"));
        if let Ok(outside) = self.outside.get_or_init(|| connected) {
            thread::scope(|scope| {
                scope.spawn(|| pipe(outside, &self.inside));
                pipe(&self.inside, outside);
                self.has_sent_all.store(true, Ordering::SeqCst);
            });
        }
        self.has_sent_all.store(true, Ordering::SeqCst);
        let _ = self.inside.shutdown(Shutdown::Both);
    }
}

fn connect(Endpoint { host, port }: &Endpoint) -> io::Result<TcpStream> {
    let mut last = Err(ErrorKind::NotFound.into());
    for address in (host.as_str(), *port).to_socket_addrs()? {
        last = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
        if last.is_ok() {
            break;
        }
    }
    last
}

fn pipe(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    let _ = to.shutdown(how);
}
