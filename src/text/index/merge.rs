//! Merges indexes term by term, without the text.

use super::build::assemble;
use super::chunk::POSITION_LIMIT;
use super::docs::RowShape;
use super::postings::{Occurrence, PieceEncoder};
use super::{
    Batch, DocOrder, MergedTerm, Occurrences, Positions, Postings, TermInfo, TermMerger, TextIndex, TextTotals,
};
use crate::codec::{BuiltIndex, Region};
use crate::text::TextSettings;
use crate::{Error, Result};

const LEFT_OUT: u32 = u32::MAX;

/// An index to merge, and where its rows go.
pub(crate) struct MergeInput<'a> {
    pub(crate) index: &'a TextIndex,
    /// Read whole.
    pub(crate) body: Region<'a>,
    /// For each old row, its row in the new file, or `u32::MAX` to leave it out.
    pub(crate) new_rows: &'a [u32],
}

/// Merges indexes without tokenizing. Any of the `rows` new rows that no input fills is NULL.
/// Runs on the rayon pool.
pub(crate) fn merge_text_indexes(
    settings: &TextSettings,
    inputs: &[MergeInput<'_>],
    rows: u32,
) -> Result<(BuiltIndex, TextTotals)> {
    // For each input: the new row of each doc, and later its new doc.
    let mut moves = Vec::with_capacity(inputs.len());
    let mut shapes = vec![RowShape::default(); rows as usize];
    for input in inputs {
        let docs = &input.index.docs;
        if docs.count() as usize != input.new_rows.len() || input.index.has_positions != settings.positions {
            return Err(Error::corrupt("a text index does not match its file"));
        }
        let map = docs.row_map(input.body)?;
        let new_row = |doc| input.new_rows.get(map.row(doc) as usize).copied().unwrap_or(LEFT_OUT);
        let new_rows: Vec<u32> = (0..docs.count()).map(new_row).collect();
        for (doc, &row) in (0..).zip(&new_rows).filter(|(_, row)| **row != LEFT_OUT) {
            shapes[row as usize] = docs.shape(doc);
        }
        moves.push(new_rows);
    }
    let (docs, row_of_doc) = DocOrder::of(&shapes)?;
    let mut doc_of_row = vec![0; rows as usize];
    (0..).zip(&row_of_doc).for_each(|(doc, &row)| doc_of_row[row as usize] = doc);
    moves.iter_mut().flatten().filter(|row| **row != LEFT_OUT).for_each(|row| *row = doc_of_row[*row as usize]);

    let encode = |terms: Vec<MergedTerm<'_>>| {
        let mut piece = PieceEncoder::new(settings, &docs);
        let (mut occurrences, mut scratch) = (Vec::new(), Default::default());
        for (term, records) in terms {
            occurrences.clear();
            for (input, record) in records {
                read_term(&inputs[input], &TermInfo::of(record)?, &moves[input], &mut scratch, &mut occurrences)?;
            }
            // Each input's part is sorted already unless its rows were reordered, and this sort merges runs.
            occurrences.sort();
            piece.add(&term, &occurrences)?;
        }
        Ok(piece.finish())
    };
    let merger = TermMerger::new(inputs.iter().map(|input| input.index.dictionary.cursor(input.body)))?;
    Ok(assemble(settings, &docs, &row_of_doc, merger.into_pieces(encode)?))
}

/// Appends the term's occurrences in the docs that are kept, under their new numbers.
fn read_term(
    input: &MergeInput<'_>,
    info: &TermInfo,
    new_docs: &[u32],
    (batch, found): &mut (Batch, Vec<u32>),
    out: &mut Vec<Occurrence>,
) -> Result<()> {
    let mut postings = Postings::read(input.index, input.body, info)?;
    let positions = input.index.has_positions.then(|| Positions::read(input.body, info)).transpose()?;
    let (mut from, mut first) = (0, 0u32);
    while let Some((span, _)) = postings.next_span(from, 1) {
        from = span.end;
        batch.clear();
        postings.collect(span, 1, batch);
        for (doc, count) in batch.iter() {
            let at = Occurrences { first, count };
            first = first.wrapping_add(count);
            let Some(&doc) = new_docs.get(doc as usize).filter(|&&doc| doc != LEFT_OUT) else { continue };
            found.clear();
            match &positions {
                Some(positions) => positions.append(at, found),
                None => found.extend(0..count.min(POSITION_LIMIT)),
            }
            out.extend(found.iter().map(|position| Occurrence::new(doc, position % POSITION_LIMIT)));
        }
    }
    Ok(())
}
