//! Bounds the memory that request bodies hold, so that a slow one takes only what it has sent.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

/// This much of each body is not counted, so that ordinary commands never wait for memory.
const FREE_BYTES: usize = 64 << 10;

/// The memory that all bodies share.
pub(super) struct Budget {
    bytes: Semaphore,
    /// Bodies that each hold a part of the bytes could wait for each other for ever, so the one
    /// body that holds this permit may go over the budget.
    overdraft: Semaphore,
    waiting: AtomicUsize,
}

/// One body's part, which is given back when it is dropped.
pub(super) struct Reservation<'a> {
    budget: &'a Budget,
    bytes: Option<SemaphorePermit<'a>>,
    overdraft: Option<SemaphorePermit<'a>>,
}

/// Counts a body as waiting, also if its request is dropped meanwhile.
struct Waiting<'a>(&'a AtomicUsize);

impl Budget {
    pub const fn new(bytes: usize) -> Self {
        Self {
            bytes: Semaphore::const_new(bytes),
            overdraft: Semaphore::const_new(1),
            waiting: AtomicUsize::new(0),
        }
    }

    /// Starts an empty reservation for one body.
    pub fn reservation(&self) -> Reservation<'_> {
        Reservation { budget: self, bytes: None, overdraft: None }
    }
}

impl Reservation<'_> {
    /// Returns once the body may hold this many bytes in all.
    pub async fn grow_to(&mut self, bytes: usize) {
        let held = FREE_BYTES + self.bytes.as_ref().map_or(0, SemaphorePermit::num_permits);
        if bytes <= held || self.overdraft.is_some() {
            return;
        }
        let budget = self.budget;
        let more = u32::try_from(bytes - held).unwrap_or(u32::MAX);
        let more = match budget.bytes.try_acquire_many(more) {
            Ok(more) => more,
            Err(_) => {
                budget.waiting.fetch_add(1, Ordering::Relaxed);
                let _waiting = Waiting(&budget.waiting);
                tokio::select! {
                    Ok(more) = budget.bytes.acquire_many(more) => more,
                    overdraft = budget.overdraft.acquire() => return self.overdraft = overdraft.ok(),
                }
            }
        };
        match &mut self.bytes {
            Some(bytes) => bytes.merge(more),
            none => *none = Some(more),
        }
    }

    /// Whether this body holds memory while another waits for some.
    pub fn is_blocking_others(&self) -> bool {
        let holds_room = self.bytes.is_some() || self.overdraft.is_some();
        holds_room && self.budget.waiting.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn past_the_budget_one_body_goes_on_and_the_others_wait_for_room() {
        let budget = Budget::new(100);
        let [mut first, mut second, mut third] = [(); 3].map(|()| budget.reservation());
        let grows = |reservation: &mut Reservation, bytes| {
            reservation.grow_to(FREE_BYTES + bytes).now_or_never().is_some()
        };
        assert!(grows(&mut first, 50) && grows(&mut second, 50));
        assert!(grows(&mut first, 1000) && grows(&mut third, 0));
        assert!(!grows(&mut second, 51) && !first.is_blocking_others());

        let mut waiting = Box::pin(second.grow_to(FREE_BYTES + 60));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(first.is_blocking_others() && !third.is_blocking_others());
        drop(first);
        assert!(waiting.now_or_never().is_some());
    }
}
