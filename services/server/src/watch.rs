//! Notices changes to the files that `serve` reads again while it runs.

use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(400);

/// Calls `take` each time that `read` gives something other than `taken`. That must first hold for
/// two looks in a row, so that a file is seldom taken while it is being written.
pub(super) fn follow<T: PartialEq + Send + 'static>(
    mut taken: T,
    read: impl Fn() -> T + Send + 'static,
    mut take: impl FnMut(&T) + Send + 'static,
) {
    tokio::spawn(async move {
        let mut seen = None;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = read();
            if now != taken && seen.as_ref() == Some(&now) {
                take(&now);
                taken = now;
                seen = None;
            } else {
                seen = Some(now);
            }
        }
    });
}
