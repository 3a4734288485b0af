//! A file's bytes as text, taken piece by piece, with the number of the line that each piece starts on.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use memchr::{memchr2, memchr2_iter};

use crate::Result;
use crate::import::ImportProgress;
use crate::import::options::Options;
use crate::import::source::Source;

const READ_BYTES: usize = 256 << 10;

/// The longest row. It also bounds what a quote that is never closed can make a reader hold.
pub(super) const MAX_ROW_BYTES: usize = 256 << 20;

pub(super) struct Text<'a> {
    pub(super) source: &'a Source,
    pub(super) options: &'a Options,
    bytes: Box<dyn Read + Send>,
    /// `None` at the end of the file.
    decoder: Option<Decoder>,
    decoded: String,
    taken: usize,
    line: u64,
}

impl<'a> Text<'a> {
    /// Starts after any byte-order mark, which overrides the encoding, and after the lines to skip.
    pub(super) fn open(source: &'a Source, options: &'a Options, progress: &ImportProgress) -> Result<Self> {
        let (bytes, decoder) = (source.open(progress)?, Some(options.encoding.unwrap_or(UTF_8).new_decoder()));
        let mut text = Self { source, options, bytes, decoder, decoded: String::new(), taken: 0, line: 1 };
        while text.line <= options.skip_lines && text.take_line()?.is_some() {}
        Ok(text)
    }

    /// What has been read and not taken.
    pub(super) fn rest(&self) -> &str {
        &self.decoded[self.taken..]
    }

    /// The line on which [`Self::rest`] starts.
    pub(super) fn line(&self) -> u64 {
        self.line
    }

    /// Must not part a CR from its LF.
    pub(super) fn take(&mut self, len: usize) -> &str {
        let text = &self.decoded[self.taken..self.taken + len];
        self.taken += len;
        self.line += line_ends(text);
        text
    }

    /// The next line with its end, which is LF, CRLF or CR.
    pub(super) fn take_line(&mut self) -> Result<Option<&str>> {
        let len = loop {
            let rest = self.rest().as_bytes();
            let len = rest.len();
            match memchr2(b'\n', b'\r', rest) {
                Some(end) if end + 1 < len => break end + 1 + usize::from(rest[end..].starts_with(b"\r\n")),
                _ if !self.read_more()? => break len,
                _ => {}
            }
        };
        let line = &self.decoded[self.taken..self.taken + len];
        self.taken += len;
        self.line += 1;
        Ok((len > 0).then_some(line))
    }

    /// At least doubles [`Self::rest`], so that to scan it afresh each time is linear. False at the end of the file.
    pub(super) fn read_more(&mut self) -> Result<bool> {
        let Some(decoder) = &mut self.decoder else { return Ok(false) };
        self.decoded.drain(..std::mem::take(&mut self.taken));
        if self.decoded.len() >= MAX_ROW_BYTES {
            return Err(self.source.invalid_at(self.line, "the row is longer than 256 MiB"));
        }
        let wanted = self.decoded.len().max(READ_BYTES);
        let mut bytes = Vec::with_capacity(wanted);
        (&mut self.bytes).take(wanted as u64).read_to_end(&mut bytes).map_err(|error| self.source.failed(error))?;
        let is_last = bytes.len() < wanted;
        self.decoded.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default());
        if decoder.decode_to_string_without_replacement(&bytes, &mut self.decoded, is_last).0
            != DecoderResult::InputEmpty
        {
            let cause = format!(
                "the text is not {}. Give the encoding that the file was saved in, as in {}",
                decoder.encoding().name(),
                self.options.spelled("encoding", "windows-1252")
            );
            return Err(self.source.invalid_at(self.line + line_ends(&self.decoded), cause));
        }
        self.decoder.take_if(|_| is_last);
        Ok(true)
    }
}

fn line_ends(text: &str) -> u64 {
    let bytes = text.as_bytes();
    memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}
