//! The names of a table's files, relative to its location.

use super::{FileId, TableId};

pub(crate) const DATA: &str = "data";
pub(crate) const BLOBS: &str = "blobs";
pub(crate) const VERSIONS: &str = "versions";

/// Says where to start looking for the newest manifest. Never trusted, and never needed.
pub(crate) const HINT: &str = "versions/latest";

/// Created twice to see that a store refuses the second time.
pub(crate) const PROBE: &str = "versions/probe";

/// Is not empty while a writer that has kept losing races asks the others to wait.
pub(crate) const TURN: &str = "versions/turn";

/// Ends the name of a local file that is still being written.
pub(crate) const UNFINISHED: &str = ".tmp";

pub(crate) fn data_file(table: TableId, file: FileId) -> String {
    format!("{DATA}/{:08x}-{:016x}.parquet", table.0, file.0)
}

pub(crate) fn blob(table: TableId, file: FileId) -> String {
    format!("{BLOBS}/{:08x}-{:016x}.blob", table.0, file.0)
}

/// Where a local manifest is written before it gets its number. Not in `VERSIONS`, which only commits should change.
pub(crate) fn draft(table: TableId, file: FileId) -> String {
    blob(table, file) + UNFINISHED
}

/// Is there while `table` is loaded for its first commit, so that the uploads of a killed load are known as ours.
pub(crate) fn pending(table: TableId) -> String {
    format!("{VERSIONS}/{:08x}.pending", table.0)
}

/// Padded, so that names sort as numbers do.
pub(crate) fn manifest(version: u64) -> String {
    format!("{VERSIONS}/{version:020}.manifest")
}

/// What a name found by listing stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Manifest(u64),
    /// A data file or a blob.
    Object(TableId, FileId),
    Unfinished(TableId),
    Pending(TableId),
}

impl Name {
    /// `None` unless this module makes exactly that name.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let stem = name.split_once('/')?.1.split_once('.')?.0;
        let table = |hex| u32::from_str_radix(hex, 16).ok().map(TableId);
        let Some((left, right)) = stem.split_once('-') else {
            let version = stem.parse().ok().filter(|&version| version > 0 && name == manifest(version));
            return version.map(Self::Manifest).or(table(stem).filter(|&id| name == pending(id)).map(Self::Pending));
        };
        let (table, file) = (table(left)?, FileId(u64::from_str_radix(right, 16).ok()?));
        let is_object = |name| name == data_file(table, file) || name == blob(table, file);
        if is_object(name) {
            return Some(Self::Object(table, file));
        }
        let is_draft = |name| name == format!("{VERSIONS}/{:08x}-{:016x}", table.0, file.0);
        let unfinished = name.strip_suffix(UNFINISHED).is_some_and(|name| is_object(name) || is_draft(name));
        unfinished.then_some(Self::Unfinished(table))
    }

    /// The version that `name` is the manifest of.
    pub(crate) fn version(name: &str) -> Option<u64> {
        match Self::parse(name)? {
            Self::Manifest(version) => Some(version),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_exact_names_parse() {
        let (table, file) = (TableId(0xab), FileId(0xcd));
        assert_eq!(Name::parse(&data_file(table, file)), Some(Name::Object(table, file)));
        assert_eq!(Name::parse(&blob(table, file)), Some(Name::Object(table, file)));
        assert_eq!(Name::parse(&(data_file(table, file) + UNFINISHED)), Some(Name::Unfinished(table)));
        assert_eq!(Name::parse(&draft(table, file)), Some(Name::Unfinished(table)));
        assert_eq!(Name::parse(&pending(table)), Some(Name::Pending(table)));
        assert_eq!(Name::parse(&manifest(12)), Some(Name::Manifest(12)));
        for foreign in [
            HINT,
            PROBE,
            "data/ab-cd.parquet",
            "data/000000AB-00000000000000CD.parquet",
            "data/000000ab-00000000000000cd.parquet.bak",
            "data/old/000000ab-00000000000000cd.parquet",
            "blobs/000000ab-00000000000000cd.parquet",
            "versions/12.manifest",
        ] {
            assert_eq!(Name::parse(foreign), None, "{foreign}");
        }
    }
}
