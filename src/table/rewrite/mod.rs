//! Writes the live rows of some files as new ones. Commits nothing.
//!
//! The order of the rows and the cuts between files are planned first, so that each new file's text
//! indexes can be merged from the old ones. The rows then stream through, a row group at a time:
//! one thread reads while another writes.

mod arrange;
mod inputs;
mod shuffle;
mod text;

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;

use self::inputs::{Dimensions, Inputs};
use self::shuffle::Shuffled;
use super::load::{NewFile, RowGroups, Worker};
use super::{RowAddress, Snapshot, Table};
use crate::Result;
use crate::format::{Definition, MergedText};
use crate::manifest::FileEntry;

/// Files are planned together up to this many live rows, which bounds the memory of the plan.
const PLAN_ROWS: u64 = 1 << 23;
/// And up to this size, which bounds the temporary file that rearranging them takes.
const PLAN_BYTES: u64 = 8 << 30;

/// A load finishes the row group that fills a file, so files this full are still left in one piece.
const MAX_FILL: f64 = 1.25;

/// Rewrites these of the snapshot's files under `definition`, whose indexes they all get. Rows keep
/// their ids, and their order unless the table has a clustering key. A damaged index is built anew.
///
/// Memory does not grow with the input. Dropping the future stops the work.
pub(super) async fn rewrite_files(
    table: &Table,
    snapshot: &Snapshot,
    definition: &Definition,
    files: &[u32],
) -> Result<Vec<FileEntry>> {
    let (table, snapshot, files) = (table.clone(), snapshot.clone(), files.to_vec());
    let (to_write, to_read) = (definition.clone(), definition.clone());
    let (steps, received) = sync_channel(1);
    let writing = Worker::spawn(move |worker| write(worker, &table, &to_write, received))?;
    let reading = Worker::spawn(move |worker| read(worker, &snapshot, &to_read, &files, steps))?;
    let (written, read) = futures::join!(writing, reading);
    written.and_then(|written| read.map(|()| written))
}

/// What the reading thread hands to the writing one.
enum Step {
    Start(Vec<MergedText>),
    RowGroup(Vec<ArrayRef>),
    Finish,
}

fn write(worker: &Worker, table: &Table, definition: &Definition, steps: Receiver<Step>) -> Result<Vec<FileEntry>> {
    let (mut written, mut open) = (Vec::new(), None);
    for step in steps {
        match step {
            Step::Start(merged) => open = Some(NewFile::start(worker, table, definition, merged)?),
            Step::RowGroup(arrays) => open.iter_mut().try_for_each(|file| file.append(worker, &arrays))?,
            Step::Finish => written.extend(open.take().map(|file| file.finish(worker)).transpose()?),
        }
    }
    Ok(written)
}

fn read(
    worker: &Worker,
    snapshot: &Snapshot,
    definition: &Definition,
    mut files: &[u32],
    steps: SyncSender<Step>,
) -> Result<()> {
    let dimensions = Dimensions::default();
    while !files.is_empty() {
        let (mut rows, mut bytes) = (0, 0);
        let fits = |&&file: &&u32| {
            let entry = snapshot.files()[file as usize].entry();
            rows += u64::from(entry.meta.rows - entry.deleted_rows);
            bytes += entry.meta.size;
            rows <= PLAN_ROWS && bytes <= PLAN_BYTES
        };
        let planned;
        (planned, files) = files.split_at(files.iter().take_while(fits).count().max(1));
        // A send fails only once the writer has, and its error is the one that is reported.
        let send = |step| steps.send(step).map_err(|_| Worker::stopped());
        read_planned(&Inputs::open(worker, snapshot, definition, planned, &dimensions)?, send)?;
    }
    Ok(())
}

fn read_planned(inputs: &Inputs<'_>, send: impl Fn(Step) -> Result<()>) -> Result<()> {
    let live = &inputs.live_rows[..];
    let fill: f64 = live.iter().map(|&row| inputs.fill_of(row)).sum();
    let file_count = (fill / MAX_FILL).ceil().max(1.0) as usize;
    let order = arrange::order(inputs, file_count)?;
    let arranged: Option<Vec<_>> = order.as_ref().map(|order| order.iter().map(|&at| live[at as usize]).collect());
    let mut shuffled = order.map(|order| Shuffled::new(inputs, &order)).transpose()?;

    let (mut files_left, mut rest) = (file_count, arranged.as_deref().unwrap_or(live));
    while !rest.is_empty() {
        files_left -= 1;
        let mut room = if files_left > 0 { fill / file_count as f64 } else { f64::INFINITY };
        let has_room = |&&row: &&RowAddress| {
            let had_room = room > 0.0;
            room -= inputs.fill_of(row);
            had_room
        };
        let mut rows;
        (rows, rest) = rest.split_at(rest.iter().take_while(has_room).count().max(1));

        send(Step::Start(text::merge_indexes(inputs, rows)?))?;
        let mut groups = RowGroups::new(inputs.limits);
        while !rows.is_empty() {
            let batches = match &mut shuffled {
                Some(shuffled) => vec![shuffled.next(rows.len())?],
                None => inputs.read_some(&inputs.columns, rows)?,
            };
            for mut batch in batches {
                rows = &rows[batch.num_rows()..];
                while let Some(group) = groups.fill(&mut batch) {
                    send(Step::RowGroup(joined(group)?))?;
                }
            }
        }
        if let Some(group) = groups.finish() {
            send(Step::RowGroup(joined(group)?))?;
        }
        send(Step::Finish)?;
    }
    Ok(())
}

/// The columns of one or more batches.
fn joined(batches: Vec<RecordBatch>) -> Result<Vec<ArrayRef>> {
    Ok(concat_batches(batches[0].schema_ref(), &batches)?.columns().to_vec())
}
