//! Accepts connections. `axum::serve` gives hyper no timer, and so would wait for a header for ever.

use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// This time starts when a connection is ready for a request, so it closes idle connections too.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// This bounds what hyper reads ahead on each connection, and so the size of a request's header.
const BUFFER_BYTES: usize = 128 << 10;

/// Serves the routes until `closing` is cancelled and the requests that have begun are answered.
pub async fn serve(mut listener: impl Listener, routes: Router, closing: CancellationToken) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let connections = TaskTracker::new();
    while let Some((stream, _)) = closing.run_until_cancelled(listener.accept()).await {
        let service = TowerToHyperService::new(routes.clone());
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        let closing = closing.clone();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            // An error here is the caller's, who has gone or stalled.
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}
