//! A TCP proxy on loopback, which spreads connections over servers and can break them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

/// Sees each piece of traffic, in either direction, and says whether to pass it on. If not, the
/// connection is closed.
type Filter = dyn Fn(&str) -> bool + Send + Sync;

/// Gives each new connection to the next of the servers, and returns the proxy's address.
pub fn start(
    servers: Vec<String>,
    filter: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let filter: Arc<Filter> = Arc::new(filter);
    std::thread::spawn(move || {
        for (client, server) in listener.incoming().zip(servers.iter().cycle()) {
            let (Ok(client), Ok(server)) = (client, TcpStream::connect(server)) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let ends = [from, to].map(|end| end.try_clone().unwrap());
                let filter = filter.clone();
                std::thread::spawn(move || forward(ends, &*filter));
            }
        }
    });
    address
}

fn forward([mut from, mut to]: [TcpStream; 2], filter: &Filter) {
    let mut buffer = vec![0; 1 << 16];
    let _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let piece = &buffer[..count];
        if !filter(&String::from_utf8_lossy(piece)) || to.write_all(piece).is_err() {
            break;
        }
    }
    let _ = [from, to].map(|end| end.shutdown(Shutdown::Both));
}
