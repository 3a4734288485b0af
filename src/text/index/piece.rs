//! One piece of a dictionary: sorted terms with their records, each term stored as what it adds to the one before.
//!
//! ```text
//! piece: common: u8 | blocks: u8 | (key: u32, offset: u32) for each block | entries
//! entry: shared: u8 | added: u8 | record length | added bytes | record
//! ```
//!
//! A block's first entry shares nothing, so a lookup bisects the blocks and reads one. A block's key is the four
//! bytes of its first term that follow the `common` ones, which every term of the piece starts with.

use crate::codec::{ByteReader, put_varint};
use crate::text::Automaton;
use crate::{Error, Result};

/// Makes pieces of about 30 KB.
pub(crate) const PIECE_TERMS: usize = 2048;
pub(super) const BLOCK_TERMS: usize = 16;

/// Most terms fit inline.
pub(crate) type TermBytes = smallvec::SmallVec<[u8; 24]>;

/// What a dictionary holds for one term.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) bytes: &'a [u8],
    /// Where the payload of the record's piece starts in the body.
    pub(crate) payload: u64,
}

/// Encodes one piece, of at most [`PIECE_TERMS`] terms.
#[derive(Default)]
pub(crate) struct PieceBuilder {
    /// The first term and the offset of each block.
    blocks: Vec<(TermBytes, usize)>,
    terms: usize,
    last: Vec<u8>,
    entries: Vec<u8>,
    record: Vec<u8>,
}

/// An encoded piece, for `Dictionary::assemble`.
pub(crate) struct Piece {
    pub(super) first: Vec<u8>,
    pub(super) payload: Vec<u8>,
    pub(super) bytes: Vec<u8>,
}

#[inline]
fn shared_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[inline]
fn key_of(term: &[u8], common: usize) -> u32 {
    (0..4).zip(term.iter().skip(common)).fold(0, |key, (at, &byte)| key | u32::from(byte) << (24 - 8 * at))
}

impl PieceBuilder {
    /// Adds a term, which must sort after the last, with the record that `encode` appends.
    pub(crate) fn insert(&mut self, term: &[u8], encode: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let mut shared = shared_len(term, &self.last);
        if term.len() > u8::MAX.into() || (self.terms > 0 && term.get(shared) <= self.last.get(shared)) {
            return Err(Error::corrupt("a dictionary's term is too long or out of order"));
        }
        if self.terms.is_multiple_of(BLOCK_TERMS) {
            self.blocks.push((TermBytes::from_slice(term), self.entries.len()));
            shared = 0;
        }
        self.record.clear();
        encode(&mut self.record);
        self.entries.extend([shared as u8, (term.len() - shared) as u8]);
        put_varint(&mut self.entries, self.record.len() as u64);
        self.entries.extend_from_slice(&term[shared..]);
        self.entries.extend_from_slice(&self.record);
        term.clone_into(&mut self.last);
        self.terms += 1;
        Ok(())
    }

    /// `None` if no term was added.
    pub(crate) fn finish(self, mut payload: Vec<u8>) -> Option<Piece> {
        let first = self.blocks.first()?.0.to_vec();
        let common = shared_len(&first, &self.last);
        let mut bytes = Vec::with_capacity(2 + 8 * self.blocks.len() + self.entries.len());
        bytes.extend([common as u8, self.blocks.len() as u8]);
        for (term, offset) in &self.blocks {
            bytes.extend([key_of(term, common), *offset as u32].map(u32::to_le_bytes).as_flattened());
        }
        bytes.extend(self.entries);
        payload.shrink_to_fit();
        Some(Piece { first, payload, bytes })
    }
}

struct Entry<'a> {
    shared: usize,
    added: &'a [u8],
    record: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    fn read(bytes: &mut ByteReader<'a>) -> Result<Self> {
        let [shared, added] = bytes.arrays(1)?[0];
        let record = bytes.varint()? as usize;
        Ok(Self { shared: shared.into(), added: bytes.take(added.into())?, record: bytes.take(record)? })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct OpenPiece<'a> {
    common: usize,
    blocks: &'a [[[u8; 4]; 2]],
    entries: &'a [u8],
    payload: u64,
}

