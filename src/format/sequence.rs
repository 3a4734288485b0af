//! Integers that rise by a constant step, as row ids and many users' ids do. Parquet stores such a
//! chunk in almost no space, and the directory answers for it without reading anything.

use std::ops::Range;

use arrow::buffer::MutableBuffer;
use serde::{Deserialize, Serialize};

use crate::codec::put_varint;

/// The shape of a DELTA_BINARY_PACKED block that every writer uses.
const BLOCK_VALUES: usize = 128;
const MINIBLOCKS: usize = 4;

/// Row `r` of the file holds `origin + r * step`, which wraps at the column's width.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Sequence {
    pub(super) origin: i64,
    pub(super) step: i32,
}

impl Sequence {
    /// The sequence of little-endian integers of 4 or 8 bytes, if they are one and fill a block. Its
    /// rows count from the first of them.
    pub(super) fn of(bytes: &[u8], width: usize) -> Option<Self> {
        fn detect(mut values: impl ExactSizeIterator<Item = i64>) -> Option<Sequence> {
            let is_long = values.len() >= BLOCK_VALUES;
            let (origin, mut last) = (values.next()?, values.next()?);
            let step = last.checked_sub(origin)?;
            let steady =
                is_long && values.all(|value| std::mem::replace(&mut last, value).checked_add(step) == Some(value));
            Some(Sequence { origin, step: step.try_into().ok().filter(|_| steady)? })
        }
        match width {
            4 => detect(bytes.as_chunks().0.iter().map(|&value| i32::from_le_bytes(value).into())),
            _ => detect(bytes.as_chunks().0.iter().map(|&value| i64::from_le_bytes(value))),
        }
    }

    /// The same values, with the first at `row`.
    pub(super) fn starting_at(self, row: u32) -> Self {
        Self { origin: self.origin.wrapping_sub(i64::from(row) * i64::from(self.step)), ..self }
    }

    #[inline]
    fn at(self, row: usize) -> i64 {
        self.origin.wrapping_add((row as i64).wrapping_mul(self.step.into()))
    }

    /// Appends the values of `rows` as a DELTA_BINARY_PACKED page, in which every bit width is 0.
    pub(super) fn put_page(self, out: &mut Vec<u8>, rows: &Range<usize>) {
        let zigzag = |value: i64| (value << 1 ^ value >> 63) as u64;
        for number in [BLOCK_VALUES as u64, MINIBLOCKS as u64, rows.len() as u64, zigzag(self.at(rows.start))] {
            put_varint(out, number);
        }
        for _ in 0..(rows.len() - 1).div_ceil(BLOCK_VALUES) {
            put_varint(out, zigzag(self.step.into()));
            out.extend_from_slice(&[0; MINIBLOCKS]);
        }
    }

    /// Appends the values of `rows` as integers of 4 or 8 bytes.
    pub(super) fn read(self, out: &mut MutableBuffer, rows: Range<usize>, width: usize) {
        match width {
            4 => out.extend(rows.map(|row| self.at(row) as i32)),
            _ => out.extend(rows.map(|row| self.at(row))),
        }
    }
}
