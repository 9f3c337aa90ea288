//! Stands in for an outside web service.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

const MAX_REQUESTS: usize = 500;

/// A request that a [`Listener`] got: its head in lower case but for the first line, and its body.
pub type Heard = (String, Value);

/// A web server on loopback that gives the scripted answers in turn, and then the last again.
pub struct Listener {
    pub url: String,
    heard: Arc<Mutex<Vec<Heard>>>,
}

impl Listener {
    /// Each answer is a status with any headers after it, and a body.
    pub fn new(script: &'static [(&'static str, &'static str)]) -> Self {
        Self::answering(|turn, _| {
            let (status, body) = script[turn.min(script.len() - 1)];
            (status.to_owned(), body.to_owned())
        })
    }

    /// `answer` gets the request's number and body, on a thread of its own.
    pub fn answering(
        answer: impl Fn(usize, &Value) -> (String, String) + Send + Sync + 'static,
    ) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let listener = Self {
            url: format!("http://{}/hook", socket.local_addr().unwrap()),
            heard: Default::default(),
        };
        let heard = listener.heard.clone();
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            let streams = socket.incoming().take(MAX_REQUESTS).flatten();
            let requests = streams.filter_map(|stream| Some((read(&stream)?, stream)));
            for (turn, (request, mut stream)) in requests.enumerate() {
                let answer = answer.clone();
                heard.lock().unwrap().push(request.clone());
                std::thread::spawn(move || {
                    let (status, body) = answer(turn, &request.1);
                    let head = format!(
                        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}",
                        body.len()
                    );
                    // The caller may have given up.
                    let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
                });
            }
        });
        listener
    }

    pub fn heard(&self) -> Vec<Heard> {
        self.heard.lock().unwrap().clone()
    }
}

/// A socket that refuses connections. It is bound, so that no other test can take its port.
pub fn closed_port() -> tokio::net::TcpSocket {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket
}

/// It is None if the caller was killed before it had sent the whole request.
fn read(stream: &TcpStream) -> Option<Heard> {
    let mut stream = BufReader::new(stream);
    let mut lines = Vec::new();
    while let Some(line) = Some(stream.by_ref().lines().next()?.ok()?).filter(|it| !it.is_empty()) {
        lines.push(line);
    }
    let head = format!("{}\n{}\n", lines[0], lines[1..].join("\n").to_lowercase());
    let length =
        head.split_once("content-length: ").map_or("0", |(_, rest)| rest.lines().next().unwrap());
    let mut body = vec![0; length.parse().unwrap()];
    stream.read_exact(&mut body).ok()?;
    Some((head, serde_json::from_slice(&body).unwrap_or_default()))
}