impl<'a> OpenPiece<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], payload: u64) -> Result<Self> {
        let mut bytes = ByteReader::new(bytes);
        let [common, blocks] = bytes.arrays(1)?[0];
        let blocks = bytes.arrays(2 * usize::from(blocks))?.as_chunks().0;
        Ok(Self { common: common.into(), blocks, entries: bytes.rest(), payload })
    }

    /// The entries of one block; none, past the last.
    #[inline]
    fn block(&self, block: usize) -> ByteReader<'a> {
        let start =
            |block: usize| self.blocks.get(block).map_or(self.entries.len(), |it| u32::from_le_bytes(it[1]) as usize);
        ByteReader::new(self.entries.get(start(block)..start(block + 1)).unwrap_or_default())
    }

    #[inline]
    fn first_term(&self, block: usize) -> &'a [u8] {
        let mut entries = self.block(block);
        if entries.rest().is_empty() { &[] } else { Entry::read(&mut entries).map_or(&[], |entry| entry.added) }
    }

    #[inline]
    pub(super) fn get(&self, term: &[u8]) -> Result<Option<Record<'a>>> {
        let key = key_of(term, self.common);
        let mut end = self.blocks.partition_point(|block| u32::from_le_bytes(block[0]) <= key);
        if end > 0 && u32::from_le_bytes(self.blocks[end - 1][0]) == key && self.first_term(end - 1) > term {
            let mut start = self.blocks[..end].partition_point(|block| u32::from_le_bytes(block[0]) < key);
            while start < end {
                let middle = start.midpoint(end);
                (start, end) = if self.first_term(middle) <= term { (middle + 1, end) } else { (start, middle) };
            }
        }
        // `matched` is how much of `term` the entry before has. One that shares more than that is still too low.
        let (mut entries, mut matched) = (self.block(end.saturating_sub(1)), 0);
        while !entries.rest().is_empty() {
            let entry = Entry::read(&mut entries)?;
            if entry.shared < matched {
                break;
            }
            if entry.shared == matched {
                let more = shared_len(entry.added, &term[matched..]);
                matched += more;
                if more == entry.added.len() && matched == term.len() {
                    return Ok(Some(Record { bytes: entry.record, payload: self.payload }));
                }
            }
        }
        Ok(None)
    }

    /// Visits the terms that `automaton` accepts. Once it refuses a prefix, the terms that share it are passed over,
    /// by whole blocks where possible.
    pub(super) fn search(
        &self,
        automaton: &impl Automaton,
        visit: &mut impl FnMut(&[u8], Record<'a>) -> Result<()>,
    ) -> Result<()> {
        // The state after each byte of `term`, of which the last may be the one that was refused.
        let (mut term, mut states) = ([0; 512], [automaton.start(); 512]);
        for block in 0..self.blocks.len() {
            let (mut entries, mut refused) = (self.block(block), usize::MAX);
            let mut next_block = None;
            while !entries.rest().is_empty() {
                let entry = Entry::read(&mut entries)?;
                if entry.shared >= refused {
                    continue;
                }
                refused = usize::MAX;
                let mut len = entry.shared;
                for &byte in entry.added {
                    (term[len], len) = (byte, len + 1);
                    match automaton.step(states[len - 1], byte) {
                        Some(state) => states[len] = state,
                        None => {
                            refused = len;
                            break;
                        }
                    }
                }
                if refused == usize::MAX {
                    if automaton.accepts(states[len]) {
                        visit(&term[..len], Record { bytes: entry.record, payload: self.payload })?;
                    }
                } else if shared_len(next_block.get_or_insert_with(|| self.first_term(block + 1)), &term[..len]) == len
                {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn terms(&self) -> Terms<'a> {
        Terms { entries: ByteReader::new(self.entries), payload: self.payload, term: TermBytes::new() }
    }
}

/// Reads a piece in order.
pub(super) struct Terms<'a> {
    entries: ByteReader<'a>,
    payload: u64,
    term: TermBytes,
}

impl<'a> Terms<'a> {
    pub(super) fn is_done(&self) -> bool {
        self.entries.rest().is_empty()
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<(TermBytes, Record<'a>)> {
        let entry = Entry::read(&mut self.entries)?;
        self.term.truncate(entry.shared);
        self.term.extend_from_slice(entry.added);
        Ok((TermBytes::from_slice(&self.term), Record { bytes: entry.record, payload: self.payload }))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::codec::seeds;
    use crate::text::{PrefixAutomaton, fuzzy_automaton};

    #[test]
    fn lookups_and_searches_agree_with_a_plain_list() {
        for seed in seeds(12) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (common, letters) = ("x".repeat([0, 3, 240][seed as usize % 3]), [2, 4, 26][rng.usize(..3)]);
            let count = [1, 16, 17, PIECE_TERMS][seed as usize % 4];
            let mut word = || common.bytes().chain((0..rng.usize(..12)).map(|_| b'a' + rng.u8(..letters))).collect();
            let terms: BTreeSet<Vec<u8>> = (0..count).map(|_| word()).collect();
            let mut builder = PieceBuilder::default();
            terms.iter().for_each(|term| builder.insert(term, |record| record.extend(term)).unwrap());
            assert!(builder.insert(terms.first().unwrap(), |_| {}).is_err());
            let bytes = builder.finish(Vec::new()).unwrap().bytes;
            let piece = OpenPiece::new(&bytes, 0).unwrap();

            let others: Vec<Vec<u8>> = (0..300).map(|_| word()).chain([vec![], b"x".into(), b"z".into()]).collect();
            for term in terms.iter().chain(&others) {
                assert_eq!(piece.get(term).unwrap().map(|record| record.bytes), terms.get(term).map(Vec::as_slice));
            }
            let mut in_order = piece.terms();
            assert!(terms.iter().all(|term| in_order.next().unwrap().0[..] == term[..]) && in_order.is_done());

            fn found(piece: &OpenPiece<'_>, automaton: &impl Automaton) -> Vec<Vec<u8>> {
                let mut found = Vec::new();
                let mut visit = |term: &[u8], record: Record<'_>| {
                    assert_eq!(term, record.bytes);
                    found.push(term.to_vec());
                    Ok(())
                };
                piece.search(automaton, &mut visit).unwrap();
                found
            }
            for word in &others[..4] {
                let prefix = &word[..word.len().min(common.len() + 2)];
                assert!(
                    found(&piece, &PrefixAutomaton(prefix)).iter().eq(terms.iter().filter(|it| it.starts_with(prefix)))
                );
                let typo = fuzzy_automaton(str::from_utf8(word).unwrap(), 1);
                assert!(found(&piece, &typo).iter().eq(terms.iter().filter(|term| typo.edits(term).is_some())));
            }
        }
    }
}
