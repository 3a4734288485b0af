//! Turns paths, folders and globs into the files to import, in the order of their names.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use percent_encoding::percent_decode_str;

use super::Import;
use super::source::{Format, Place, Source, inaccessible};
use super::tasks::blocking;
use crate::manifest::layout;
use crate::{Error, Location, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// As a shell matches.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// A file beneath a folder.
struct Found {
    /// Its path from that folder, with forward slashes.
    relative: String,
    name: String,
    place: Place,
    size: u64,
}

impl Import {
    pub(super) async fn list(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for path in self.paths.iter() {
            let location = (self.locate)(path);
            sources.extend(match location.local_path() {
                Some(local) => {
                    let (import, local) = (self.clone(), local.to_owned());
                    blocking(move || import.list_local(&local)).await?
                }
                None => self.list_remote(path, &location).await?,
            });
        }
        if self.paths.len() > 1 {
            partition_by_names(&mut sources);
        }
        let mut seen = HashSet::new();
        sources.retain(|source| seen.insert(source.name.clone()));
        if sources.is_empty() { Err(Error::invalid("no files were given")) } else { Ok(sources) }
    }

    fn list_local(&self, path: &Path) -> Result<Vec<Source>> {
        let name = path.display().to_string();
        let place = Place::Local(path.to_owned());
        if name == "-" {
            return Ok(vec![self.named("standard input", place, 0)?.spool(std::io::stdin())?]);
        }
        let mut found = Vec::new();
        match fs::metadata(path) {
            Ok(file) if file.is_file() => return Ok(vec![self.named(&name, place, file.len())?]),
            Ok(folder) if folder.is_dir() => walk(path, path, &mut HashSet::new(), &mut found)?,
            Ok(_pipe) => {
                let source = self.named(&name, place, 0)?;
                return Ok(vec![source.spool(File::open(path).map_err(|error| inaccessible(&name, error))?)?]);
            }
            Err(_) if name.contains(WILDCARDS) => {
                let root = Path::new(split_glob(&name).0);
                let root = root.strip_prefix(".").unwrap_or(root);
                for path in glob::glob_with(&name, MATCHING).map_err(|error| bad_glob(&name, error))? {
                    let path = path.map_err(|error| inaccessible(&name, error))?;
                    walk(root, path.strip_prefix(".").unwrap_or(&path), &mut HashSet::new(), &mut found)?;
                }
            }
            Err(error) => return Err(inaccessible(&name, error)),
        }
        self.choose(&name, found)
    }

    async fn list_remote(&self, url: &str, location: &Location) -> Result<Vec<Source>> {
        let name = location.to_string();
        // In a URL, `?` starts a query, which may hold credentials and is refused.
        let mut store = location.connect()?;
        if !url.contains('*')
            && let Some(file) = store.as_file().await?
        {
            return Ok(vec![self.named(&name, Place::Remote(store, String::new()), file.size)?]);
        }
        let mut pattern = "";
        let mut files = if url.contains('*') { Vec::new() } else { store.list_all_remote().await? };
        if files.is_empty() && url.contains(WILDCARDS) {
            let root;
            (root, pattern) = split_glob(url);
            store = (self.locate)(root).connect()?;
            files = store.list_all_remote().await?;
        }
        let pattern = Pattern::new(pattern).map_err(|error| bad_glob(&name, error))?;
        // Consoles, Hadoop and pyarrow mark a folder with an empty object of its name.
        let folders: HashSet<_> =
            files.iter().flat_map(|file| Path::new(&file.name).ancestors().skip(1)).map(Path::to_owned).collect();
        files.retain(|file| {
            file.size > 0 || (Format::of_name(&file.name).is_some() && !folders.contains(Path::new(&file.name)))
        });
        files.retain(|file| {
            let mut within = Path::new(&file.name).ancestors();
            pattern.as_str().is_empty() || within.any(|path| pattern.matches_path_with(path, MATCHING))
        });
        let found = files.into_iter().map(|file| Found {
            name: store.path(&file.name),
            place: Place::Remote(store.clone(), file.name.clone()),
            relative: file.name,
            size: file.size,
        });
        self.choose(&name, found.collect())
    }

    fn format_of(&self, name: &str) -> Option<Format> {
        self.options.format.map_or_else(|| Format::of_name(name), |format| Some(format.for_name(name)))
    }

    /// A file that the user named.
    fn named(&self, name: &str, place: Place, size: u64) -> Result<Source> {
        let format = self.format_of(name).ok_or_else(|| {
            Error::invalid(format!(
                "{name}: its name does not tell its format. Parquet, CSV, TSV and JSON Lines can be read: say which, as \
                 in {}. Save a spreadsheet as CSV first",
                self.options.spelled("format", "csv")
            ))
        })?;
        Ok(Source { name: name.into(), place, size, format, partition: Vec::new() })
    }

    /// The data files among those found in a folder or by a glob.
    fn choose(&self, name: &str, mut found: Vec<Found>) -> Result<Vec<Source>> {
        found.sort_by(|a, b| a.relative.cmp(&b.relative));
        let tables: HashSet<_> = found.iter().filter_map(|file| table_of(&file.relative)).map(str::to_owned).collect();
        if tables.contains("") {
            return Err(Error::invalid(format!(
                "{name} is a table, whose files also hold deleted rows. Copy a superfile table with COPY in SQL, and \
                 export any other kind first"
            )));
        }
        let (mut sources, mut others) = (Vec::new(), Vec::new());
        for Found { relative, name, place, size } in found {
            let is_hidden = relative.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='));
            match self.format_of(&relative).filter(|_| !tables.iter().any(|table| relative.starts_with(table))) {
                Some(format) if !is_hidden => {
                    sources.push(Source { name: name.into(), place, size, format, partition: partition_of(&relative) });
                }
                None if is_hidden => {}
                _ => others.push(name),
            }
        }
        if sources.is_empty() {
            let seen = others.first().map(|other| {
                format!(", only files that are hidden, of another format or part of a table, such as {other}")
            });
            let cause = format!("no Parquet, CSV, TSV or JSON Lines file is there{}", seen.unwrap_or_default());
            return Err(inaccessible(name, cause));
        }
        if let Some(first) = others.first() {
            self.progress.note(format!(
                "left out {} file(s) that are hidden, of another format or part of a table, such as {first}",
                others.len()
            ));
        }
        Ok(sources)
    }
}

/// The folders before the first wildcard, and the rest.
fn split_glob(glob: &str) -> (&str, &str) {
    let fixed = &glob[..glob.find(WILDCARDS).unwrap_or(glob.len())];
    glob.split_at(fixed.rfind(std::path::is_separator).map_or(0, |slash| slash + 1))
}

fn bad_glob(glob: &str, error: glob::PatternError) -> Error {
    Error::invalid(format!("{glob} is neither a file nor a glob: {}", error.msg))
}

/// `entered` holds the folders seen, which links may lead back to.
fn walk(root: &Path, path: &Path, entered: &mut HashSet<PathBuf>, found: &mut Vec<Found>) -> Result<()> {
    let name = path.display().to_string();
    let failed = |error| inaccessible(&name, error);
    let metadata = fs::metadata(path).map_err(failed)?;
    if metadata.is_file() {
        found.push(Found {
            relative: relative_to(root, path),
            name,
            place: Place::Local(path.into()),
            size: metadata.len(),
        });
    } else if metadata.is_dir() && entered.insert(path.canonicalize().map_err(failed)?) {
        for entry in fs::read_dir(path).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                walk(root, &entry.path(), entered, found)?;
            }
        }
    }
    Ok(())
}

