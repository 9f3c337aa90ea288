//! The records that intake has read since its last commit, and those that it found missing.

use std::collections::BTreeMap;
use std::ops::Range;

use belay_protocol::Code;

use super::admit::Admitted;
use super::positions::Position;
use crate::metadata::TopicPartition;

/// A partition as one workflow reads it: the index of an [`InputTopic`](super::InputTopic) in its
/// subscription, and the partition's number.
pub(super) type SourcePartition = (usize, i32);

/// What intake has read from each input partition since its last commit.
#[derive(Default)]
pub(super) struct Batch(pub BTreeMap<SourcePartition, PartitionBatch>);

#[derive(Default)]
pub(super) struct PartitionBatch {
    /// The range from the committed offset to the one that will be committed next.
    pub range: Range<i64>,
    pub inputs: Vec<Admitted>,
    /// The offsets that were passed without a record. Transactions also leave such holes.
    pub skipped: Vec<Range<i64>>,
    pub losses: Vec<Loss>,
}

pub(super) struct Loss {
    pub message: String,
    /// How many offsets were lost, or `None` if that cannot be known.
    pub offsets: Option<i64>,
}

impl Batch {
    /// Returns a workflow's part, which begins at its position if it is new.
    pub fn part(&mut self, position: &Position, partition: i32) -> &mut PartitionBatch {
        self.0
            .entry((position.source, partition))
            .or_insert_with(|| PartitionBatch::at(position.next))
    }

    /// Adds what a workflow has made of the record at this offset, and moves its position on.
    pub fn push(
        &mut self,
        position: &mut Position,
        partition: i32,
        offset: i64,
        inputs: Vec<Admitted>,
    ) {
        self.part(position, partition).push(offset, inputs);
        position.next = offset + 1;
    }

    /// Moves a workflow's position on to this offset, unless it is there, and has it committed.
    pub fn skip_to(&mut self, position: &mut Position, partition: i32, offset: i64) {
        self.part(position, partition).skip_to(offset);
        position.next = position.next.max(offset);
    }
}

impl PartitionBatch {
    fn at(offset: i64) -> Self {
        Self { range: offset..offset, ..Self::default() }
    }

    fn push(&mut self, offset: i64, inputs: Vec<Admitted>) {
        self.skip_to(offset);
        // The range can move back, since a consumer restarts from an offset past the topic's end.
        self.range = self.range.start.min(offset)..offset + 1;
        self.inputs.extend(inputs);
    }

    fn skip_to(&mut self, offset: i64) {
        if offset > self.range.end {
            self.skipped.push(self.range.end..offset);
            self.range.end = offset;
        }
    }

    /// Reports the skipped offsets that are below `first`, where the partition now begins.
    pub fn report_gaps(&mut self, (topic, partition): &TopicPartition, first: i64) {
        for skipped in std::mem::take(&mut self.skipped) {
            let from = skipped.start;
            let last = skipped.end.min(first) - 1;
            if from <= last {
                let message = format!(
                    "offsets {from} to {last} of {topic}[{partition}] expired or were deleted before \
                     Belay read them; send those inputs again, and give the topic retention.ms=-1"
                );
                let source = format!("{topic}[{partition}]@{from}");
                self.report(source, Loss { message, offsets: Some(last - from + 1) });
            }
        }
    }

    pub fn report_new_topic(&mut self, topic: &str) {
        let message = format!(
            "topic {topic} was deleted and made again, and any inputs that Belay had not read went \
             with it; send again those that have no run"
        );
        self.report(topic.to_owned(), Loss { message, offsets: None });
    }

    fn report(&mut self, source: String, loss: Loss) {
        let error = Code::InvalidInput.error(loss.message.as_str());
        self.inputs.push(Admitted::rejected(source, error, b""));
        self.losses.push(loss);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_skipped_offsets_that_the_topic_no_longer_has_are_lost() {
        for (committed, skipped_to, first, lost) in
            [(1, 6, 6, vec![5]), (1, 7, 6, vec![5]), (5, 6, 0, vec![]), (5, 6, 5, vec![])]
        {
            let mut part = PartitionBatch::at(committed);
            part.skip_to(skipped_to);
            part.report_gaps(&("w.in".to_owned(), 0), first);
            assert_eq!(part.losses.iter().flat_map(|it| it.offsets).collect::<Vec<_>>(), lost);
            assert_eq!((part.range, part.inputs.len()), (committed..skipped_to, lost.len()));
        }
    }
}
