//! The `superfile.` keys of the Parquet footer, which make a file whole by itself.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use parquet::file::metadata::{KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use serde::{Deserialize, Serialize};

use super::ranges::ColumnSummary;
use super::{Definition, FORMAT_VERSION, FieldId, FileMeta, IndexMeta, Piece};
use crate::codec::checksum;
use crate::text::TextTotals;
use crate::vector::VectorSummary;
use crate::{Error, Result};

const VERSION_KEY: &str = "superfile.version";
const DEFINITION_KEY: &str = "superfile.definition";
const REGIONS_KEY: &str = "superfile.regions";
const SUMMARIES_KEY: &str = "superfile.summaries";
const SEAL_KEY: &str = "superfile.seal";

/// The seal's value: the tail's offset, the file's size and the tail's checksum, in hex digits.
/// It is found and checked without parsing the footer, and is the same in every format version.
const SEAL_LEN: usize = 16 + 16 + CHECKSUM_DIGITS;
const CHECKSUM_DIGITS: usize = 8;

/// Starts the footer's `created_by`.
pub(super) const WRITER: &str = "datafusion-superfile";

const MAGIC: &[u8; 4] = b"PAR1";

/// How much of a lone file's end to read first.
pub(crate) const TAIL_GUESS: u64 = 512 << 10;

/// Where a file's parts lie. Stored as JSON, for people and other tools to read.
#[derive(Serialize, Deserialize)]
struct Regions {
    rows: u32,
    analyzer_version: u32,
    text: Vec<IndexRegion>,
    vectors: Vec<IndexRegion>,
    directory: Piece,
}

#[derive(Serialize, Deserialize)]
struct IndexRegion {
    field: FieldId,
    body: Range<u64>,
    head: Piece,
}

type Summaries = (Arc<[ColumnSummary]>, Vec<TextTotals>, Vec<VectorSummary>);

/// The keys for a file's footer. `meta` lacks the size and the tail, which [`seal`] fills in.
pub(super) fn footer_keys(definition: &Definition, meta: &FileMeta) -> Result<Vec<KeyValue>> {
    fn split<S: Clone>(indexes: &[IndexMeta<S>]) -> (Vec<IndexRegion>, Vec<S>) {
        let split = |IndexMeta { field, body, head, summary }| (IndexRegion { field, body, head }, summary);
        indexes.iter().cloned().map(split).unzip()
    }
    let ((text, text_totals), (vectors, vector_summaries)) = (split(&meta.text), split(&meta.vectors));
    let FileMeta { rows, analyzer_version, directory, .. } = *meta;
    let regions = Regions { rows, analyzer_version, text, vectors, directory };
    let summaries: Summaries = (meta.columns.clone(), text_totals, vector_summaries);
    let keys = [
        (VERSION_KEY, FORMAT_VERSION.to_string()),
        (DEFINITION_KEY, serde_json::to_string(definition).map_err(Error::invalid)?),
        (REGIONS_KEY, serde_json::to_string(&regions).map_err(Error::invalid)?),
        (SUMMARIES_KEY, BASE64_STANDARD.encode(postcard::to_stdvec(&summaries).map_err(Error::invalid)?)),
        (SEAL_KEY, "0".repeat(SEAL_LEN)),
    ];
    Ok(keys.into_iter().map(|(key, value)| KeyValue::new(key.to_owned(), value)).collect())
}

/// Writes the seal into a finished tail that will lie at `offset`.
pub(super) fn seal(tail: &mut [u8], offset: u64) -> Result<Piece> {
    let at =
        find_seal(tail).ok_or_else(|| Error::invalid("internal error: the footer was written without its seal"))?;
    let place = format!("{offset:016x}{:016x}", offset + tail.len() as u64);
    tail[at..][..place.len()].copy_from_slice(place.as_bytes());
    let digits = format!("{:08x}", checksum(tail));
    tail[at + place.len()..][..CHECKSUM_DIGITS].copy_from_slice(digits.as_bytes());
    Ok(Piece::of(offset, tail))
}

/// Where the seal's value starts: after its key, and the Thrift header of a string of its length.
fn find_seal(bytes: &[u8]) -> Option<usize> {
    let marker = [SEAL_KEY.as_bytes(), &[0x18, SEAL_LEN as u8]].concat();
    let at = bytes[..bytes.len().checked_sub(SEAL_LEN)?].windows(marker.len()).rposition(|window| window == marker)?;
    Some(at + marker.len())
}

/// What the end of a lone file says.
pub(crate) enum Tail {
    /// Try again with this many of the file's last bytes.
    Needs(u64),
    Read(Definition, FileMeta),
}