/// If this file is in the log of a superfile, Delta Lake or Iceberg table, that table's folder.
fn table_of(relative: &str) -> Option<&str> {
    let (folder, file) = relative.rsplit_once('/')?;
    let (table, log) = folder.split_at(folder.rfind('/').map_or(0, |slash| slash + 1));
    let is_manifest = layout::Name::version(&relative[table.len()..]).is_some();
    (is_manifest || log == "_delta_log" || (log == "metadata" && file.ends_with(".metadata.json"))).then_some(table)
}

/// Adds the columns of the folders that tell the files apart. A shell turns `in/*` into `in/year=2023 in/year=2024`.
fn partition_by_names(sources: &mut [Source]) {
    let Some(first) = sources.first().map(|source| Arc::clone(&source.name)) else { return };
    let is_shared = |folder: &&Path| sources.iter().all(|source| Path::new(&*source.name).starts_with(folder));
    let shared = Path::new(&*first).ancestors().skip(1).find(is_shared).unwrap_or(Path::new(""));
    for source in sources {
        let mut partition = partition_of(&relative_to(shared, Path::new(&*source.name)));
        partition.retain(|(column, _)| source.partition.iter().all(|(known, _)| known != column));
        source.partition.splice(..0, partition);
    }
}

/// With forward slashes.
fn relative_to(folder: &Path, path: &Path) -> String {
    let parts: Vec<_> = path.strip_prefix(folder).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    parts.join("/")
}

fn partition_of(relative: &str) -> Vec<(String, Option<String>)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = relative.rsplit_once('/').map_or("", |(folders, _)| folders);
    let pairs = folders.split('/').filter_map(|folder| folder.split_once('='));
    let is_null = |value: &str| value.is_empty() || value == "__HIVE_DEFAULT_PARTITION__";
    pairs.map(|(column, value)| (decoded(column), (!is_null(value)).then(|| decoded(value)))).collect()
}
