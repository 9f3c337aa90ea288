//! Follows one run as it goes, in this process or through another.

use std::cell::Cell;

use anyhow::{Result, bail};
use belay_node::{MAX_PAGE, StreamItem};
use futures_util::StreamExt;
use sse_stream::{Sse, SseStream};

use super::remote::Remote;
use super::transport::ApiRequest;
use super::{Access, Client};

impl Client {
    /// Shows each message of a run's stream, and keeps the number of the last event in `after`. It
    /// returns once the run has ended, or once no process is left that could move it on.
    pub async fn follow(
        &self,
        run_id: &str,
        deltas: bool,
        after: &Cell<i64>,
        show: impl Fn(&StreamItem) -> Result<()>,
    ) -> Result<()> {
        // It returns whether more may follow.
        let take = &|item: StreamItem| {
            if let StreamItem::Event(event) = &item {
                after.set(event.seq);
            }
            show(&item).map(|()| !matches!(item, StreamItem::End))
        };
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => {
                    let request = ApiRequest::get(&["runs", run_id, "stream"]);
                    let request =
                        request.query(&[("after", after.get())]).query(&[("deltas", deltas)]);
                    follow_remote(remote, request, take).await
                }
                Access::Own(owner) => {
                    let mut stream = owner.node.follow(run_id, after.get(), deltas).await?;
                    loop {
                        for item in stream.next().await? {
                            if !take(item)? {
                                return Ok(());
                            }
                        }
                    }
                }
                Access::Snapshot(views) => loop {
                    let page = views.events(run_id, after.get(), MAX_PAGE)?;
                    page.lines
                        .into_iter()
                        .try_for_each(|it| take(StreamItem::Event(it)).map(drop))?;
                    if page.next.is_none() {
                        return Ok(());
                    }
                },
            }
        })
        .await
    }
}

async fn follow_remote(
    remote: &Remote,
    request: ApiRequest,
    take: impl Fn(StreamItem) -> Result<bool>,
) -> Result<()> {
    let mut messages = SseStream::new(remote.open(request).await?);
    while let Some(Ok(Sse { event, data, .. })) = messages.next().await {
        let Some(data) = data else { continue };
        let item = match event.as_deref() {
            None => StreamItem::Event(serde_json::from_str(&data)?),
            Some("delta") => StreamItem::Delta(serde_json::from_str(&data)?),
            Some("missed") => StreamItem::Missed(serde_json::from_str(&data)?),
            Some("end") => StreamItem::End,
            Some("failure") => bail!(serde_json::from_str::<String>(&data)?),
            Some(_) => continue,
        };
        if !take(item)? {
            return Ok(());
        }
    }
    Err(remote.unreachable("its stream broke off".to_owned()))
}
