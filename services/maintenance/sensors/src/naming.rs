//! Gives a device's stored series the names that people know them by.
//!
//! A series is stored under its whole name, such as `temp [°C]`, and is read as the signal `temp`
//! with a unit, joined with the other spellings of that.
//!
//! Invariant: series are joined only if nothing shows that they differ. Any others keep their whole
//! names.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::batch::Origin;
use crate::catalog::{self, SignalMetadata};
use crate::store::{Series, Store, View};
use crate::units;

/// What is known of each of a device's signals, by its name.
pub(crate) type Details = BTreeMap<String, SignalMetadata>;

/// The series of one stored name.
struct Stored {
    name: String,
    series: Vec<Series>,
    details: SignalMetadata,
    /// Whether its name ends in brackets that hold no unit, such as `(DE)`.
    is_qualified: bool,
}

/// Returns a device's readings by signal, and the details of each signal.
pub(crate) fn signals<'a>(store: &'a Store, device: &str) -> Result<(View<'a>, Details)> {
    let mut view = store.view(device)?;
    let mut families = BTreeMap::<String, Vec<Stored>>::new();
    for (name, series) in std::mem::take(&mut view.signals) {
        let mut details = catalog::details(store, device, &name)?;
        let mut short = name.as_str();
        let mut is_qualified = false;
        if let Some(split) = units::split(&name) {
            let is_declared = details.unit.as_ref().map(|it| units::is_same(it, split.suffix));
            short = split.name;
            is_qualified = !is_declared.unwrap_or(split.is_unit);
            if !is_qualified {
                details.unit = Some(units::usual_spelling(split.suffix).to_owned());
            }
        }
        let family = families.entry(short.to_owned()).or_default();
        family.push(Stored { name, series, details, is_qualified });
    }
    // `vib (DE)` is of one family with `vib (DE) [mm/s]`, if there is that, and not with `vib`.
    for short in Vec::from_iter(families.keys().cloned()) {
        let wider = units::split(&short).and_then(|split| families.get_mut(split.name));
        let found =
            wider.and_then(|all| Some(all.remove(all.iter().position(|it| it.name == short)?)));
        let found = found.map(|stored| Stored { is_qualified: false, ..stored });
        families.entry(short).or_default().splice(..0, found);
    }
    let mut all_details = Details::new();
    for (short, family) in families {
        let groups = group(&view, &short, family)?;
        let is_alone = groups.len() == 1;
        for group in groups {
            let name = if is_alone && !group[0].is_qualified { &short } else { &group[0].name };
            let name = name.clone();
            let mut details = group[0].details.clone();
            for stored in group {
                details.unit = details.unit.or(stored.details.unit);
                details.is_on_change |= stored.details.is_on_change;
                details.stored_as.push(stored.name);
                view.signals.entry(name.clone()).or_default().extend(stored.series);
            }
            all_details.insert(name, details);
        }
    }
    Ok((view, all_details))
}

/// Divides the stored names that begin alike into signals. A name that is only `short` comes first.
fn group(view: &View, short: &str, family: Vec<Stored>) -> Result<Vec<Vec<Stored>>> {
    let (plain, others): (Vec<_>, Vec<_>) = family.into_iter().partition(|it| it.name == short);
    // Beside `current (B)`, `current (A)` is a phase.
    let is_letter = |it: &Stored| units::split(&it.name).is_some_and(|it| it.suffix.len() == 1);
    let has_phases = others.iter().any(|it| it.is_qualified && is_letter(it));
    let mut groups: Vec<Vec<Stored>> = Vec::new();
    for mut stored in others.into_iter().chain(plain) {
        if has_phases && !stored.is_qualified && stored.name != short && is_letter(&stored) {
            stored.is_qualified = true;
            stored.details.unit = None;
        }
        let is_only_choice = groups.len() == 1;
        let fits = |group: &&mut Vec<Stored>| {
            let units = stored.details.unit.as_ref().zip(group[0].details.unit.as_ref());
            !(stored.is_qualified || group[0].is_qualified)
                && units.map_or(is_only_choice, |(own, other)| units::is_same(own, other))
        };
        match groups.iter_mut().find(fits) {
            Some(group) if !clashes(view, &stored, group)? => {
                group.insert(if stored.name == short { 0 } else { group.len() }, stored);
            }
            _ => groups.push(vec![stored]),
        }
    }
    Ok(groups)
}

/// Two names are two signals if one live source sends both, or if files give them different values.
fn clashes(view: &View, stored: &Stored, group: &[Stored]) -> Result<bool> {
    for other in group.iter().flat_map(|it| &it.series) {
        for own in stored.series.iter().filter(|own| own.origin == other.origin) {
            if own.origin != Origin::File || view.disagree(own, other)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
