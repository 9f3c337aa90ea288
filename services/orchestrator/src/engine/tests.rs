//! Tests of the engine, on a log that hands it scripted messages.

use belay_store::{Durability, Store};
use serde_json::json;

use super::*;

#[derive(Default)]
pub(super) struct Scripted {
    pub inbox: Vec<Message>,
    pub sent: Vec<Outgoing>,
}

impl Log for Scripted {
    fn max_value_bytes(&self) -> usize {
        belay_protocol::MAX_VALUE_BYTES
    }

    fn receive(&mut self, _: Duration, _: usize) -> Result<Option<Vec<Message>>> {
        Ok(Some(std::mem::take(&mut self.inbox)))
    }

    fn commit(
        &mut self,
        _: &mut WriteBuffer,
        _: &[Outgoing],
        _: usize,
    ) -> Result<Option<Durability>> {
        Ok(Some(Durability::Synced))
    }

    fn release(&mut self, outgoing: Vec<Outgoing>) {
        self.sent.extend(outgoing);
    }
}

fn definition(workflow: &str, sleep: &str) -> Json {
    let state = json!({"name": "a", "on_enter": {"sleep": sleep}, "end": "succeeded"});
    let written = json!({"name": workflow, "version": 1, "initial_state": "a", "states": [state]});
    json!({"root": workflow, "workflows": {workflow: written}, "contracts": {}}).into()
}

#[test]
fn a_definition_that_no_longer_compiles_stops_only_its_own_runs() {
    let store = Arc::new(Store::in_memory().unwrap());
    let tick = |now_ms: Millis, inbox: Vec<Message>| {
        let mut log = Scripted { inbox, sent: Vec::new() };
        let buffer = WriteBuffer::new(store.clone(), 0);
        let mut engine = Engine::start(
            buffer,
            Arc::default(),
            SharedLimits::default(),
            Recovery::RedoAll,
            &mut log,
            &|| now_ms,
        )
        .unwrap();
        engine.tick(&mut log, &|| now_ms).unwrap();
        log.sent
    };
    let hash = |workflow: &str| Plan::hash_of(&definition(workflow, "1s"));
    let store_as_old = |sleep: &str| {
        let mut buffer = WriteBuffer::new(store.clone(), 0);
        buffer.define(&hash("old"), definition("old", sleep));
        buffer.write(Durability::Synced, |_| {}).unwrap();
    };
    let status = |run_id| store.run(run_id).unwrap().unwrap().status().name();
    let starts = ["old", "new"].into_iter().flat_map(|workflow| {
        let start = Command::Start(Start::new(hash(workflow), json!({}).into(), "test".into()));
        let envelope = Envelope::new(format!("{workflow}:1"), start);
        [Message::Define(definition(workflow, "1s")), envelope.into()]
    });
    tick(1000, starts.collect());

    store_as_old("${1 +}");
    let sent = tick(5000, Vec::new());
    assert_eq!([status("old:1"), status("new:1")], ["waiting", "succeeded"]);
    let is_announced = |it: &Outgoing| matches!(it, Outgoing::Escalation(it) if it.request.error_code == Some(918));
    assert!(sent.iter().any(is_announced));

    store_as_old("1s");
    let answer = belay_core::Answer::Retry;
    let retry =
        Command::Resolve { request: None, answer, by: "p".into(), reason: None, groups: None };
    tick(6000, vec![Envelope::new("old:1".into(), retry).into()]);
    assert_eq!(status("old:1"), "succeeded");
}
