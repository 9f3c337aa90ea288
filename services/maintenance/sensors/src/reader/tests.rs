use belay_protocol::feed::{Brokers, Feed, FeedConsumer, LeaderLease, Offsets};

use super::*;
use crate::batch::Batch;

/// Its topics hold five records, which never arrive.
struct Backlog;

impl Brokers for Backlog {
    fn internal_topic(&self, _: &str, _: Option<Duration>) -> Arc<dyn Feed> {
        Arc::new(Self)
    }

    fn external_topic(&self, _: &str) -> Arc<dyn Feed> {
        Arc::new(Self)
    }
}

impl Feed for Backlog {
    fn topic(&self) -> &str {
        "backlog"
    }

    fn end(&self, _: Duration) -> Result<Offsets> {
        Ok(Offsets([(0, 5)].into()))
    }

    fn publish(&self, _: &[(String, Vec<u8>)]) -> Result<()> {
        anyhow::bail!("busy")
    }

    fn start(&self, _: Duration) -> Result<Offsets> {
        Ok(Offsets::default())
    }

    fn delete_before(&self, _: &Offsets) -> Result<()> {
        anyhow::bail!("a reader deletes nothing")
    }

    fn follow(&self, _: &Offsets) -> Result<Box<dyn FeedConsumer>> {
        anyhow::bail!("busy")
    }

    fn leader_lease(&self, _: &str) -> Result<Box<dyn LeaderLease>> {
        anyhow::bail!("busy")
    }
}

#[test]
fn a_store_that_is_behind_gives_103_and_no_answer() {
    let folder = tempfile::tempdir().unwrap();
    let context = SensorContext::new(
        Settings::default(),
        folder.path(),
        Default::default(),
        Some(Arc::new(Backlog)),
        |_| unreachable!(),
    );
    let mut reader = Reader::new(Arc::new(context), Origin::Mqtt);
    let mut store = Store::open(folder.path(), &Default::default()).unwrap();
    for (copied, expected) in [(4, Err(103)), (5, Ok(()))] {
        let mut batch = Batch::default();
        batch.set_metadata(
            reader.context.topics[0].offsets_key().unwrap(),
            &Offsets([(0, copied)].into()),
        );
        store.commit(&batch).unwrap();
        assert_eq!(reader.catch_up(&store, Instant::now()).map_err(|it| it.code), expected);
    }
}
