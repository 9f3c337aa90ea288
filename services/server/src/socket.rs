//! Serves other commands on the data folder's socket while this process owns the folder.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Extension, Json, Router};
use belay_node::{DataFolder, Lock, Node};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::problem::ApiError;
use super::routes;
use super::runs::LocalCaller;

/// This pause before closing lets a caller that has only just connected send its request.
const CLOSING_GRACE: Duration = Duration::from_millis(50);

/// The server on the data folder's socket.
pub struct Socket {
    has_had_callers: Arc<AtomicBool>,
    closing: CancellationToken,
    server: JoinHandle<()>,
}

impl Socket {
    /// Starts to serve the command line's routes, without tokens.
    pub fn open(folder: &DataFolder, lock: &Lock, node: Arc<Node>) -> Result<Self> {
        let has_had_callers = Arc::new(AtomicBool::new(false));
        let closing = CancellationToken::new();
        let called = has_had_callers.clone();
        let listener = folder.listen(lock)?.tap_io(move |_| called.store(true, Ordering::Relaxed));
        // Only the socket has this route, since the caller must take the copy out of the data folder.
        let frozen = node.clone();
        let freeze = post(async move || frozen.freeze().await.map(Json).map_err(ApiError::from));
        let routes = Router::from(routes::shared())
            .route("/v1/freeze", freeze)
            .with_state(node)
            .layer(Extension(closing.clone()))
            .layer(Extension(LocalCaller));
        let server = tokio::spawn(super::serve(listener, None, routes, closing.clone()));
        Ok(Self { has_had_callers, closing, server })
    }

    /// Takes no new callers, and returns once those that came have had their answers.
    pub async fn close(&mut self, folder: &DataFolder) {
        folder.remove_socket();
        if self.has_had_callers.load(Ordering::Relaxed) {
            tokio::time::sleep(CLOSING_GRACE).await;
        }
        self.closing.cancel();
        let _ = (&mut self.server).await;
    }
}
