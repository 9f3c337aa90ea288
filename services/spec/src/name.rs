//! The rule for names.

const MAX_NAME_BYTES: usize = 100;
const MAX_TOPIC_BYTES: usize = 249;

/// A name that breaks the rule.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a name of 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`")]
pub struct InvalidName(String);

/// Checks the name of a workflow, an agent or a namespace, all of which go into Kafka topic names.
pub fn check_name(name: &str) -> Result<(), InvalidName> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(InvalidName(name.to_owned()))
}

/// A topic's name that Kafka would refuse.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "`{0}` is not a topic's name of 1 to {MAX_TOPIC_BYTES} ASCII letters, digits, `.`, `_` and `-`"
)]
pub struct InvalidTopic(String);

/// Checks the whole name of a Kafka topic.
pub fn check_topic(name: &str) -> Result<(), InvalidTopic> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'));
    let is_valid = is_plain && name.len() <= MAX_TOPIC_BYTES && !matches!(name, "" | "." | "..");
    if is_valid { Ok(()) } else { Err(InvalidTopic(name.to_owned())) }
}
