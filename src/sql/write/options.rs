//! The OPTIONS clause of CREATE EXTERNAL TABLE and COPY.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use datafusion::common::{Result, plan_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use url::Url;

use crate::{Definition, Location};

const STORAGE_PREFIXES: [&str; 3] = ["aws.", "gcp.", "azure."];

#[derive(Clone, Default)]
pub(in crate::sql) struct Options {
    /// Keyed by what follows `superfile.`.
    table: BTreeMap<String, String>,
    /// Keyed by `object_store`'s names. These hold credentials.
    storage: Vec<(String, String)>,
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("table", &self.table).finish_non_exhaustive()
    }
}

impl Options {
    pub(super) fn parse(options: &HashMap<String, String>) -> Result<Self> {
        let mut rest = options.clone();
        let mut options = Self::take_storage(&mut rest);
        for (key, value) in rest {
            let Some(name) = key.strip_prefix("superfile.") else {
                // DataFusion puts this prefix on a key that has none.
                let key = key.strip_prefix("format.").unwrap_or(&key);
                return plan_err!(
                    "unknown option '{key}': a table's options start with 'superfile.', as in 'superfile.text', \
                     and a store's with 'aws.', 'gcp.' or 'azure.'"
                );
            };
            options.table.insert(name.to_owned(), value);
        }
        Ok(options)
    }

    /// Takes out the options that configure an object store, spelled as datafusion-cli spells them.
    pub(in crate::sql) fn take_storage(options: &mut HashMap<String, String>) -> Self {
        let mut storage = Vec::new();
        options.retain(|key, value| {
            let name = STORAGE_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix));
            storage.extend(name.map(|name| match name {
                "application_credentials_path" => ("application_credentials".to_owned(), value.clone()),
                name => (name.to_owned(), value.clone()),
            }));
            name.is_none()
        });
        Self { table: BTreeMap::new(), storage }
    }

    pub(in crate::sql) fn configures_storage(&self) -> bool {
        !self.storage.is_empty()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.table.contains_key(name)
    }

    /// Sets the options that were given, and leaves the others as they are.
    pub(super) fn apply(&self, definition: Definition) -> crate::Result<Definition> {
        self.table.iter().try_fold(definition, |definition, (name, value)| definition.with_option(name, value))
    }
}

/// The place that `text` names: in the store that the options describe, or else the one that the
/// host has registered for it, or else the one that the environment describes.
pub(in crate::sql) fn location_for(text: &str, options: &Options, runtime: &RuntimeEnv) -> Location {
    let location = Location::new(text);
    if options.configures_storage() {
        return location.with_options(options.storage.iter().cloned());
    }
    // Local tables bypass the session's file store, which neither syncs nor maps files.
    let url = Url::parse(text).ok().filter(|url| url.scheme() != "file");
    match url.and_then(|url| runtime.object_store_registry.get_store(&url).ok()) {
        Some(store) => location.with_store(store),
        None => location,
    }
}

/// Fails, showing the difference, if `given` contradicts the stored definition.
pub(super) fn check_agrees(location: &Location, stored: &Definition, given: &Definition) -> Result<()> {
    match stored.difference(given) {
        Some(difference) => plan_err!("the definition contradicts the table at {location}:\n{difference}"),
        None => Ok(()),
    }
}
