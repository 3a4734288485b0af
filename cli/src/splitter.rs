//! Cuts a script into statements as its lines arrive, reading each byte once.

/// What the next byte lies inside.
#[derive(Debug, Default, PartialEq)]
enum Inside {
    #[default]
    Code,
    Quotes {
        mark: u8,
        backslash_escapes: bool,
    },
    /// `$tag$ ... $tag$`, holding the delimiter.
    Dollars(String),
    /// `/* ... */`, holding the depth.
    Comment(usize),
}

#[derive(Debug, Default)]
pub struct Splitter {
    /// The statement so far, from its first token.
    pending: String,
    inside: Inside,
}

impl Splitter {
    /// Whether everything read so far belongs to a finished statement or comment.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.inside == Inside::Code
    }

    /// Reads whole lines, and returns the statements that they finish, without semicolons.
    /// `backslash_escapes` says whether the dialect has them in ordinary strings.
    pub fn push(&mut self, text: &str, backslash_escapes: bool) -> Vec<String> {
        let mut finished = Vec::new();
        let mut start = (!self.pending.is_empty()).then_some(0);
        let mut at = 0;
        while let Some(&byte) = text.as_bytes().get(at) {
            let rest = &text.as_bytes()[at..];
            if self.inside != Inside::Code {
                at += self.skip_enclosed(rest);
            } else if rest.starts_with(b"--") {
                at += rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
            } else if rest.starts_with(b"/*") {
                self.inside = Inside::Comment(1);
                at += 2;
            } else if byte == b';' {
                if let Some(start) = start.take() {
                    finished.push(std::mem::take(&mut self.pending) + &text[start..at]);
                }
                at += 1;
            } else {
                if !byte.is_ascii_whitespace() {
                    start.get_or_insert(at);
                }
                at += self.skip_token(rest, backslash_escapes);
            }
        }
        self.pending += start.map_or("", |start| &text[start..]);
        finished
    }

    /// The last statement, if it had no semicolon. An unclosed comment is returned too, to be refused.
    pub fn finish(self) -> Option<String> {
        match self.inside {
            Inside::Comment(_) if self.pending.is_empty() => Some("/*".into()),
            _ => Some(self.pending).filter(|pending| !pending.is_empty()),
        }
    }

    /// Passes a word, an opening delimiter or one other byte, and returns its length.
    fn skip_token(&mut self, rest: &[u8], backslash_escapes: bool) -> usize {
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        match *rest {
            [b'E' | b'e', b'\'', ..] => {
                self.inside = Inside::Quotes { mark: b'\'', backslash_escapes: true };
                2
            }
            [mark @ (b'\'' | b'"' | b'`'), ..] => {
                self.inside = Inside::Quotes { mark, backslash_escapes: backslash_escapes && mark != b'`' };
                1
            }
            [b'$', ..] => {
                let end = 1 + rest[1..].iter().take_while(|byte| in_word(byte)).count();
                if rest.get(end) != Some(&b'$') {
                    return end;
                }
                self.inside = Inside::Dollars(String::from_utf8_lossy(&rest[..=end]).into_owned());
                end + 1
            }
            _ => rest.iter().take_while(|byte| in_word(byte) || **byte == b'$').count().max(1),
        }
    }

    /// Passes a little of a string or comment, and returns how much.
    fn skip_enclosed(&mut self, rest: &[u8]) -> usize {
        let (inside, length) = match (&self.inside, rest) {
            (Inside::Quotes { backslash_escapes: true, .. }, [b'\\', ..]) => return 2,
            (Inside::Quotes { mark, .. }, [a, b, ..]) if a == mark && b == mark => return 2,
            (Inside::Quotes { mark, .. }, [a, ..]) if a == mark => (Inside::Code, 1),
            (Inside::Dollars(tag), _) if rest.starts_with(tag.as_bytes()) => (Inside::Code, tag.len()),
            (Inside::Comment(1), [b'*', b'/', ..]) => (Inside::Code, 2),
            (Inside::Comment(depth), [b'*', b'/', ..]) => (Inside::Comment(depth - 1), 2),
            (Inside::Comment(depth), [b'/', b'*', ..]) => (Inside::Comment(depth + 1), 2),
            _ => return 1,
        };
        self.inside = inside;
        length
    }
}
