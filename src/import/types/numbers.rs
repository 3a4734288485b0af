//! Numbers as they are written, and the types that hold them exactly.

use std::borrow::Cow;

/// How the numbers of a column are punctuated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::import) enum NumberStyle {
    /// `1234.5`
    #[default]
    Plain,
    /// `1,234.5`
    Point,
    /// `1.234,5` or `1 234,5`
    Comma,
    /// `1234`, where it is unclear what any mark would mean.
    Whole,
}

impl NumberStyle {
    /// The text in the plain style, if its marks are where this style puts them.
    pub(super) fn to_plain(self, text: &str) -> Option<Cow<'_, str>> {
        let (decimal, thousands) = match self {
            Self::Plain => return Some(text.into()),
            Self::Whole => return (!text.contains('.')).then_some(text.into()),
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let (sign, unsigned) = text.strip_prefix(['-', '\u{2212}']).map_or(("", text), |rest| ("-", rest));
        let (whole, fraction) = unsigned.split_at(unsigned.find(decimal).unwrap_or(unsigned.len()));
        let separators = [thousands, ' ', '\u{a0}', '\u{202f}'];
        if fraction.is_empty() && !whole.contains(separators) && !text.starts_with('\u{2212}') {
            return Some(text.into());
        }
        let mut groups = whole.split(separators);
        let first = groups.next()?;
        let may_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
        let mut plain = format!("{sign}{first}");
        for group in groups {
            plain += Some(group).filter(|group| may_lead && group.len() == 3)?;
        }
        Some((plain + &fraction.replacen(decimal, ".", 1)).into())
    }
}

pub(in crate::import) fn is_number(text: &str) -> bool {
    Number::parse(text).is_some()
}

/// NaN or an infinity.
pub(super) fn is_special(text: &str) -> bool {
    let word = text.trim_start_matches(['-', '+']);
    text.len() <= word.len() + 1 && ["nan", "inf", "infinity"].iter().any(|name| word.eq_ignore_ascii_case(name))
}

/// A finite number in the plain style.
pub(super) struct Number<'a> {
    text: &'a str,
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
}

impl<'a> Number<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
        let exponent = if rest.is_empty() { 0 } else { rest.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into() };
        (whole.len() + fraction.len() > 0).then_some(Self { text, whole, fraction, exponent })
    }

    /// Whether it is written with digits alone, after any sign.
    pub(super) fn is_integer(&self) -> bool {
        self.text.len() <= self.whole.len() + 1 && !self.text.ends_with('.') && self.fraction.is_empty()
    }

    pub(super) fn has_fraction(&self) -> bool {
        !self.fraction.is_empty()
    }

    /// Whether it starts as postal codes and telephone numbers do, and no number: `007`, `+4930123`.
    pub(super) fn is_code(&self) -> bool {
        (self.whole.len() > 1 && self.whole.starts_with('0')) || (self.text.starts_with('+') && self.is_integer())
    }

    /// The digits from the first that is not 0 to the last, and the power of ten of that last one.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone, usize, i64) {
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        let leading = digits.clone().take_while(|&digit| digit == b'0').count();
        let trailing = digits.clone().rev().take_while(|&digit| digit == b'0').count();
        let count = (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing);
        (
            digits.skip(leading).take(count),
            count,
            i64::from(self.exponent) - self.fraction.len() as i64 + trailing as i64,
        )
    }

    /// The number times ten to the `scale`, if that is a whole one.
    pub(super) fn scaled(&self, scale: i8) -> Option<i128> {
        let (mut digits, count, power) = self.significant();
        if count == 0 {
            return Some(0);
        }
        let value = digits.try_fold(0i128, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        let value = value.checked_mul(10i128.checked_pow((power + i64::from(scale)).try_into().ok()?)?)?;
        Some(if self.text.starts_with('-') { -value } else { value })
    }

    /// Whether the nearest double, printed to as many digits or as few as it needs, is this number again.
    pub(super) fn fits_double(&self) -> bool {
        if self.text.len() <= 15 && self.exponent == 0 {
            return true;
        }
        let (digits, count, power) = self.significant();
        if count == 0 || (count <= 15 && power.abs() < 290) {
            return true;
        }
        let is_same = |printed: String| {
            Number::parse(&printed).is_some_and(|printed| {
                let (printed, _, printed_power) = printed.significant();
                printed_power == power && printed.eq(digits.clone())
            })
        };
        // No double has more than 767 significant digits.
        let value = self.text.parse::<f64>().ok().filter(|_| count <= 767);
        value.is_some_and(|value| is_same(format!("{value:e}")) || is_same(format!("{value:.*e}", count - 1)))
    }
}
