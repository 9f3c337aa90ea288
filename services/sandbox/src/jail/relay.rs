//! Carries each connection made to a door on to its endpoint.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::names::Names;
use crate::settings::Endpoint;

/// Any more wait their turn.
const MAX_CONNECTIONS: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For what a command sent just before it ended.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Relay {
    connections: Vec<(Arc<Connection>, JoinHandle<()>)>,
    unreached: Names,
}

struct Connection {
    inside: TcpStream,
    /// Set once: by connecting, by failing to, or by the end of the call.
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
            let carried = connection.clone();
            let endpoint = endpoint.clone();
            let thread = thread::Builder::new().spawn(move || carried.carry(&endpoint))?;
            self.connections.push((connection, thread));
        }
        Ok(())
    }

    /// Ends every connection, and says which endpoints could not be reached.
    pub fn finish(mut self) -> Names {
        let deadline = Instant::now() + LAST_WORDS;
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
    fn carry(&self, endpoint: &Endpoint) {
        let connected = connect(endpoint).map_err(|cause| format!("{endpoint} ({cause})"));
        if let Ok(outside) = self.outside.get_or_init(|| connected) {
            thread::scope(|scope| {
                scope.spawn(|| pour(outside, &self.inside));
                pour(&self.inside, outside);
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

fn pour(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = to.set_nodelay(true);
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    let _ = to.shutdown(how);
}
