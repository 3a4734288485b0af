//! An LZ4 block decoder that can stop early and resume. A row lies halfway through its page on
//! average, so this halves the cost of fetching one. Whole pages go through `lz4_flex`.

use crate::{Error, Result};

const MIN_MATCH: usize = 4;
/// A length of this many in a token continues in the bytes after it.
const LONG: usize = 15;

pub(super) struct Inflater<'a> {
    input: &'a [u8],
    output: &'a mut [u8],
    filled: usize,
}

impl<'a> Inflater<'a> {
    /// The room that the output needs after the data, so that short copies have one fixed size.
    pub(super) const SLACK: usize = 64;

    /// `output` is as long as the block's data plus [`Self::SLACK`].
    pub(super) fn new(input: &'a [u8], output: &'a mut [u8]) -> Self {
        Self { input, output, filled: 0 }
    }

    /// The data so far, once that is at least `len` bytes or all there is.
    #[inline]
    pub(super) fn inflate_to(&mut self, len: usize) -> Result<&[u8]> {
        if self.filled < len {
            self.advance(len).ok_or_else(|| Error::corrupt("a page does not decompress"))?;
        }
        Ok(&self.output[..self.filled])
    }

    fn advance(&mut self, len: usize) -> Option<()> {
        let (mut input, output, mut at) = (self.input, &mut *self.output, self.filled);
        while at < len
            && let Some((&token, rest)) = input.split_first()
        {
            let (literals, matched) = (usize::from(token >> 4), usize::from(token & 15));
            let distance;
            if literals < LONG
                && let Some(ahead) = rest.first_chunk::<18>()
            {
                output.get_mut(at..at + 16)?.copy_from_slice(&ahead[..16]);
                distance = u16::from_le_bytes([ahead[literals], ahead[literals + 1]]);
                input = &rest[literals + 2..];
                at += literals;
            } else {
                input = rest;
                let literals = extend(literals, &mut input)?;
                output.get_mut(at..at + literals)?.copy_from_slice(input.split_off(..literals)?);
                at += literals;
                let Some((bytes, rest)) = input.split_first_chunk() else { break };
                (distance, input) = (u16::from_le_bytes(*bytes), rest);
            }
            let distance = usize::from(distance);
            let from = at.checked_sub(distance)?;
            if matched < LONG && distance >= matched + MIN_MATCH {
                let copied: [u8; 18] = *output.get(from..)?.first_chunk()?;
                *output.get_mut(at..)?.first_chunk_mut()? = copied;
                at += matched + MIN_MATCH;
                continue;
            }
            let end = at + extend(matched, &mut input)? + MIN_MATCH;
            if distance == 0 || end > output.len() {
                return None;
            }
            // A match may overlap its own output; what it repeats doubles with each copy.
            while at < end {
                let count = (at - from).min(end - at);
                output.copy_within(from..from + count, at);
                at += count;
            }
        }
        (self.input, self.filled) = (input, at);
        (at + Self::SLACK <= output.len()).then_some(())
    }
}

/// The data of a block that holds it as it is, which is what becomes of data that does not compress.
pub(super) fn as_literals(block: &[u8]) -> Option<&[u8]> {
    let (&token, mut rest) = block.split_first()?;
    (extend(usize::from(token >> 4), &mut rest)? == rest.len()).then_some(rest)
}

#[inline]
fn extend(mut len: usize, input: &mut &[u8]) -> Option<usize> {
    let mut more = len == LONG;
    while more {
        let byte = *input.split_off_first()?;
        len += usize::from(byte);
        more = byte == u8::MAX;
    }
    Some(len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_equals_the_data_and_damage_never_panics() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut data = Vec::new();
            for _ in 0..rng.usize(..60) {
                let len = 1 << rng.u32(..10);
                let len = rng.usize(..len);
                let reach = data.len().min(1 << rng.u32(..12));
                match rng.usize(..=reach) {
                    0 | 3 => data.extend((0..len).map(|_| rng.u8(..))),
                    back => (0..len).for_each(|_| data.push(data[data.len() - back])),
                }
            }
            let mut block = vec![0; lz4_flex::block::get_maximum_output_size(data.len())];
            let stored = lz4_flex::block::compress_into(&data, &mut block).unwrap();
            block.truncate(stored);
            assert!(as_literals(&block).is_none_or(|literals| literals == data));
            let mut output = vec![0; data.len() + Inflater::SLACK];
            let mut inflater = Inflater::new(&block, &mut output);
            let mut len = 0;
            while len < data.len() {
                len = data.len().min(len + rng.usize(1..500));
                let prefix = inflater.inflate_to(len).unwrap();
                assert!(prefix.len() >= len && data.starts_with(prefix));
            }
            block[rng.usize(..stored)] = rng.u8(..);
            let len = Inflater::new(&block, &mut output).inflate_to(usize::MAX).map_or(0, <[u8]>::len);
            assert!(len <= data.len());
        }
    }
}
