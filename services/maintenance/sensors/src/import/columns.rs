//! The headers that historians and loggers give their columns.

use belay_records::{Field, Kind, Options};

pub(super) const TIME: [&str; 5] = ["time", "timestamp", "datetime", "date", "时间"];
pub(super) const DEVICE: &str = "device_id";
pub(super) const SIGNAL: &str = "signal";
pub(super) const VALUE: [&str; 5] = ["value", "val", "tagvalue", "reading", "数值"];
/// Wonderware's `Quality` is 0 when it is good, and OPC's code stands beside it.
pub(super) const QUALITY: [&str; 3] = ["opcquality", "quality", "质量"];
pub(super) const UNIT: [&str; 6] = ["unit", "units", "uom", "engunit", "engunits", "单位"];
const OTHER_DEVICE: [&str; 8] =
    ["device", "asset", "asset_id", "equipment", "equipment_id", "machine", "machine_id", "设备"];
const OTHER_SIGNAL: [&str; 15] = [
    "tagname",
    "tag",
    "tagpath",
    "signal_name",
    "metric",
    "sensor",
    "sensor_name",
    "sensor_id",
    "tag_id",
    "point_name",
    "item_id",
    "variable",
    "parameter",
    "位号",
    "测点",
];

/// Ids are read as text, so that a numeric one keeps its zeros and is no measurement.
pub(super) fn options(given: Options) -> Options {
    let id = |name: &str, others: &[&str]| Field {
        columns: others.iter().map(|other| vec![(*other).to_owned()]).collect(),
        ..Field::new(name, Kind::NonEmptyText, false)
    };
    let mut fields = Vec::from(TIME.map(|name| Field::new(name, Kind::Date, false)));
    fields.extend([id(DEVICE, &OTHER_DEVICE), id(SIGNAL, &OTHER_SIGNAL)]);
    let mapped = given.map.iter().map(|(field, _)| field);
    let measured = mapped.filter(|name| fields.iter().all(|field| field.name != **name));
    let measured: Vec<_> =
        measured.map(|name| Field::new(name, Kind::NumberOrText, false)).collect();
    fields.extend(measured);
    Options { fields, other_columns: Kind::NumberOrText, ..given }
}

/// Headers match whatever their letter case, spaces and `_`.
pub(super) fn is_named(column: &str, name: &str) -> bool {
    let letters = |text| str::bytes(text).filter(|byte| !b" _".contains(byte));
    letters(column).map(|byte| byte.to_ascii_lowercase()).eq(letters(name))
}

/// Whether the column says when or where, and so measures nothing.
pub(super) fn is_key(column: &str) -> bool {
    let mut keys = TIME.iter().chain(&[DEVICE, SIGNAL]).chain(&OTHER_DEVICE);
    keys.any(|key| is_named(column, key))
}
