//! What the routes keep between requests. Nothing is read until one of them needs it.

use std::sync::{Arc, Mutex, PoisonError};

use belay_node::{DataFolder, Error, Node, Views};
use belay_sensors::Browser;
use belay_triage::{History, PlantSettings, Storage};

use crate::readings;
use crate::tickets::index::TicketIndex;

/// The history, the tickets and the readings, as one node has them.
#[derive(Default)]
pub struct Workbench {
    history: Mutex<Option<History>>,
    /// It is locked only after `history`.
    tickets: Mutex<Option<TicketIndex>>,
    readings: Mutex<Option<Browser>>,
}

impl Workbench {
    /// Does blocking work on the history as it is now.
    pub async fn with_history<T: Send + 'static>(
        self: &Arc<Self>,
        node: &Arc<Node>,
        work: impl FnOnce(&History, &Views) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let views = node.views().await.clone();
        let workbench = self.clone();
        let node = node.clone();
        blocking(move || {
            with_opened(
                &workbench.history,
                || open_history(&node),
                |history| {
                    history.catch_up().map_err(Error::unavailable)?;
                    work(history, &views)
                },
            )
        })
        .await
    }

    /// Does blocking work on the tickets and the history as they are now.
    pub async fn with_tickets<T: Send + 'static>(
        self: &Arc<Self>,
        node: &Arc<Node>,
        work: impl FnOnce(&TicketIndex, &History) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let workbench = self.clone();
        let watched = node.clone();
        self.with_history(node, move |history, views| {
            with_opened(
                &workbench.tickets,
                || Ok(TicketIndex::new(&watched)),
                |index| {
                    index.catch_up(views, history)?;
                    work(index, history)
                },
            )
        })
        .await
    }

    /// Does blocking work on the readings of an asset, whose id and aliases it is given.
    pub async fn with_readings<T: Send + 'static>(
        self: &Arc<Self>,
        node: &Arc<Node>,
        asset: String,
        work: impl FnOnce(&mut Browser, &[String]) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let names = self.with_history(node, move |history, _| Ok(history.names(&asset))).await?;
        let workbench = self.clone();
        let node = node.clone();
        let open = move || Browser::new(readings::context_in(&node)?);
        blocking(move || with_opened(&workbench.readings, open, |it| work(it, &names))).await
    }
}

fn open_history(node: &Node) -> anyhow::Result<History> {
    let storage = Storage {
        data: DataFolder::open(&node.config)?.path().to_owned(),
        brokers: node.config.feeds()?,
        keys: node.project().settings.storage.keys()?,
    };
    History::open(&storage, PlantSettings::load(&node.config.project)?)
}

/// Opens what the slot holds, unless an earlier request has. After a panic it is opened afresh.
fn with_opened<S, T>(
    slot: &Mutex<Option<S>>,
    open: impl FnOnce() -> anyhow::Result<S>,
    work: impl FnOnce(&mut S) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
    let mut state = slot.take().map_or_else(open, Ok).map_err(Error::unavailable)?;
    let outcome = work(&mut state);
    *slot = Some(state);
    outcome
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::unavailable)?
}
