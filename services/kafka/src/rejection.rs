//! The records of the `rejected` topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belay_core::RunLine;

/// The most bytes of a rejected input that are kept. In base64 they still fit Kafka's default
/// limit.
pub(crate) const MAX_ORIGINAL_BYTES: usize = 700_000;

/// Encodes a dead letter, with the original as text if possible and otherwise in base64.
pub(crate) fn rejection(line: &RunLine, original: &[u8]) -> Vec<u8> {
    let mut record = serde_json::json!({
        "reason": line.error.as_ref().map(|error| &error.message),
        "source": line.source,
        "run_id": line.run_id,
        "status": line.status,
        "error": line.error,
    });
    let short = Some(original).filter(|original| original.len() <= MAX_ORIGINAL_BYTES);
    let text = short.and_then(|short| str::from_utf8(short).ok()).map(serde_json::Value::from);
    match text.filter(|text| text.to_string().len() <= MAX_ORIGINAL_BYTES) {
        Some(text) => record["original"] = text,
        None => {
            let kept = &original[..original.len().min(MAX_ORIGINAL_BYTES)];
            record["original_base64"] = BASE64_STANDARD.encode(kept).into();
            record["truncated"] = (kept.len() < original.len()).into();
        }
    }
    record.to_string().into_bytes()
}
