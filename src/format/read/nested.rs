//! Feeds the pages of any other column to the `parquet` crate's Arrow reader.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};

use super::page::RawPage;
use crate::codec::Source;
use crate::format::directory::Leaf;
use crate::format::types::column_schema;
use crate::format::{Column, Rows};
use crate::{Error, Result};

/// Rows that the reader is told to skip before the file's first. It decodes the rows between those
/// selected when they lie close together on average; this keeps it skipping, so that pages with no
/// selected row are never needed.
const LEAD_IN: usize = u32::MAX as usize;

pub(super) fn read(source: &dyn Source, column: &Column, leaves: &[Leaf], rows: &Rows<'_>) -> Result<ArrayRef> {
    let schema = column_schema(column)?;
    let mismatch = |detail: &dyn std::fmt::Display| Error::corrupt(format!("column '{}': {detail}", column.name()));
    if schema.num_columns() != leaves.len() {
        return Err(mismatch(&"its pages do not fit its type"));
    }
    let hint = Fields::from([column.field.clone()]);
    let levels = parquet_to_arrow_field_levels(&schema, ProjectionMask::all(), Some(&hint))?;
    let end = LEAD_IN + rows.extent().end as usize;
    let pages = Pages {
        leaves: Mutex::new(leaves.iter().map(|leaf| leaf_pages(source, leaf, rows)).collect::<Result<_>>()?),
        metadata: ParquetMetaData::new(FileMetaData::new(1, 0, None, None, Arc::new(schema), None), Vec::new()),
        rows: end,
    };
    let spans = rows.spans(0).map(|span| LEAD_IN + span.start..LEAD_IN + span.end);
    let selection = RowSelection::from_consecutive_ranges(spans, end);
    let mut reader = ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, rows.len(), Some(selection))?;
    match reader.next().transpose().map_err(|error| mismatch(&error))? {
        Some(batch) if batch.num_rows() == rows.len() => super::flat::converted(batch.column(0).clone(), column),
        _ => Err(mismatch(&"its pages have too few rows")),
    }
}

fn leaf_pages(source: &dyn Source, leaf: &Leaf, rows: &Rows<'_>) -> Result<LeafPages> {
    let (mut pages, mut next_row) = (VecDeque::new(), 0);
    for (page, _) in leaf.pages_of(rows) {
        let first_row = LEAD_IN + page.rows.start as usize;
        if first_row > next_row {
            pages.push_back((first_row - next_row, None));
        }
        next_row = first_row + page.rows.len();
        let raw = RawPage::parse(source.read(page.bytes)?, page.chunk.compressed)?;
        let decoded = Page::DataPage {
            buf: raw.to_vec()?.into(),
            num_values: raw.values,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        pages.push_back((page.rows.len(), Some(decoded)));
    }
    Ok(LeafPages(pages))
}

/// A column's pages, posing as a file of one row group.
struct Pages {
    leaves: Mutex<Vec<LeafPages>>,
    metadata: ParquetMetaData,
    rows: usize,
}

impl RowGroups for Pages {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(self.leaves.lock().get_mut(leaf).map(std::mem::take))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct OneChunk(Option<LeafPages>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

/// The rows of each page, and the page if it has a selected row.
#[derive(Default)]
struct LeafPages(VecDeque<(usize, Option<Page>)>);

impl Iterator for LeafPages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        let (_, page) = self.0.pop_front()?;
        Some(page.ok_or_else(|| ParquetError::General("a page has fewer rows than the directory says".to_owned())))
    }
}

impl PageReader for LeafPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Ok(self.0.front().map(|&(rows, _)| PageMetadata { num_rows: Some(rows), num_levels: None, is_dict: false }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.0.pop_front();
        Ok(())
    }
}
