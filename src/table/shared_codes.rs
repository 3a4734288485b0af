//! Narrows a search for repeated keys to the few rows that may have one, by merging the files' key indexes.
//!
//! Looking each key up instead would cost rows times files, since unordered keys may lie in any file.

use futures::{StreamExt, TryStreamExt, stream};

use super::{DataFile, KeyKind, OpenFile, yield_before};
use crate::Result;
use crate::codec::Bitmap;
use crate::format::KeyRun;

/// About how many blocks are merged at once, unless there are very many files.
const STEP_BLOCKS: usize = 256;
const CONCURRENT_FILES: usize = 32;

/// For each file, a set that has every row whose key's code another row of the files has too. Deleted rows count.
pub(super) async fn rows_with_shared_codes(files: &[DataFile], key: KeyKind) -> Result<Vec<Bitmap>> {
    let opening: Vec<_> = files.iter().map(DataFile::open).collect();
    let opened: Vec<_> = stream::iter(opening).buffered(CONCURRENT_FILES).try_collect().await?;
    let mut starts = Vec::new();
    for (file, open) in files.iter().zip(&opened) {
        starts.extend(open.directory().key_index(key).map_err(|error| error.in_file(file.path()))?.first_codes());
    }
    starts.sort_unstable();
    // A step reads up to a block too many from each file.
    let mut starts: Vec<u64> = starts.into_iter().step_by(STEP_BLOCKS.max(4 * files.len())).collect();
    starts.dedup();

    let mut shared: Vec<_> = files.iter().map(|file| Bitmap::empty(file.entry().meta.rows)).collect();
    for (step, &start) in starts.iter().enumerate() {
        yield_before(step).await;
        let end = starts.get(step + 1).map_or(u64::MAX, |next| next - 1);
        let reads: Vec<_> = opened.iter().zip(0..).map(|(open, file)| runs_of(open, file, key, start, end)).collect();
        mark_overlaps(stream::iter(reads).buffered(CONCURRENT_FILES).try_concat().await?, &mut shared);
    }
    Ok(shared)
}

async fn runs_of(open: &OpenFile, file: u32, key: KeyKind, start: u64, end: u64) -> Result<Vec<(KeyRun, u32)>> {
    let directory = open.directory();
    let runs = open.view().run(|source| directory.key_index(key)?.runs(source, start..=end, directory.rows())).await?;
    Ok(runs.into_iter().map(|run| (run, file)).collect())
}

/// Adds the whole of each run that overlaps another to the rows of its file.
fn mark_overlaps(mut runs: Vec<(KeyRun, u32)>, rows: &mut [Bitmap]) {
    // Each file's runs are sorted already, and this sort merges them.
    runs.sort_by_key(|(run, _)| run.code);
    let mut reach = None;
    for (at, &(KeyRun { code, row, more }, file)) in runs.iter().enumerate() {
        let (last, rows) = (code.saturating_add(more.into()), &mut rows[file as usize]);
        let overlaps = reach >= Some(code) || runs.get(at + 1).is_some_and(|(next, _)| next.code <= last);
        if overlaps && !rows.contains(row) {
            (row..=row + more).for_each(|row| rows.insert(row));
        }
        reach = reach.max(Some(last));
    }
}
