//! Accepts connections. `axum::serve` gives hyper no timer, and so would wait for a header for ever.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::tls::Tls;

/// This time starts when a connection is ready for a request, so it closes idle connections too.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// This bounds what hyper reads ahead on each connection, and so the size of a request's header.
const BUFFER_BYTES: usize = 128 << 10;

/// Serves the routes until `closing` is cancelled and the requests that have begun are answered.
pub async fn serve(
    mut listener: impl Listener,
    tls: Option<Tls>,
    routes: Router,
    closing: CancellationToken,
) {
    let connections = TaskTracker::new();
    while let Some((stream, _)) = closing.run_until_cancelled(listener.accept()).await {
        let routes = routes.clone();
        let closing = closing.clone();
        match tls.clone() {
            None => connections.spawn(answer(stream, routes, closing)),
            // The handshake is in the connection's own task, so a slow caller holds up no other.
            Some(tls) => connections.spawn(async move {
                if let Some(stream) = tls.accept(stream).await {
                    answer(stream, routes, closing).await;
                }
            }),
        };
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Router,
    closing: CancellationToken,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let service = TowerToHyperService::new(routes);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    // An error here is the caller's, who has gone or stalled.
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