/// Reads a superfile's description from `suffix`, the last bytes of the `size` that it has: at
/// least [`TAIL_GUESS`] of them, or all. Errors call the file `name`.
pub(crate) fn open_tail(name: &str, size: u64, suffix: &[u8]) -> Result<Tail> {
    let damaged = |detail: &str| Error::corrupt(detail).in_file(name);
    let Some(&footer_len) = suffix.strip_suffix(MAGIC).and_then(|rest| rest.last_chunk()) else {
        return Err(damaged("it does not end with a Parquet footer, so it was cut short or is not Parquet"));
    };
    let footer_len = u64::from(u32::from_le_bytes(footer_len)) + 8;
    if footer_len > size {
        return Err(damaged("its footer is longer than the file"));
    }
    if footer_len > suffix.len() as u64 {
        return Ok(Tail::Needs(footer_len));
    }
    let footer_at = suffix.len() - footer_len as usize;
    let footer = || ParquetMetaDataReader::decode_metadata(&suffix[footer_at..suffix.len() - 8]);
    let Some(seal_at) = find_seal(suffix) else {
        return Err(match footer() {
            Ok(footer) if value_of(&footer, VERSION_KEY).is_none() => Error::NotSuperfile(format!(
                "{name} is plain Parquet, not a superfile; load it with COPY ... STORED AS SUPERFILE to search it"
            )),
            _ => damaged("its footer is malformed"),
        });
    };
    let number = |digits: Range<usize>| {
        let digits =
            str::from_utf8(&suffix[seal_at..][digits]).ok().filter(|digits| !digits.contains(char::is_uppercase));
        digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).ok_or_else(|| damaged("its footer is malformed"))
    };
    let (offset, sealed_size, sealed_checksum) = (number(0..16)?, number(16..32)?, number(32..SEAL_LEN)?);
    let stale = || match footer() {
        Ok(footer)
            if sealed_size != size && !footer.file_metadata().created_by().is_some_and(|by| by.contains(WRITER)) =>
        {
            Error::NotSuperfile(format!(
                "{name} was a superfile, but another tool rewrote it as plain Parquet; \
                 load it again with COPY ... STORED AS SUPERFILE to search it"
            ))
        }
        _ => damaged("its footer fails its checksum"),
    };
    let tail_len =
        size.checked_sub(offset).filter(|&len| sealed_size == size && len >= footer_len).ok_or_else(stale)?;
    let Some(tail_at) = suffix.len().checked_sub(tail_len as usize) else { return Ok(Tail::Needs(tail_len)) };
    let mut unsealed = suffix[tail_at..].to_vec();
    let digits_at = (seal_at + SEAL_LEN - CHECKSUM_DIGITS).checked_sub(tail_at).ok_or_else(stale)?;
    unsealed[digits_at..][..CHECKSUM_DIGITS].fill(b'0');
    if u64::from(checksum(&unsealed)) != sealed_checksum {
        return Err(stale());
    }

    let footer = footer().map_err(|_| damaged("its footer is malformed"))?;
    let version = value_of(&footer, VERSION_KEY).unwrap_or_default();
    if version != FORMAT_VERSION.to_string() {
        return Err(Error::invalid(format!(
            "{name} has superfile format version {version}, and this build reads version {FORMAT_VERSION}; \
             use a newer build"
        )));
    }
    let (definition, meta) = describe(&footer).ok_or_else(|| damaged("its footer's superfile keys are malformed"))?;
    Ok(Tail::Read(definition, FileMeta { size, tail: Piece::of(offset, &suffix[tail_at..]), ..meta }))
}

fn value_of<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    footer.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// The inverse of [`footer_keys`].
fn describe(footer: &ParquetMetaData) -> Option<(Definition, FileMeta)> {
    fn join<S>(regions: Vec<IndexRegion>, summaries: Vec<S>) -> Vec<IndexMeta<S>> {
        let join = |(IndexRegion { field, body, head }, summary)| IndexMeta { field, body, head, summary };
        regions.into_iter().zip(summaries).map(join).collect()
    }
    let definition = serde_json::from_str(value_of(footer, DEFINITION_KEY)?).ok()?;
    let Regions { rows, analyzer_version, text, vectors, directory } =
        serde_json::from_str(value_of(footer, REGIONS_KEY)?).ok()?;
    let (columns, text_totals, vector_summaries): Summaries =
        postcard::from_bytes(&BASE64_STANDARD.decode(value_of(footer, SUMMARIES_KEY)?).ok()?).ok()?;
    let (text, vectors) = (join(text, text_totals), join(vectors, vector_summaries));
    Some((definition, FileMeta { rows, directory, text, vectors, analyzer_version, columns, ..FileMeta::default() }))
}

/// Verifies and parses the bytes of `meta.tail`: the footer and the page indexes.
pub(crate) fn parquet_metadata(meta: &FileMeta, tail: Bytes) -> Result<ParquetMetaData> {
    meta.tail.verify(&tail, "its footer")?;
    let mut reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    reader.try_parse_sized(&tail, meta.size).and_then(|()| reader.finish()).map_err(Error::corrupt)
}
