//! Each target takes any bytes, and panics only if Belay has a fault. `seeds/TARGET/` holds the
//! inputs to start from, and those that once found a fault.

use belay_core::Run;
use belay_core::avro::EVENTS;
use belay_orchestrator::replica::command;
use belay_orchestrator::replica::records::{LogRecord, SNAPSHOTS, read_versioned, versioned};
use belay_protocol::{Control, Outcome, Task};
use belay_records::{Field, Kind, Options};
use belay_spec::units::{Duration, Size};
use belay_worker::protocol::{self, AgentMessage};
use serde_json::{Value, json};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 5] = [
    ("template", template),
    ("duration", duration),
    ("protocol", protocol),
    ("framing", framing),
    ("table", table),
];

/// The same text gives the same result twice, and text with no `${` stays as it is.
fn template(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let input =
        json!({"n": 85, "r": 0.5, "s": "${input.n} 泵", "list": [1, "a", null], "map": {"k": {}}});
    let render = || belay_spec::render_text(&text, input.clone().into());
    let rendered = render();
    assert_eq!(rendered.as_ref().ok(), render().as_ref().ok());
    assert!(text.contains("${") || rendered == Ok(Value::from(&*text)));
}

/// What is read is written back as the same amount.
fn duration(bytes: &[u8]) {
    let written = Value::from(String::from_utf8_lossy(bytes));
    if let Ok(span) = Duration::try_from(written.clone()) {
        assert!(span.ms >= 0);
        assert_eq!(Duration::try_from(Value::from(span.to_string())), Ok(span));
    }
    if let Ok(size) = Size::try_from(written) {
        assert_eq!(Size::try_from(Value::from(size.to_string())), Ok(size));
    }
}

/// No value past the limit gets through, and every outcome survives the trip to the orchestrator.
fn protocol(line: &[u8]) {
    const MAX_VALUE_BYTES: usize = 300;
    for is_cut in [false, true] {
        let AgentMessage::Answer { outcome, .. } = protocol::read(line, is_cut, MAX_VALUE_BYTES)
        else {
            continue;
        };
        if let Outcome::Result { output: value } | Outcome::Checkpoint { state: value } = &outcome {
            assert_eq!(value.within(MAX_VALUE_BYTES), Ok(()));
        }
        let sent = serde_json::to_string(&outcome).expect("an outcome can be sent");
        assert_eq!(serde_json::from_str::<Outcome>(&sent).ok(), Some(outcome));
    }
}

/// Whatever can be read from a topic or the store can be written again, and applied or refused.
fn framing(bytes: &[u8]) {
    if let Ok(LogRecord::Event(event)) = LogRecord::decode(bytes) {
        let again = EVENTS.decode(&EVENTS.encode(&event)).expect("a written event can be read");
        // A damaged number may be NaN, which is not equal to itself.
        assert_eq!(format!("{again:?}"), format!("{event:?}"));
    }
    let _ = SNAPSHOTS.decode(bytes);
    let mut run = None;
    for event in belay_store::group::decode(bytes).map_while(Result::ok) {
        if Run::apply(&mut run, &event).is_err() {
            break;
        }
        run.iter().for_each(|run| drop((run.line(), run.snapshot())));
    }
    let _ =
        (read_versioned::<Task>(bytes, String::new), read_versioned::<Control>(bytes, String::new));
    if let Ok(message) = command::read(bytes, usize::MAX) {
        assert!(command::read(&versioned(&message), usize::MAX).is_ok());
    }
}

/// A user's file gives its sound records in the order of its lines.
fn table(bytes: &[u8]) {
    let fields = [("text", Kind::Text), ("n", Kind::Number), ("ok", Kind::Boolean)];
    let fields = fields.map(|(name, kind)| Field::new(name, kind, false)).into();
    let records = belay_records::read(
        std::io::Cursor::new(bytes.to_vec()),
        &Options { fields, ..Options::default() },
    );
    let lines = records
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .filter_map(|record| record.value.is_ok().then_some(record.line));
    assert!(lines.is_sorted());
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_seed_passes() {
        for (name, target) in super::TARGETS {
            let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR")));
            let run = |seed: std::fs::DirEntry| target(&std::fs::read(seed.path()).unwrap());
            assert!(seeds.unwrap().flatten().map(run).count() > 0, "{name} has no seeds");
        }
    }
}
