//! The superfile: a Parquet file with indexes between its row groups and its footer.
//!
//! ```text
//! PAR1 | row groups | index bodies | index heads | directory | page indexes | footer | PAR1
//! |---------- checksummed in blocks ------------|            |---------- tail ------------|
//! ```
//!
//! `docs/format.md` specifies every byte.

mod definition;
mod directory;
mod footer;
mod key_index;
mod meta;
mod ordered;
mod ranges;
mod read;
mod runs;
mod sequence;
#[cfg(test)]
mod tests;
mod types;
mod write;

pub use definition::Definition;
pub(crate) use definition::{Column, FieldId, IndexSettings, is_added_field, is_row_id_field};
#[cfg(feature = "import")]
pub(crate) use definition::{is_same_name, only_name_like};
pub(crate) use directory::{Directory, Rows};
pub(crate) use footer::{TAIL_GUESS, Tail, open_tail, parquet_metadata};
pub(crate) use key_index::{KeyKind, KeyRun, Keys};
pub(crate) use meta::{FileLimits, FileMeta, IndexMeta, Piece};
pub(crate) use ordered::OrderedValues;
pub(crate) use ranges::ColumnRanges;
pub(crate) use types::{is_scalar, plain_type, value_bytes};
pub(crate) use write::{FileWriter, MergedText};

/// The version of the file format that this build writes, and the newest that it reads.
const FORMAT_VERSION: u32 = 1;

/// Every byte before the directory is checksummed in blocks of this size.
pub(crate) const CHECKSUM_BLOCK: u64 = 8192;
