//! Delivers rows in a new order while reading each input page once: an external merge sort whose
//! order is known beforehand.
//!
//! Each portion of the input is sorted and spilled as a run of small pieces. Merging then holds
//! one piece of each run.

use std::collections::VecDeque;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom};
use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, interleave_record_batch, take_record_batch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tempfile::SpooledTempFile;

use super::inputs::Inputs;
use crate::table::load::batch_bytes;
use crate::{Error, Result};

/// A row group's worth of rows is spilled as about this many pieces.
const PIECES_PER_RUN: usize = 256;
/// Smaller pieces would be mostly headers.
const MIN_PIECE_BYTES: usize = 16 << 10;

pub(super) struct Shuffled {
    /// In memory while small; otherwise a file in the system's temporary directory that has no name.
    spill: SpooledTempFile,
    runs: Vec<Run>,
    /// For each row that is still to come, its run.
    sources: std::vec::IntoIter<u32>,
    batch_bytes: usize,
}

struct Run {
    /// Where the unread pieces lie in the spill.
    pieces: VecDeque<Range<u64>>,
    /// The piece being read, and its next row.
    current: Option<(RecordBatch, usize)>,
}

fn spill_error(error: impl std::fmt::Display) -> Error {
    let directory = std::env::temp_dir();
    Error::External(format!("cannot sort rows in a temporary file under {}: {error}", directory.display()).into())
}

impl Shuffled {
    /// `order` lists the places in `inputs.live_rows`, in the order wanted.
    pub(super) fn new(inputs: &Inputs<'_>, order: &[u32]) -> Result<Self> {
        let mut ranks = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&place, rank)| ranks[place as usize] = rank);
        let group_bytes = inputs.limits.row_group_bytes();
        let piece_bytes = (group_bytes / PIECES_PER_RUN).max(MIN_PIECE_BYTES);
        let (mut spill, mut runs, mut sources) = (SpooledTempFile::new(group_bytes), Vec::new(), vec![0; order.len()]);
        let mut ranks: &[u32] = &ranks;
        inputs.scan(&inputs.columns, &inputs.live_rows, |batches| {
            let batch = concat_batches(batches[0].schema_ref(), &batches)?;
            drop(batches);
            let here;
            (here, ranks) = ranks.split_at(batch.num_rows());
            here.iter().for_each(|&rank| sources[rank as usize] = runs.len() as u32);
            let mut sorted: Vec<u32> = (0..here.len() as u32).collect();
            sorted.sort_unstable_by_key(|&row| here[row as usize]);
            let piece_rows = sorted.len().div_ceil(batch_bytes(&batch) / piece_bytes + 1);
            let mut pieces = VecDeque::new();
            for rows in sorted.chunks(piece_rows) {
                let piece = take_record_batch(&batch, &UInt32Array::from(rows.to_vec()))?;
                pieces.push_back(write_piece(&mut spill, &piece).map_err(spill_error)?);
            }
            runs.push(Run { pieces, current: None });
            Ok(())
        })?;
        Ok(Self { spill, runs, sources: sources.into_iter(), batch_bytes: group_bytes / 4 })
    }

    /// The next rows: at least one, and at most `limit`.
    pub(super) fn next(&mut self, limit: usize) -> Result<RecordBatch> {
        let (mut pieces, mut picks, mut loaded) = (Vec::new(), Vec::new(), 0);
        // For each run, the place of its current piece in `pieces`.
        let mut places = vec![None; self.runs.len()];
        for source in self.sources.by_ref().take(limit) {
            let (run, place) = (&mut self.runs[source as usize], &mut places[source as usize]);
            let (piece, row) = match run.current.take() {
                Some(current) => current,
                None => {
                    let range = run.pieces.pop_front().unwrap_or_default();
                    loaded += (range.end - range.start) as usize;
                    *place = None;
                    (read_piece(&mut self.spill, range).map_err(spill_error)?, 0)
                }
            };
            let place = *place.get_or_insert_with(|| {
                pieces.push(piece.clone());
                pieces.len() - 1
            });
            picks.push((place, row));
            run.current = (row + 1 < piece.num_rows()).then_some((piece, row + 1));
            if loaded > self.batch_bytes {
                break;
            }
        }
        Ok(interleave_record_batch(&pieces.iter().collect::<Vec<_>>(), &picks)?)
    }
}

fn write_piece(spill: &mut SpooledTempFile, piece: &RecordBatch) -> Result<Range<u64>, arrow::error::ArrowError> {
    let start = spill.stream_position()?;
    let mut writer = StreamWriter::try_new(BufWriter::new(&mut *spill), piece.schema_ref())?;
    writer.write(piece)?;
    writer.into_inner()?.into_inner().map_err(std::io::IntoInnerError::into_error)?;
    Ok(start..spill.stream_position()?)
}

fn read_piece(spill: &mut SpooledTempFile, range: Range<u64>) -> Result<RecordBatch, arrow::error::ArrowError> {
    spill.seek(SeekFrom::Start(range.start))?;
    let mut reader = StreamReader::try_new(BufReader::new(spill.take(range.end - range.start)), None)?;
    reader.next().unwrap_or_else(|| Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()))
}
