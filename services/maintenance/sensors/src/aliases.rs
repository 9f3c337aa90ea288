//! The ids and aliases in the plant's register, by which one device has several names.

use std::collections::HashMap;

use anyhow::{Result, bail};

use crate::device::canonical;

const SEPARATORS: [char; 6] = [',', ';', '|', '，', '；', '、'];

/// Finds a registered device by any of its names, whatever their letter case or leading zeros.
#[derive(Default)]
pub struct Aliases {
    /// Each device's id, followed by its aliases.
    names: Vec<Vec<String>>,
    /// Maps the canonical form of each name to its device's position in `names`.
    positions: HashMap<String, usize>,
}

impl Aliases {
    /// Adds a row of the register. It is an error if another device has one of its names.
    pub fn add(&mut self, id: &str, aliases: &str) -> Result<()> {
        let aliases = aliases.split(SEPARATORS).map(str::trim).filter(|alias| !alias.is_empty());
        let names: Vec<_> = [id].into_iter().chain(aliases).map(str::to_owned).collect();
        for name in &names {
            let owner = *self.positions.entry(canonical(name)).or_insert(self.names.len());
            if let Some(other) = self.names.get(owner) {
                bail!("`{name}` already names {}; give each id and alias to one asset", other[0]);
            }
        }
        self.names.push(names);
        Ok(())
    }

    /// Returns how many devices were added before the one with this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(&canonical(name)).copied()
    }

    /// Returns the device's id and then its aliases. An unregistered device has only `name`.
    pub fn names<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        match self.position(name) {
            Some(position) => self.names[position].iter().map(String::as_str).collect(),
            None => vec![name],
        }
    }

    /// Returns a key that all the names of one device share.
    pub(crate) fn key(&self, name: &str) -> String {
        canonical(self.names(name)[0])
    }
}
