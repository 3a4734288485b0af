//! Reads rows of a column straight from its pages, by the directory and with no footer.

mod flat;
mod lz4;
mod nested;
mod page;

use std::ops::Range;

use arrow::array::{ArrayRef, new_null_array};

use super::directory::{Layout, Page};
use super::runs::Run;
use super::{Column, Directory, FieldId, Rows};
use crate::codec::Source;
use crate::{Error, Result};

impl Directory {
    /// Wants the bytes that `read_columns` would decode.
    pub(super) fn want(&self, source: &dyn Source, column: &Column, rows: &Rows<'_>) {
        let Some(pages) = self.column(column.id) else { return };
        let slots = Slots::of(&pages.layout, column);
        for leaf in &pages.leaves {
            let mut last_chunk = None;
            for (page, part) in leaf.pages_of(rows).filter(|(page, _)| page.chunk.sequence.is_none()) {
                if let Some(slots) = slots.filter(|slots| slots.addresses(&page)) {
                    let ranges = part.spans(0).filter_map(|span| slots.bytes_of(&page, span).ok());
                    ranges.filter(|range| !range.is_empty()).for_each(|range| source.want(range));
                    continue;
                }
                if last_chunk.replace(page.chunk) != Some(page.chunk) {
                    page.chunk.dictionary().into_iter().for_each(|dictionary| source.want(dictionary));
                }
                source.want(page.bytes);
            }
        }
    }

    #[cfg(test)]
    pub(super) fn read(&self, source: &dyn Source, column: &Column, rows: &Rows<'_>) -> Result<ArrayRef> {
        Ok(self.read_columns(source, &[column], rows)?.remove(0))
    }

    /// Each column's values, as its type in the table: all NULL if the file predates it. A remote source
    /// fetches them in one round.
    pub(crate) fn read_columns(
        &self,
        source: &dyn Source,
        columns: &[&Column],
        rows: &Rows<'_>,
    ) -> Result<Vec<ArrayRef>> {
        self.fetch(source, columns, rows)?;
        columns.iter().map(|column| self.decode(source, column, rows)).collect()
    }

    fn fetch(&self, source: &dyn Source, columns: &[&Column], rows: &Rows<'_>) -> Result<()> {
        let end = rows.extent().end;
        if end > self.rows() {
            return Err(Error::invalid(format!("there is no row {} in a file of {} rows", end - 1, self.rows())));
        }
        if source.is_remote() {
            columns.iter().for_each(|column| self.want(source, column, rows));
        }
        source.ready()
    }

    fn decode(&self, source: &dyn Source, column: &Column, rows: &Rows<'_>) -> Result<ArrayRef> {
        match self.column(column.id).filter(|_| rows.len() > 0) {
            None => Ok(new_null_array(column.field.data_type(), rows.len())),
            Some(pages) => match pages.layout {
                Layout::Fixed | Layout::Vectors { .. } => flat::read_fixed(source, column, pages, rows),
                Layout::Bytes => flat::read_bytes(source, column, &pages.leaves[0], rows),
                Layout::Other => nested::read(source, column, &pages.leaves, rows),
            },
        }
    }

    /// Wants the bytes that `vector_bytes` would read.
    pub(crate) fn want_vector(&self, source: &dyn Source, field: FieldId, row: u32) {
        if let Ok(range) = self.vector_range(field, row) {
            source.want(range);
        }
    }

    /// The little-endian floats of a non-NULL vector, straight from its uncompressed page.
    #[inline]
    pub(crate) fn vector_bytes<'a>(&self, source: &'a dyn Source, field: FieldId, row: u32) -> Result<&'a [u8]> {
        source.read(self.vector_range(field, row)?)
    }

    #[inline]
    fn vector_range(&self, field: FieldId, row: u32) -> Result<Range<u64>> {
        let find = || {
            let pages = self.column(field)?;
            let (slots, page) = (Slots::of_vectors(&pages.layout)?, pages.leaves[0].page_of(row)?);
            slots.bytes_of(&page, row as usize..row as usize + 1).ok().filter(|range| !range.is_empty())
        };
        find().ok_or_else(|| Error::corrupt(format!("row {row} has no vector")))
    }
}

/// Values of one width that end their pages, so that a row's place follows from its number.
#[derive(Clone, Copy)]
struct Slots<'a> {
    width: usize,
    /// Which rows of the file have a value, if the directory knows that for pages with NULLs.
    present: Option<Run<'a>>,
}

impl<'a> Slots<'a> {
    fn of(layout: &'a Layout, column: &Column) -> Option<Self> {
        match layout {
            Layout::Fixed => Some(Self { width: column.field.data_type().primitive_width()?, present: None }),
            _ => Self::of_vectors(layout),
        }
    }

    #[inline]
    fn of_vectors(layout: &'a Layout) -> Option<Self> {
        let Layout::Vectors { dimensions, element_bytes, present } = layout else { return None };
        let present = if present.is_empty() { Run::Repeated(1) } else { Run::Packed { bytes: present, width: 1 } };
        Some(Self { width: *dimensions as usize * usize::from(*element_bytes), present: Some(present) })
    }

    /// Whether the page's values can be found without reading its levels.
    fn addresses(&self, page: &Page<'_>) -> bool {
        self.present.is_some() || !page.chunk.has_nulls
    }

    /// Where the values of these rows of the file lie, in a page that this [addresses](Self::addresses).
    #[inline]
    fn bytes_of(&self, page: &Page<'_>, rows: Range<usize>) -> Result<Range<u64>> {
        let present = self.present.unwrap_or(Run::Repeated(1));
        let before_end =
            |row| (present.count_ones(row..page.rows.end as usize) as u64).saturating_mul(self.width as u64);
        let (start, end) = (before_end(rows.start), before_end(rows.end));
        if start > page.bytes.end - page.bytes.start {
            return Err(Error::corrupt("a page is too short for its rows"));
        }
        Ok(page.bytes.end - start..page.bytes.end - end)
    }
}
