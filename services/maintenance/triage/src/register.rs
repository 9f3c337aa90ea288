//! The plant's asset register.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use belay_sensors::device_key;
use serde::{Deserialize, Serialize};

use crate::coding::Tables;
use crate::plant::Plant;
use crate::text::read_table;

const COLUMNS: [&str; 5] = ["id", "aliases", "class", "criticality", "location"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Asset {
    pub id: String,
    #[serde(skip)]
    pub aliases: Vec<String>,
    pub class: Option<String>,
    pub criticality: Option<Criticality>,
    pub location: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Criticality {
    High,
    Medium,
    Low,
}

#[derive(Default)]
pub(crate) struct Register {
    assets: Vec<Asset>,
    /// Each asset's place, by the key of its id and of each alias.
    places: HashMap<String, usize>,
    /// A plant with no register accepts any device.
    is_given: bool,
}

impl Register {
    pub fn load(plant: &Plant, tables: &Tables) -> Result<Self> {
        let is_given = plant.devices.is_some() || plant.register.is_some();
        let mut register = Self { is_given, ..Self::default() };
        ensure!(
            plant.devices.is_none() || plant.register.is_none(),
            "maintenance.toml has both `devices` and `register`; move the devices into the register"
        );
        for id in plant.devices.iter().flatten() {
            if register.find(id).is_none() {
                register.add(Asset { id: id.clone(), ..Asset::default() })?;
            }
        }
        if let Some(file) = &plant.register {
            read_table(&plant.folder, file, COLUMNS, 1, |row| register.add(asset(row, tables)?))?;
        }
        Ok(register)
    }

    fn add(&mut self, asset: Asset) -> Result<()> {
        let place = self.assets.len();
        for name in asset.names() {
            let owner = *self.places.entry(device_key(name)).or_insert(place);
            if let Some(other) = self.assets.get(owner) {
                bail!("`{name}` already names {}; give each id and alias to one asset", other.id);
            }
        }
        self.assets.push(asset);
        Ok(())
    }

    pub fn find(&self, id: &str) -> Option<&Asset> {
        self.places.get(&device_key(id)).map(|place| &self.assets[*place])
    }

    pub fn accepts(&self, id: &str) -> bool {
        !self.is_given || self.find(id).is_some()
    }

    /// Returns the key of every name that the device has, with that of its own id first.
    pub fn keys(&self, id: &str) -> Vec<String> {
        let keys = |asset: &Asset| asset.names().map(|name| device_key(name)).collect();
        self.find(id).map_or_else(|| vec![device_key(id)], keys)
    }
}

impl Asset {
    fn names(&self) -> impl Iterator<Item = &String> {
        [&self.id].into_iter().chain(&self.aliases)
    }
}

fn asset(
    [id, aliases, class, criticality, location]: [String; 5],
    tables: &Tables,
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
    Ok(Asset {
        id,
        aliases: aliases.split([',', ';', '|', '，', '；', '、']).filter_map(filled).collect(),
        class: class.transpose()?,
        criticality,
        location: filled(&location),
    })
}
