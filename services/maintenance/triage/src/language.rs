//! The languages that Belay writes reports in.

use serde::{Deserialize, Serialize};

/// The language that a report is written in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    /// English.
    En,
    /// Simplified Chinese.
    Zh,
}

impl Language {
    /// Chooses between the English and the Chinese form of something.
    pub fn pick<T>(self, english: T, chinese: T) -> T {
        if self == Self::Zh { chinese } else { english }
    }
}
