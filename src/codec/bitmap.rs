//! A plain bitmap over the rows of one file.

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::util::bit_iterator::BitIndexU32Iterator;
use fearless_simd::{Simd, dispatch};
use fearless_simd_macros::simd;

use super::simd::level;

/// A set of numbers below a fixed length. Bits past the length are always zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bitmap {
    words: Vec<u64>,
    len: u32,
}

impl Bitmap {
    pub(crate) fn empty(len: u32) -> Self {
        Self { words: vec![0; len.div_ceil(64) as usize], len }
    }

    pub(crate) fn full(len: u32) -> Self {
        Self::from_words(len, vec![u64::MAX; len.div_ceil(64) as usize])
    }

    /// Takes the first `len` bits of `words`, padding with zeros.
    pub(crate) fn from_words(len: u32, mut words: Vec<u64>) -> Self {
        words.resize(len.div_ceil(64) as usize, 0);
        if let Some(last) = words.last_mut() {
            *last &= u64::MAX >> (len.wrapping_neg() % 64);
        }
        Self { words, len }
    }

    pub(crate) fn from_members(len: u32, members: impl IntoIterator<Item = u32>) -> Self {
        let mut bitmap = Self::empty(len);
        members.into_iter().for_each(|member| bitmap.insert(member));
        bitmap
    }

    /// How many numbers the set ranges over; [`Self::count`] says how many it holds.
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    pub(crate) fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub(crate) fn contains(&self, member: u32) -> bool {
        self.words.get(member as usize / 64).is_some_and(|word| word >> (member % 64) & 1 == 1)
    }

    /// Adds `member`. One past the length, which only a damaged index names, is ignored.
    #[inline]
    pub(crate) fn insert(&mut self, member: u32) {
        if member < self.len {
            self.words[member as usize / 64] |= 1 << (member % 64);
        }
    }

    pub(crate) fn count(&self) -> u32 {
        #[simd]
        fn count<S: Simd>(_: S, words: &[u64]) -> u32 {
            words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>() as u32
        }
        dispatch!(level(), simd => count(simd, &self.words))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.words.iter().all(|&word| word == 0)
    }

    /// The members, ascending.
    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        BitIndexU32Iterator::new(bytemuck::cast_slice(&self.words), 0, self.len as usize)
    }

    /// The members that lie in `range`, ascending.
    pub(crate) fn iter_in(&self, range: std::ops::Range<u32>) -> impl Iterator<Item = u32> + '_ {
        let members = BitIndexU32Iterator::new(bytemuck::cast_slice(&self.words), range.start as usize, range.len());
        members.map(move |member| range.start + member)
    }

    /// A function that gives a member's place among the members, in constant time.
    pub(crate) fn ranks(&self) -> impl Fn(u32) -> Option<usize> + '_ {
        let counts = self.words.iter().map(|word| word.count_ones());
        let earlier: Vec<u32> = counts.scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
        move |member| {
            let below = |word: usize| earlier[word] + (self.words[word] & ((1 << (member % 64)) - 1)).count_ones();
            self.contains(member).then(|| below(member as usize / 64) as usize)
        }
    }

    /// Copies `bits` to the clear bits from `start` on, which must all lie below the length.
    pub(crate) fn set_from(&mut self, start: u32, bits: &BooleanBuffer) {
        let bytes = bytemuck::cast_slice_mut(&mut self.words);
        arrow::util::bit_mask::set_bits(bytes, bits.values(), start as usize, bits.offset(), bits.len());
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.combine(other, |a, b| a & b);
    }

    pub(crate) fn union(&mut self, other: &Self) {
        self.combine(other, |a, b| a | b);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, |a, b| a & !b);
    }

    pub(crate) fn inverted(mut self) -> Self {
        self.words.iter_mut().for_each(|word| *word = !*word);
        Self::from_words(self.len, self.words)
    }

    fn combine(&mut self, other: &Self, op: impl Fn(u64, u64) -> u64) {
        debug_assert_eq!(self.len, other.len);
        self.words.iter_mut().zip(&other.words).for_each(|(a, &b)| *a = op(*a, b));
    }
}

impl From<&BooleanBuffer> for Bitmap {
    fn from(bits: &BooleanBuffer) -> Self {
        Self::from_words(bits.len() as u32, bits.bit_chunks().iter_padded().collect())
    }
}

impl From<Bitmap> for BooleanBuffer {
    fn from(bitmap: Bitmap) -> Self {
        Self::new(Buffer::from_vec(bitmap.words), 0, bitmap.len as usize)
    }
}
