//! A list for a message, which keeps its first few names and counts the rest.

use std::collections::BTreeSet;

use crate::truncate;

const MAX_NAMED: usize = 8;
const MAX_NAME_BYTES: usize = 200;

#[derive(Default)]
pub struct ShortList {
    first: BTreeSet<String>,
    more: usize,
}

impl Extend<String> for ShortList {
    fn extend<All: IntoIterator<Item = String>>(&mut self, names: All) {
        for name in names {
            self.first.insert(truncate::head(&name, MAX_NAME_BYTES).to_owned());
            if self.first.len() > MAX_NAMED {
                self.first.pop_last();
                self.more += 1;
            }
        }
    }
}

impl ShortList {
    /// Returns the names after a heading, or `None` if there are none.
    pub fn into_sentence(self, heading: &str) -> Option<String> {
        let named = Vec::from_iter(self.first).join(", ");
        let more = if self.more > 0 { format!(" and {} more", self.more) } else { String::new() };
        (!named.is_empty()).then(|| format!("{heading}: {named}{more}."))
    }
}
