//! CSV and JSON files as columns of cells. One thread decompresses a file and cuts it into chunks
//! of whole rows, which any thread can then split.

mod decode;
mod dialect;
mod header;
mod json;

use std::sync::Arc;

use indexmap::IndexMap;

use self::decode::Text;
use self::header::Header;
use super::ImportProgress;
use super::options::Options;
use super::source::{Kind, Source};
use super::types::{Cell, Value, json_members};
use crate::Result;

const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_ROWS: usize = 8192;

/// Some rows of a file, as text.
pub(super) struct Chunk {
    /// `None` in a JSON file.
    header: Option<Arc<Header>>,
    text: String,
    /// The line that each row starts on, and where it ends in `text`.
    rows: Vec<(u64, usize)>,
}

/// A chunk, by column. NULLs have no cell.
#[derive(Default)]
pub(super) struct Cells<'a> {
    pub(super) columns: IndexMap<String, Vec<Cell<'a>>>,
    /// The line that each row starts on.
    pub(super) lines: Vec<u64>,
    /// The lines of the rows that were left out for having nothing but delimiters.
    pub(super) empty_lines: Vec<u64>,
}

/// Blocks. A CSV file with a header gives at least one chunk.
pub(super) fn cut(
    source: &Source,
    options: &Options,
    progress: &ImportProgress,
    emit: &dyn Fn(Chunk) -> Result<()>,
) -> Result<()> {
    let mut text = Text::open(source, options, progress)?;
    let header = match source.format.kind {
        Kind::Csv(usual_delimiter) => match Header::take(&mut text, usual_delimiter)? {
            None => return Ok(()),
            header => header.map(Arc::new),
        },
        _ => None,
    };
    let mut position = json::Position::default();
    loop {
        let mut chunk = Chunk { header: header.clone(), text: String::new(), rows: Vec::new() };
        while chunk.text.len() < CHUNK_BYTES && chunk.rows.len() < CHUNK_ROWS {
            let taken = match &header {
                Some(header) => header.dialect.take_row(&mut text, &mut chunk.text),
                None => position.take_row(&mut text, &mut chunk.text),
            };
            match taken {
                Ok(Some(line)) => chunk.rows.push((line, chunk.text.len())),
                // The rows so far go first even after a failure, in case one of them has an earlier fault.
                end => return emit(chunk).and(end.map(drop)),
            }
        }
        emit(chunk)?;
    }
}

impl Chunk {
    /// Where a comma may be a decimal mark, spreadsheets separate values with semicolons.
    pub(super) fn has_semicolons(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.dialect.delimiter == b';')
    }

    pub(super) fn with_cells<T>(
        &self,
        source: &Source,
        options: &Options,
        work: impl FnOnce(Cells<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(header) = &self.header else { return work(self.json_cells(source)?) };
        let records = header.dialect.parse(&self.text).take(self.rows.len()).collect::<Result<Vec<_>>>()?;
        let (mut cells, mut columns) = (Cells::default(), vec![Vec::new(); header.names.len()]);
        for (record, &(line, _)) in records.iter().zip(&self.rows) {
            if record.len() > 1 && record.as_slice().trim().is_empty() && !options.for_query {
                cells.empty_lines.push(line);
                continue;
            }
            if let Some(cause) = header.misfit(record, options) {
                return Err(source.invalid_at(line, cause));
            }
            for (column, text) in columns.iter_mut().zip(record) {
                if !text.is_empty() && !options.nulls.iter().any(|null| null == text.trim()) {
                    column.push(Cell { row: cells.lines.len(), line, value: Value::Bare(text) });
                }
            }
            cells.lines.push(line);
        }
        cells.columns = header.names.iter().cloned().zip(columns).filter(|(name, _)| !name.is_empty()).collect();
        work(cells)
    }

    fn json_cells(&self, source: &Source) -> Result<Cells<'_>> {
        let (mut cells, mut start) = (Cells::default(), 0);
        for (row, &(line, end)) in self.rows.iter().enumerate() {
            let members = json_members(&self.text[start..end]).map_err(|cause| source.invalid_at(line, cause))?;
            for (name, value) in members {
                let at = cells.columns.get_index_of(&*name);
                let at = at.unwrap_or_else(|| cells.columns.insert_full(name.into_owned(), Vec::new()).0);
                cells.columns[at].extend(value.map(|value| Cell { row, line, value }));
            }
            cells.lines.push(line);
            start = end;
        }
        Ok(cells)
    }
}
