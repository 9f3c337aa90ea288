//! Finds the limits that match no signal, so that a misspelt one is not silently without effect.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use crate::context::SensorContext;
use crate::naming::{self, Details};
use crate::settings::{Settings, limit_keys};
use crate::store::Store;
use crate::units;

const MAX_NAMED_SIGNALS: usize = 20;

/// The names of all devices' signals, in lower case and without their units.
#[derive(Default)]
pub(crate) struct PlantSignals {
    /// The newest series that has been read. None is ever removed.
    last_id: i64,
    names: HashSet<String>,
}

impl PlantSignals {
    /// Returns the keys of the device's own limits that match none of its signals. A limit for every
    /// device is among them if no device has its signal, or if this one has it with another ending and no limit.
    pub fn unused_limits(
        &mut self,
        store: &Store,
        settings: &Settings,
        names: &[&str],
        signals: &Details,
    ) -> Result<Vec<String>> {
        if signals.is_empty() {
            return Ok(Vec::new());
        }
        let used = signals.iter().flat_map(|(name, details)| limit_keys(name, details));
        let used = HashSet::<_>::from_iter(used.flatten());
        let unused = |name| settings.references.written_for(name).filter(|it| !used.contains(it.0));
        let own = names.iter().flat_map(|name| unused(Some(name)));
        let mut keys = BTreeSet::from_iter(own.map(|(_, key)| key));
        // A key with a slash in its name is taken to be another device's.
        for (signal, key) in unused(None).filter(|(signal, _)| !without_unit(signal).contains('/'))
        {
            let short = without_unit(key).to_ascii_lowercase();
            let is_near = |(name, details): (&String, _)| {
                let is_longer =
                    units::split(name).is_some_and(|it| it.name.eq_ignore_ascii_case(signal));
                (is_longer || name.eq_ignore_ascii_case(&short))
                    && settings.references.limits(names, name, details).is_empty()
            };
            if signals.iter().any(is_near) || !self.has(store, &short)? {
                keys.insert(key);
            }
        }
        Ok(keys.into_iter().map(str::to_owned).collect())
    }

    fn has(&mut self, store: &Store, name: &str) -> Result<bool> {
        if !self.names.contains(name) {
            for (id, signal) in store.signals_after(self.last_id)? {
                self.last_id = self.last_id.max(id);
                self.names.insert(without_unit(&signal).to_ascii_lowercase());
            }
        }
        Ok(self.names.contains(name))
    }
}

fn without_unit(name: &str) -> &str {
    units::split(name).filter(|it| it.is_unit).map_or(name, |it| it.name)
}

/// Words a warning for each limit that the device's stored signals leave unused.
pub(crate) fn warnings(context: &SensorContext, device: &str) -> Result<Vec<String>> {
    let store = context.store()?;
    let (_, signals) = naming::signals(&store, device)?;
    let names = context.settings.references.names(device);
    let keys =
        PlantSignals::default().unused_limits(&store, &context.settings, &names, &signals)?;
    let known = Vec::from_iter(signals.keys().take(MAX_NAMED_SIGNALS).map(String::as_str));
    let warning = |key| {
        format!(
            "warning: the limit `{key}` in maintenance.toml matches no signal; {device} has: {}",
            known.join(", ")
        )
    };
    Ok(keys.into_iter().map(warning).collect())
}
