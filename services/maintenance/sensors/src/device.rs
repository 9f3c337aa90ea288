//! Finds the stored device that an id refers to.

use std::ops::Range;

use anyhow::Result;

use crate::catalog;
use crate::store::Store;

/// Returns the form in which device ids are compared: without letter case, or the zeros that SAP
/// puts before a number.
pub fn canonical(id: &str) -> String {
    let id = id.trim();
    if id.bytes().all(|byte| byte.is_ascii_digit()) {
        return id.trim_start_matches('0').to_owned();
    }
    id.to_uppercase()
}

/// The outcome of looking a device up by its id.
pub(crate) enum Resolved {
    Stored(String),
    /// Several devices have the id. These are their full names.
    Ambiguous(Vec<String>),
}

/// An alias is used if it has readings in `time` and the id has none.
pub(crate) fn resolve(
    store: &Store,
    id: &str,
    aliases: &[String],
    time: &Range<i64>,
) -> Result<Resolved> {
    let own = resolve_id(store, id, time)?;
    let is_heard = |found: &Resolved| match found {
        Resolved::Stored(device) => store.view(device)?.has_readings_in(time),
        Resolved::Ambiguous(_) => Ok(true),
    };
    if !aliases.is_empty() && !is_heard(&own)? {
        for alias in aliases {
            let found = resolve_id(store, alias, time)?;
            if is_heard(&found)? {
                return Ok(found);
            }
        }
    }
    Ok(own)
}

/// Only devices with readings in `time` compete, so a gateway that was replaced is no obstacle.
fn resolve_id(store: &Store, id: &str, time: &Range<i64>) -> Result<Resolved> {
    if let Some((_, name)) = id.rsplit_once('/')
        && let Some((_, stored)) =
            catalog::devices_named(store, name)?.into_iter().find(|(path, _)| path == id)
    {
        return Ok(Resolved::Stored(stored));
    }
    let mut candidates = Vec::new();
    let spellings =
        if store.has_device(id)? { vec![id.to_owned()] } else { store.spellings(id)? };
    for spelling in spellings {
        match catalog::devices_named(store, &spelling)? {
            several if several.len() > 1 => candidates.extend(several),
            _ => candidates.push((spelling.clone(), spelling)),
        }
    }
    if candidates.len() > 1 {
        let mut heard = Vec::new();
        for (path, stored) in &candidates {
            if store.view(stored)?.has_readings_in(time)? {
                heard.push((path.clone(), stored.clone()));
            }
        }
        if heard.len() > 1 {
            return Ok(Resolved::Ambiguous(heard.into_iter().map(|(path, _)| path).collect()));
        }
        candidates.splice(..0, heard);
    }
    Ok(Resolved::Stored(candidates.into_iter().next().map_or_else(|| id.to_owned(), |it| it.1)))
}
