//! Belay's own structures inside events, where they are stored as JSON text.

use std::fmt;
use std::marker::PhantomData;

use belay_protocol::Json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A `T` as JSON text, which is parsed only when it is needed. It serialises as [`Json`] does.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Encoded<T> {
    pub(crate) json: Json,
    #[serde(skip)]
    of: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Encoded<T> {
    /// Encodes a value for an event.
    pub fn new(value: &T) -> Self {
        Self { json: Json::of(value), of: PhantomData }
    }

    /// Returns `None` if the text is not a `T`, as in an event that is damaged or masked.
    pub fn decode(&self) -> Option<T> {
        serde_json::from_str(self.json.text()).ok()
    }
}

impl<T> fmt::Debug for Encoded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json.fmt(f)
    }
}
