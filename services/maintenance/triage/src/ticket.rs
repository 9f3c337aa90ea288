//! `ticket_parser`: finds a ticket's device, time, priority and hazards.

use std::collections::BTreeMap;

use belay_protocol::agent::Failure;
use belay_records::time::{self, TimeError};
use belay_sensors::{device_key, failures};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::language::Language;
use crate::order::{OrderType, Priority};
use crate::plant::PlantSettings;
use crate::register::{Asset, Register};
use crate::safety;
use crate::text::{Vocabulary, is_chinese, rich_text};

/// The input of `ticket_parser`.
#[derive(Deserialize)]
pub(crate) struct Ticket {
    #[serde(deserialize_with = "rich_text")]
    text: String,
    #[serde(default, deserialize_with = "rich_text")]
    long_text: String,
    #[serde(default)]
    device_id: Value,
    #[serde(default)]
    reported_at: Value,
    #[serde(default)]
    order_type: Value,
    #[serde(default)]
    priority: Value,
}

/// The output of `ticket_parser`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParsedTicket {
    pub language: Language,
    pub device_id: Option<String>,
    #[serde(default)]
    pub device_aliases: Vec<String>,
    pub reported_at: Option<String>,
    pub is_whole_day: bool,
    pub hazards: Vec<String>,
    pub gaps: Vec<Gap>,
    pub asset: Option<Asset>,
    pub order_type: Option<OrderType>,
    pub priority: Option<Priority>,
    /// The priority as it was written, if it is none that the plant's settings know.
    pub unknown_priority: Option<String>,
}

impl ParsedTicket {
    /// A ticket with no time is from now, but one whose time cannot be read may be from any day.
    pub fn has_unclear_time(&self) -> bool {
        self.gaps.iter().any(|gap| matches!(gap, Gap::UnreadableTime | Gap::AmbiguousDate))
    }
}

/// What the ticket did not make clear.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gap {
    NoDevice,
    SeveralDevices,
    NoTime,
    UnreadableTime,
    AmbiguousDate,
}

/// Returns an id or a time as text, whether it came as text or as a number. A blank one is None.
pub(crate) fn as_text(value: &Value) -> Option<String> {
    let text =
        value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn parse(
    ticket: Ticket,
    plant: &PlantSettings,
    vocabulary: &Vocabulary,
    register: &Register,
) -> Result<ParsedTicket, Failure> {
    let mut gaps = Vec::new();
    let device = as_text(&ticket.device_id).map_or_else(|| device_in(&ticket.text, plant), Ok);
    let device_id = device.map_err(|gap| gaps.push(gap)).ok();
    let moment = as_text(&ticket.reported_at).ok_or(Gap::NoTime).and_then(|written| {
        time::parse(&written, &plant.calendar()).map_err(|unclear| match unclear {
            TimeError::Unreadable => Gap::UnreadableTime,
            TimeError::AmbiguousDate => Gap::AmbiguousDate,
        })
    });
    let moment = moment.map_err(|gap| gaps.push(gap)).ok();

    let hazards = safety::hazards(&[&ticket.text, &ticket.long_text], vocabulary);
    // A safety matter must reach a person as one, whatever else is wrong with the ticket.
    if let (Some(device), []) = (&device_id, &hazards[..])
        && !register.accepts(device)
    {
        return Err(failures::invalid_device(format!(
            "device {device} is not in the plant's register"
        )));
    }
    let asset = device_id.as_deref().and_then(|id| register.find(id)).cloned();
    let written_priority = as_text(&ticket.priority);
    let priority = written_priority.as_ref().and_then(|it| Priority::read(it, &plant.priorities));
    let order_type =
        as_text(&ticket.order_type).and_then(|it| OrderType::read(&it, &plant.order_types));
    // Planned work is never an emergency.
    let implied_type = (priority == Some(Priority::Emergency)).then_some(OrderType::Corrective);
    Ok(ParsedTicket {
        language: if ticket.text.contains(is_chinese) { Language::Zh } else { Language::En },
        device_id: asset.as_ref().map(|asset| asset.id.clone()).or(device_id),
        device_aliases: asset.as_ref().map(|asset| register.aliases(&asset.id)).unwrap_or_default(),
        reported_at: moment.map(|moment| time::local(moment.at, &plant.calendar())),
        is_whole_day: moment.is_some_and(|moment| moment.is_whole_day),
        hazards,
        gaps,
        asset,
        order_type: order_type.or(implied_type),
        priority,
        unknown_priority: written_priority.filter(|_| priority.is_none()),
    })
}

/// Returns the one id in the text that matches the plant's `device_pattern`.
pub(crate) fn device_in(text: &str, plant: &PlantSettings) -> Result<String, Gap> {
    let found = plant.device_pattern.iter().flat_map(|pattern| pattern.find_iter(text));
    let mut ids: BTreeMap<_, _> = found.map(|id| (device_key(id.as_str()), id.as_str())).collect();
    match (ids.pop_first(), ids.is_empty()) {
        (Some((_, only)), true) => Ok(only.to_owned()),
        (Some(_), false) => Err(Gap::SeveralDevices),
        (None, _) => Err(Gap::NoDevice),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parsed(ticket: Value, plant: &str) -> Result<ParsedTicket, Failure> {
        let plant = toml::from_str(plant).unwrap();
        let vocabulary = Vocabulary::load(&plant).unwrap();
        let register = Register::load(&plant, &vocabulary.tables).unwrap();
        parse(serde_json::from_value(ticket).unwrap(), &plant, &vocabulary, &register)
    }

    #[test]
    fn the_device_is_given_or_matches_the_pattern_once() {
        let plant = "device_pattern = '[0-9A-F]{8}'";
        for (ticket, expected) in [
            (json!({"text": "设备ABC12345温度高"}), Some("ABC12345")),
            (json!({"text": "ABC12345 is hot", "device_id": "P-101A"}), Some("P-101A")),
            (json!({"text": "swap ABC12345 with ABC12346"}), None),
            (json!({"text": "part ABC123456 is hot"}), None),
        ] {
            assert_eq!(parsed(ticket, plant).unwrap().device_id.as_deref(), expected);
        }
        assert!(parsed(json!({"text": "leak", "device_id": "X"}), "devices = ['P1']").is_err());
    }
}
