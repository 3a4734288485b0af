//! The command line: a command, then `--name value` pairs.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::Result;

pub struct Args {
    command: String,
    options: HashMap<String, String>,
}

impl Args {
    pub fn from_command_line() -> Result<Self> {
        // `cargo bench` adds `--bench`.
        let mut words = std::env::args().skip(1).filter(|word| word != "--bench");
        let command = words.next().unwrap_or_default();
        let mut options = HashMap::new();
        while let Some(word) = words.next() {
            let (Some(name), Some(value)) = (word.strip_prefix("--"), words.next()) else {
                return Err(format!("expected --name value at '{word}'").into());
            };
            options.insert(name.to_owned(), value);
        }
        Ok(Self { command, options })
    }

    pub fn command(&self) -> &str {
        &self.command
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| format!("{} needs --{name}", self.command).into())
    }

    pub fn number<T: FromStr>(&self, name: &str, default: T) -> Result<T> {
        let parse = |value: &str| value.parse().map_err(|_| format!("--{name} takes a number, not '{value}'").into());
        self.optional(name).map_or(Ok(default), parse)
    }

    /// Whether the comma-separated option lists this item. An absent option lists everything.
    pub fn selects(&self, name: &str, item: &str) -> bool {
        self.optional(name).is_none_or(|list| list.split(',').any(|listed| listed == item))
    }

    /// The contents of the JSON file that the option names.
    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.required(name)?;
        Ok(serde_json::from_slice(&std::fs::read(path).map_err(|error| format!("{path}: {error}"))?)?)
    }

    /// The shapes that `--shapes` selects from the `--queries` file, each with its queries.
    pub fn shapes(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut shapes: BTreeMap<String, Vec<String>> = self.json("queries")?;
        shapes.retain(|shape, _| self.selects("shapes", shape));
        Ok(shapes)
    }
}
