//! The plant's asset register.

use anyhow::{Context, Result, bail, ensure};
use belay_sensors::plant_file::read_table;
use belay_sensors::{Aliases, device_key};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::coding::CodeTables;
use crate::plant::PlantSettings;

const COLUMNS: [&str; 5] = ["id", "aliases", "class", "criticality", "location"];

/// A device's row in the register.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    /// The id that reports give it.
    pub id: String,
    /// The code of its equipment class.
    pub(crate) class: Option<String>,
    pub(crate) criticality: Option<Criticality>,
    pub(crate) location: Option<String>,
}

/// How much the plant depends on an asset.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Criticality {
    High,
    Medium,
    Low,
}

/// The assets that the plant has, found by their ids and aliases.
#[derive(Default)]
pub(crate) struct Register {
    /// They are in the order in which they were added to `aliases`.
    assets: Vec<Asset>,
    aliases: Aliases,
    /// A plant with no register accepts any device.
    is_given: bool,
}

impl Register {
    pub fn load(plant: &PlantSettings, tables: &CodeTables) -> Result<Self> {
        let is_given = plant.devices.is_some() || plant.register.is_some();
        let mut register = Self { is_given, ..Self::default() };
        ensure!(
            plant.devices.is_none() || plant.register.is_none(),
            "maintenance.toml has both `devices` and `register`; move the devices into the register"
        );
        for id in plant.devices.iter().flatten() {
            if register.find(id).is_none() {
                register.add(Asset { id: id.clone(), ..Asset::default() }, "")?;
            }
        }
        if let Some(file) = &plant.register {
            read_table(&plant.folder, file, COLUMNS, 1, |[id, aliases, details @ ..]| {
                register.add(asset(id, details, tables)?, &aliases)
            })?;
        }
        Ok(register)
    }

    fn add(&mut self, asset: Asset, aliases: &str) -> Result<()> {
        self.aliases.add(&asset.id, aliases)?;
        self.assets.push(asset);
        Ok(())
    }

    pub fn find(&self, id: &str) -> Option<&Asset> {
        self.aliases.position(id).map(|position| &self.assets[position])
    }

    pub fn accepts(&self, id: &str) -> bool {
        !self.is_given || self.find(id).is_some()
    }

    /// Returns the device's names other than its id in the register.
    pub fn aliases(&self, id: &str) -> Vec<String> {
        self.aliases.names(id).into_iter().skip(1).map(str::to_owned).collect()
    }

    /// Returns the key of every name that the device has, with that of its own id first.
    pub fn keys(&self, id: &str) -> Vec<String> {
        self.aliases.names(id).into_iter().map(device_key).collect()
    }
}

fn asset(
    id: String,
    [class, criticality, location]: [String; 3],
    tables: &CodeTables,
) -> Result<Asset> {
    let filled = |cell: &str| Some(cell.trim().to_owned()).filter(|cell| !cell.is_empty());
    let class = filled(&class).map(|class| {
        let entry =
            tables.named("class", &class).or_else(|| tables.named("class", &format!("{class}s")));
        entry.map(|entry| entry.code.clone()).with_context(|| {
            let codes = Vec::from_iter(tables.list("class").map(|entry| entry.code.as_str()));
            format!("`{class}` is no class; leave it empty, or choose one of {}", codes.join(", "))
        })
    });
    let criticality = match criticality.to_lowercase().as_str() {
        "" => None,
        "high" | "critical" | "a" | "高" => Some(Criticality::High),
        "medium" | "b" | "中" => Some(Criticality::Medium),
        "low" | "c" | "低" => Some(Criticality::Low),
        _ => bail!("`{criticality}` is no criticality; write high, medium or low, or A, B or C"),
    };
    Ok(Asset { id, class: class.transpose()?, criticality, location: filled(&location) })
}
