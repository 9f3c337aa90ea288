//! The plant's cases in memory, for the pages and the figures that need all of them.
//!
//! It follows the log by itself, and takes none of the locks that a ticket's agents wait for.

mod orders;
mod reviews;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use belay_records::time::Calendar;
use belay_sensors::device_key;

use crate::knowledge::{Case, Entry, Log, Storage};
use crate::plant::PlantSettings;
use crate::register::{Asset, Register};
use crate::text::Vocabulary;

pub use orders::{WorkKind, WorkOrder};
pub use reviews::{CodeLists, Coding, Review, Standing};

/// Every imported case, and every review of a report.
pub struct History {
    plant: PlantSettings,
    vocabulary: Vocabulary,
    register: Register,
    log: Log,
    position: u64,
    generation: u64,
    cases: HashMap<String, Versions>,
    /// How many cases were given each site code.
    site_codes: BTreeMap<String, usize>,
}

/// All that the log says about one case.
#[derive(Default)]
struct Versions {
    imported: Option<Case>,
    /// Its corrections, merged.
    corrected: Option<Case>,
    reviews: Vec<Review>,
    /// Reading a case's words is slow, so it is done once, and only if they are needed.
    order: OnceCell<WorkOrder>,
}

impl History {
    /// Reads the plant's tables, and nothing of the log yet.
    pub fn open(storage: &Storage, plant: PlantSettings) -> Result<Self> {
        let vocabulary = Vocabulary::load(&plant)?;
        Ok(Self {
            register: Register::load(&plant, &vocabulary.tables)?,
            vocabulary,
            plant,
            log: storage.log(),
            position: 0,
            generation: 0,
            cases: HashMap::new(),
            site_codes: BTreeMap::new(),
        })
    }

    /// Reads what has been added to the log.
    pub fn catch_up(&mut self) -> Result<()> {
        let end = self.log.end()?;
        let may_be_rewritten = self.log.may_be_rewritten(self.position, end);
        let generation = if may_be_rewritten { self.log.generation()? } else { self.generation };
        if std::mem::replace(&mut self.generation, generation) != generation || end < self.position
        {
            // A case was removed, or the topic was deleted and made again.
            self.position = 0;
            self.cases.clear();
            self.site_codes.clear();
        }
        if end == self.position {
            return Ok(());
        }
        self.log.read(self.position, end, &mut |entries, position| {
            for entry in entries {
                let (is_correction, case) = match entry {
                    Entry::Case(case) => (false, case),
                    Entry::Correction(case) => (true, case),
                    Entry::Passage(_) => continue,
                };
                if let Some(code) = &case.labels.site_code {
                    *self.site_codes.entry(code.clone()).or_default() += 1;
                }
                self.cases.entry(case.key.clone()).or_default().add(case, is_correction);
            }
            self.position = position;
            Ok(())
        })
    }

    /// Returns the plant's time zone and its order of day and month.
    pub fn calendar(&self) -> Calendar {
        self.plant.calendar()
    }

    /// Returns a device's row in the register. An unregistered one has only this id.
    pub fn asset(&self, id: &str) -> Asset {
        let unregistered = || Asset { id: id.trim().to_owned(), ..Asset::default() };
        self.register.find(id).cloned().unwrap_or_else(unregistered)
    }

    /// Returns a device's id in the register, followed by its aliases.
    pub fn names(&self, id: &str) -> Vec<String> {
        [self.asset(id).id].into_iter().chain(self.register.aliases(id)).collect()
    }

    /// Returns a key that all the names of one device share.
    pub fn asset_key(&self, id: &str) -> String {
        device_key(self.register.find(id).map_or(id, |asset| &asset.id))
    }
}

impl Versions {
    fn add(&mut self, case: Case, is_correction: bool) {
        self.order.take();
        if !is_correction {
            self.imported = Some(case);
            return;
        }
        // A step that was cut off in flight records its correction again.
        let review = Review::of(&case);
        if review.run_id.is_none() || self.reviews.iter().all(|it| it.run_id != review.run_id) {
            self.reviews.push(review);
        }
        self.corrected = Some(self.corrected.take().into_iter().fold(case, Case::over));
    }

    fn merged(&self) -> Case {
        self.corrected.iter().chain(&self.imported).cloned().reduce(Case::over).unwrap_or_default()
    }
}
