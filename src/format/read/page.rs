//! One Parquet page: its header, and its body inflated as far as it is needed.

use super::lz4::{Inflater, as_literals};
use crate::codec::ByteReader;
use crate::{Error, Result};

/// LZ4 cannot expand its input by more than this.
const MAX_EXPANSION: usize = 255;

/// A version 1 data page or a dictionary page, as stored.
pub(super) struct RawPage<'a> {
    /// How many levels a data page has, or how many entries a dictionary.
    pub(super) values: u32,
    stored: &'a [u8],
    /// The size of the body, if it is compressed.
    inflated_len: Option<usize>,
}

impl<'a> RawPage<'a> {
    /// Reads the fields that start every Thrift page header of ours. The body ends the page.
    pub(super) fn parse(page: &'a [u8], compressed: bool) -> Result<Self> {
        const NEXT_I32: u8 = 0x15;
        let malformed = || Error::corrupt("a page header is malformed");
        let mut reader = ByteReader::new(page);
        let number = |reader: &mut ByteReader<'_>| match (reader.u8()?, reader.varint32()?) {
            (NEXT_I32, zigzag) if zigzag % 2 == 0 => Ok(zigzag / 2),
            _ => Err(malformed()),
        };
        let (_page_type, len, stored_len) = (number(&mut reader)?, number(&mut reader)?, number(&mut reader)?);
        let _opens_the_header_of_its_type = reader.u8()?;
        let values = number(&mut reader)?;
        let rest = reader.rest();
        let stored = &rest[rest.len().checked_sub(stored_len as usize).ok_or_else(malformed)?..];
        if len as usize > stored.len() * MAX_EXPANSION {
            return Err(malformed());
        }
        Ok(Self { values, stored, inflated_len: compressed.then_some(len as usize) })
    }

    /// The body of a page that is not compressed.
    pub(super) fn stored(&self) -> &'a [u8] {
        self.stored
    }

    /// The whole body.
    pub(super) fn to_vec(&self) -> Result<Vec<u8>> {
        let Some(len) = self.inflated_len else { return Ok(self.stored.to_vec()) };
        let mut body = vec![0; len];
        inflate_whole(self.stored, &mut body)?;
        Ok(body)
    }

    /// The body, of which the caller expects to need the first `share`. It is inflated into `scratch`.
    pub(super) fn body<'b>(&self, scratch: &'b mut Vec<u8>, share: f32) -> Result<Body<'b>>
    where
        'a: 'b,
    {
        let Some(len) = self.inflated_len else { return Ok(Body::Whole(self.stored)) };
        if let Some(body) = as_literals(self.stored).filter(|body| body.len() == len) {
            return Ok(Body::Whole(body));
        }
        if scratch.len() < len + Inflater::SLACK {
            *scratch = vec![0; (len + Inflater::SLACK).max(2 * scratch.len())];
        }
        if share > 0.9 {
            inflate_whole(self.stored, &mut scratch[..len])?;
            return Ok(Body::Whole(&scratch[..len]));
        }
        let mut inflater = Inflater::new(self.stored, &mut scratch[..len + Inflater::SLACK]);
        inflater.inflate_to((len as f32 * share) as usize)?;
        Ok(Body::Partial(inflater))
    }
}

fn inflate_whole(stored: &[u8], body: &mut [u8]) -> Result<()> {
    match lz4_flex::block::decompress_into(stored, body) {
        Ok(len) if len == body.len() => Ok(()),
        _ => Err(Error::corrupt("a page does not decompress")),
    }
}

/// The bytes of a page after its header.
pub(super) enum Body<'a> {
    Whole(&'a [u8]),
    Partial(Inflater<'a>),
}

impl Body<'_> {
    #[inline]
    pub(super) fn get(&mut self, start: usize, len: usize) -> Result<&[u8]> {
        let bytes = match self {
            Self::Whole(bytes) => bytes,
            Self::Partial(inflater) => inflater.inflate_to(start + len)?,
        };
        bytes.get(start..start + len).ok_or_else(|| Error::corrupt("a page ends early"))
    }

    /// The length that precedes a value or a sequence of levels.
    #[inline]
    pub(super) fn length_at(&mut self, start: usize) -> Result<usize> {
        Ok(self.get(start, 4)?.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize))
    }
}
