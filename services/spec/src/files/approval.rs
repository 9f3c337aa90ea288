//! The format of a contract's `approval`.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::units::Duration;

/// A person approves a call before it is made.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    /// Any operator approves each call, with no deadline.
    Required,
    #[serde(untagged)]
    Rules(ApprovalRules),
}

/// Which calls need approval, and who is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalRules {
    /// A CEL condition on the call's `input`. By default, every call needs approval.
    pub when: Option<Value>,
    /// Who is asked, in turn. By default it is any operator, with no deadline.
    #[serde(default)]
    pub ask: Vec<Approvers>,
}

/// The people who are asked at one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approvers {
    /// One of the `groups` that tokens list. By default, any operator may answer.
    pub group: Option<String>,
    /// How long until the next are asked. After the last, the call fails with 903.
    pub within: Option<Duration>,
}

impl Approval {
    /// Returns the condition under which a call needs approval, if not every call does.
    pub fn condition(&self) -> Option<&Value> {
        match self {
            Self::Required => None,
            Self::Rules(rules) => rules.when.as_ref(),
        }
    }

    /// Lists who is asked, in turn.
    pub fn approvers(&self) -> &[Approvers] {
        match self {
            Self::Required => &[],
            Self::Rules(rules) => &rules.ask,
        }
    }
}

/// An untagged enum would lose the place and the cause of a mistake inside the rules.
impl<'de> Deserialize<'de> for Approval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ApprovalVisitor)
    }
}

struct ApprovalVisitor;

impl<'de> Visitor<'de> for ApprovalVisitor {
    type Value = Approval;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("`required`, or a map with `when` and `ask`")
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Approval, E> {
        match word {
            "required" => Ok(Approval::Required),
            _ => Err(E::invalid_value(Unexpected::Str(word), &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Approval, A::Error> {
        ApprovalRules::deserialize(MapAccessDeserializer::new(map)).map(Approval::Rules)
    }
}
