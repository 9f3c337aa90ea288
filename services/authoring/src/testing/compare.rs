//! Compares the outcome of a test case with what it expects.

use belay_spec::Expectation;
use serde_json::{Value, json};

/// Returns a sentence for each expectation that does not hold.
pub(super) fn differences(expect: &Expectation, observed: &Value) -> Vec<String> {
    let as_call =
        |call: &Value| if call.is_string() { json!({"agent": call}) } else { call.clone() };
    let expected = [
        ("status", Some(json!(expect.status))),
        ("output", expect.output.clone()),
        ("error", expect.error.clone()),
        ("waiting", expect.waiting.as_ref().map(|waiting| json!(waiting))),
        ("key", expect.key.as_ref().map(|key| json!(key))),
        ("subject", expect.subject.as_ref().map(|subject| json!(subject))),
        ("priority", expect.priority.map(|priority| json!(priority))),
        ("labels", expect.labels.as_ref().map(|labels| json!(labels))),
        ("path", expect.path.as_ref().map(|path| json!(path))),
        ("calls", expect.calls.as_ref().map(|calls| calls.iter().map(as_call).collect())),
        ("elapsed", expect.elapsed.map(|elapsed| json!(elapsed))),
        ("input", expect.input.clone()),
        ("published", expect.published.as_ref().map(|published| json!(published))),
    ];
    let mut found: Vec<_> = expected
        .into_iter()
        .filter_map(|(name, wanted)| first_difference(name, &wanted?, observed.get(name)))
        .collect();
    // When the status is unexpected, the run's own message is usually the real cause.
    let cause = observed
        .pointer("/waiting/0/message")
        .or(observed.pointer("/error/message"))
        .and_then(Value::as_str);
    found.extend(
        cause
            .filter(|_| observed["status"] != expect.status)
            .map(|cause| format!("the run says: {cause}")),
    );
    found
}

/// Describes the first difference from `wanted`, calling the value `at`. Fields that `wanted`
/// leaves out may have any value.
pub fn first_difference(at: &str, wanted: &Value, got: Option<&Value>) -> Option<String> {
    let Some(got) = got else { return Some(format!("{at}: expected {wanted}, and there is none")) };
    match (wanted, got) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().find_map(|(name, field)| {
            first_difference(&format!("{at}.{name}"), field, got.get(name))
        }),
        (Value::Array(items), Value::Array(found)) if items.len() == found.len() => {
            (0..items.len()).find_map(|index| {
                first_difference(&format!("{at}[{index}]"), &items[index], found.get(index))
            })
        }
        (Value::Number(a), Value::Number(b))
            if a.is_f64() != b.is_f64() && a.as_f64() == b.as_f64() =>
        {
            None
        }
        _ => (wanted != got).then(|| format!("{at}: expected {wanted}, got {got}")),
    }
}
