//! Merges the old files' text indexes into a new file's, so that no text is tokenized again.

use futures::{StreamExt, TryStreamExt, stream};

use super::inputs::{CONCURRENT_FILES, Input, Inputs};
use crate::codec::{Region, Source};
use crate::format::{FieldId, MergedText};
use crate::table::RowAddress;
use crate::text::{MergeInput, TextSettings, merge_text_indexes};
use crate::{Error, Result};

/// A merge holds its inputs whole. Beyond this size the text is analyzed instead.
const MAX_INPUT_BYTES: u64 = 384 << 20;
/// A merge also walks the rows that it leaves out. Keeping fewer than one in this many, analysis is faster.
const MAX_WASTE: usize = 4;

/// An old file, and for each of its rows the new one or `u32::MAX`.
type Moved<'a> = (&'a Input<'a>, Vec<u32>);

/// The indexes of a file that will hold `rows`, for those text columns where merging is possible and pays.
pub(super) fn merge_indexes(inputs: &Inputs<'_>, rows: &[RowAddress]) -> Result<Vec<MergedText>> {
    let mut moved: Vec<Moved<'_>> = inputs.files.iter().map(|input| (input, Vec::new())).collect();
    for (address, new_row) in rows.iter().zip(0..) {
        let (input, new_rows) = &mut moved[address.file as usize];
        new_rows.resize(input.file.entry().meta.rows as usize, u32::MAX);
        new_rows[address.row as usize] = new_row;
    }
    moved.retain(|(_, new_rows)| !new_rows.is_empty());
    if moved.iter().map(|(_, new_rows)| new_rows.len()).sum::<usize>() > rows.len() * MAX_WASTE {
        return Ok(Vec::new());
    }
    let mut merged = Vec::new();
    for column in inputs.definition.columns() {
        let Some(settings) = column.text_settings() else { continue };
        match merge(inputs, &moved, column.id, settings, rows.len() as u32) {
            Ok(text) => merged.extend(text),
            // The column itself is read next, and reports the damage if it shares it.
            Err(Error::Corrupt { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(merged)
}

fn merge(
    inputs: &Inputs<'_>,
    moved: &[Moved<'_>],
    field: FieldId,
    settings: &TextSettings,
    rows: u32,
) -> Result<Option<MergedText>> {
    let mut sources = Vec::new();
    for (input, new_rows) in moved {
        let meta = &input.file.entry().meta;
        match meta.text.iter().find(|index| index.field == field) {
            Some(index) if meta.has_current_analyzer() => {
                sources.push((input.for_one_read(), index.body.clone(), new_rows))
            }
            None if !meta.has_column(field) => {}
            _ => return Ok(None),
        }
    }
    if sources.iter().map(|(_, body, _)| body.end - body.start).sum::<u64>() > MAX_INPUT_BYTES {
        return Ok(None);
    }
    let opening =
        stream::iter(&sources).map(|(file, ..)| async { futures::try_join!(file.open(), file.text_index(field)) });
    let opened: Vec<_> = inputs.worker.wait(opening.buffered(CONCURRENT_FILES).try_collect())?;
    let loading = stream::iter(opened.iter().zip(&sources)).map(|((open, _), (_, body, _))| async {
        let mut view = open.view();
        view.run(|source: &dyn Source| source.read(body.clone()).map(drop)).await?;
        Ok(view)
    });
    let views: Vec<_> = inputs.worker.wait(loading.buffered(CONCURRENT_FILES).try_collect())?;
    let parts = sources.iter().zip(&opened).zip(&views).map(|(((_, body, new_rows), (_, index)), view)| {
        Some(MergeInput { index: index.as_deref()?, body: Region::new(view, body.clone()), new_rows })
    });
    let Some(parts) = parts.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let (index, totals) = merge_text_indexes(settings, &parts, rows)?;
    Ok(Some(MergedText { field, index, totals }))
}
