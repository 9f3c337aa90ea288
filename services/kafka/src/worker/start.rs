//! Decides from the committed offsets where a worker begins in a partition.

use belay_orchestrator::replica::TaskFences;

/// Where a worker begins in a partition.
#[derive(Debug, PartialEq)]
pub(super) struct Start {
    pub offset: i64,
    /// An earlier worker may have started the tasks below this.
    pub inherited_below: i64,
    /// Whether the workers' group has this offset, and the agent's group its copy.
    pub is_in_place: bool,
    pub fences: TaskFences,
}

/// A committed offset.
#[derive(Default)]
pub(super) struct Mark {
    pub offset: i64,
    /// The reservation, or `None` in a copy.
    pub reserved: Option<i64>,
    pub fences: TaskFences,
}

impl Start {
    pub fn of(shared: Option<&Mark>, of_agent: Option<&Mark>, end: i64) -> Self {
        // An offset past the end belongs to a topic that has been deleted.
        let [shared, of_agent] = [shared, of_agent].map(|mark| mark.filter(|it| it.offset <= end));
        let trusted = [shared, of_agent].into_iter().flatten().filter(|it| it.reserved.is_some());
        let offset = trusted.clone().map(|mark| mark.offset).max();
        let offset = offset.or(of_agent.map(|copy| copy.offset)).unwrap_or(0);
        // With no reservation, the offsets have expired or were deleted, so any task may have run.
        let reserved = trusted.filter_map(|mark| mark.reserved).max().unwrap_or(end);
        let has_copy = of_agent.is_some_and(|it| it.reserved.is_none() && it.offset == offset);
        let is_in_place = has_copy && shared.is_some_and(|mark| mark.offset == offset);
        let fences = shared.map(|mark| mark.fences.clone()).unwrap_or_default();
        Self { offset, inherited_below: reserved.min(end), is_in_place, fences }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_begins_at_the_later_offset_and_inherits_all_that_may_have_started() {
        let mark =
            |offset, reserved| Some(Mark { offset, reserved: Some(reserved), ..Mark::default() });
        let copy = |offset| Some(Mark { offset, ..Mark::default() });
        for (shared, of_agent, expected) in [
            (mark(10, 20), copy(10), (10, 20, true)),
            (mark(10, 600), copy(7), (10, 100, false)),
            (None, mark(10, 20), (10, 20, false)),
            (mark(10, 20), mark(50, 0), (50, 20, false)),
            (mark(10, 20), mark(0, 0), (10, 20, false)),
            (None, copy(7), (7, 100, false)),
            (None, None, (0, 100, false)),
            (mark(500, 0), copy(500), (0, 100, false)),
        ] {
            let Start { offset, inherited_below, is_in_place, .. } =
                Start::of(shared.as_ref(), of_agent.as_ref(), 100);
            assert_eq!((offset, inherited_below, is_in_place), expected);
        }
    }
}
