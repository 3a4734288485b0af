//! The session's `superfile.*` settings.

use std::any::Any;
use std::str::FromStr;
use std::time::Duration;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use crate::{PinOptions, Search, Table};

#[derive(Clone, Copy, Debug)]
pub(super) struct SuperfileOptions {
    pub(super) recall: f32,
    pub(super) fusion_depth: usize,
    /// `None` leaves each table as the host pinned it.
    resident: Option<bool>,
    resident_memory: usize,
    pub(super) auto_compact: bool,
    max_staleness_ms: u64,
}

impl Default for SuperfileOptions {
    fn default() -> Self {
        Self {
            recall: Search::DEFAULT_RECALL,
            fusion_depth: Search::DEFAULT_FUSION_DEPTH,
            resident: None,
            resident_memory: PinOptions::DEFAULT_MEMORY_BUDGET,
            auto_compact: true,
            max_staleness_ms: 0,
        }
    }
}

impl SuperfileOptions {
    pub(super) fn of(options: &ConfigOptions) -> Self {
        options.extensions.get().copied().unwrap_or_default()
    }

    /// The default of a setting, by its full name, as SET takes it. `None` if there is no such setting of ours.
    pub(super) fn default_of(name: &str) -> Option<String> {
        Self::default().entries().into_iter().find(|entry| entry.key == name)?.value
    }

    pub(super) fn pin_options(&self) -> PinOptions {
        PinOptions::default().with_memory_budget(self.resident_memory)
    }

    /// Pins or unpins a table that is about to be searched by vector.
    pub(super) fn apply_residency(&self, table: &Table) {
        match self.resident {
            Some(true) => table.pin(self.pin_options()),
            Some(false) => table.unpin(),
            None => {}
        }
    }

    /// A handle whose snapshots are as fresh as the session asks.
    pub(super) fn for_reading(&self, table: &Table) -> Table {
        match self.max_staleness_ms {
            0 => table.clone(),
            milliseconds => table.clone().with_max_staleness(Duration::from_millis(milliseconds)),
        }
    }
}

impl ConfigExtension for SuperfileOptions {
    const PREFIX: &'static str = "superfile";
}

impl ExtensionOptions for SuperfileOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        fn parse<T: FromStr>(key: &str, value: &str, expected: &str, is_valid: impl Fn(&T) -> bool) -> Result<T> {
            let parsed = value.to_ascii_lowercase().parse().ok().filter(is_valid);
            parsed.ok_or_else(|| config_datafusion_err!("superfile.{key} must be {expected}, not '{value}'"))
        }
        match key {
            "recall" => self.recall = parse(key, value, "above 0 and at most 1", |&x| x > 0.0 && x <= 1.0)?,
            "fusion_depth" => self.fusion_depth = parse(key, value, "a whole number of rows", |_| true)?,
            "resident" => self.resident = Some(parse(key, value, "true or false", |_| true)?),
            "resident_memory" => self.resident_memory = parse(key, value, "a number of bytes", |_| true)?,
            "auto_compact" => self.auto_compact = parse(key, value, "true or false", |_| true)?,
            "max_staleness_ms" => self.max_staleness_ms = parse(key, value, "a whole number", |_| true)?,
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!("there is no setting superfile.{key}; there are {}", known.join(", "));
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key: &str, value: &dyn ToString, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.to_string()),
            description,
        };
        vec![
            entry("recall", &self.recall, "The mean share of the true nearest rows that knn finds; 1.0 is exact"),
            entry("fusion_depth", &self.fusion_depth, "How deep in each ranking a row adds to a fused score"),
            entry("resident", &self.resident.unwrap_or(false), "Whether knn keeps a graph of the vectors in memory"),
            entry("resident_memory", &self.resident_memory, "The most bytes that one table's graphs may take"),
            entry("auto_compact", &self.auto_compact, "Whether writes merge small files as they gather"),
            entry("max_staleness_ms", &self.max_staleness_ms, "How long queries may miss other writers' commits"),
        ]
    }
}
