//! What one value could be, as bits that are cheap to combine over a column.

use super::boolean;
use super::dates::{DateOrder, Moment, is_iso};
use super::numbers::{Number, NumberStyle, is_number, is_special};

/// A set of things that are true of a value.
pub(super) type Traits = u64;

// As a number in the plain style. The other two styles have the same bits, shifted.
pub(super) const NUMBER: Traits = 1;
pub(super) const INT64: Traits = 1 << 1;
pub(super) const UINT64: Traits = 1 << 2;
pub(super) const DOUBLE: Traits = 1 << 3;
pub(super) const FRACTION: Traits = 1 << 4;
pub(super) const FINITE: Traits = 1 << 5;
const STYLE_BITS: u32 = 6;
pub(super) const ONE_STYLE: Traits = (1 << STYLE_BITS) - 1;

pub(super) const BOOLEAN: Traits = 1 << 18;
pub(super) const CODE: Traits = 1 << 19;
pub(super) const DAY_FIRST: Traits = 1 << 20;
pub(super) const MONTH_FIRST: Traits = 1 << 21;
/// It is one date with the day first, and another with the month first.
pub(super) const TWO_DATES: Traits = 1 << 22;
pub(super) const TIME: Traits = 1 << 23;
pub(super) const OFFSET: Traits = 1 << 24;
pub(super) const NEEDS_NANOS: Traits = 1 << 25;
pub(super) const FITS_NANOS: Traits = 1 << 26;
pub(super) const LIST: Traits = 1 << 27;
pub(super) const OBJECT: Traits = 1 << 28;
/// It is from a CSV cell, where only a list of numbers is taken for a list.
pub(super) const BARE: Traits = 1 << 29;
/// A number with a currency or percent sign, or negative as accountants write it. No type keeps those.
const AMOUNT: Traits = 1 << 30;

/// Each of these gives a column a type if every value has it.
pub(super) const KINDS: Traits =
    BOOLEAN | DAY_FIRST | MONTH_FIRST | LIST | OBJECT | in_any_style(INT64 | UINT64 | DOUBLE);

const fn in_any_style(traits: Traits) -> Traits {
    traits | traits << STYLE_BITS | traits << (2 * STYLE_BITS)
}

pub(super) fn shift(style: NumberStyle) -> u32 {
    style as u32 * STYLE_BITS
}

pub(super) fn scalar_traits(text: &str, is_bare: bool) -> Traits {
    if boolean(text).is_some() {
        return BOOLEAN;
    }
    let styles = [NumberStyle::Plain, NumberStyle::Point, NumberStyle::Comma];
    let plain = number_traits(text);
    let in_style = |style: NumberStyle| {
        let traits = match style {
            NumberStyle::Comma if !is_bare => 0,
            _ if plain & NUMBER != 0 && (style != NumberStyle::Comma || !text.contains('.')) => plain,
            _ if text.len() > 64 || !text.ends_with(|last: char| last.is_ascii_digit()) => 0,
            _ => style.to_plain(text).map_or(0, |text| number_traits(&text)),
        };
        (traits & ONE_STYLE) << shift(style)
    };
    match styles.into_iter().fold(plain, |traits, style| traits | in_style(style)) {
        0 if is_amount(text) => AMOUNT,
        0 => date_traits(text),
        traits => traits,
    }
}

/// Whether it is a number in some style, and another number or none in the plain one.
pub(super) fn depends_on_style(traits: Traits) -> bool {
    match traits & NUMBER {
        0 => traits & in_any_style(NUMBER) != 0,
        _ => traits & FRACTION != 0 && traits & (NUMBER << shift(NumberStyle::Comma)) != 0,
    }
}

fn flag(traits: Traits, is_set: bool) -> Traits {
    if is_set { traits } else { 0 }
}

fn number_traits(text: &str) -> Traits {
    let Some(number) = Number::parse(text) else { return flag(NUMBER | DOUBLE, is_special(text)) };
    if number.is_code() {
        return CODE;
    }
    let integer = number.is_integer().then(|| text.parse::<i128>().ok()).flatten();
    let (signed, unsigned) = (integer.and_then(|n| i64::try_from(n).ok()), integer.and_then(|n| u64::try_from(n).ok()));
    // An integer past 64 bits is an identifier, even if it happens to be a double.
    let is_double = (signed.is_some() || !number.is_integer()) && number.fits_double();
    (NUMBER | FINITE | flag(FRACTION, number.has_fraction()))
        | (flag(INT64, signed.is_some()) | flag(UINT64, unsigned.is_some()) | flag(DOUBLE, is_double))
}

fn is_amount(text: &str) -> bool {
    let bare = text.trim_matches(['$', '€', '£', '¥', '%', '(', ')', '-', ' ']);
    bare.len() < text.len() && NumberStyle::Point.to_plain(bare).is_some_and(|plain| is_number(&plain))
}

fn date_traits(text: &str) -> Traits {
    let day_first = Moment::parse(text, DateOrder::DayFirst);
    let month_first = if is_iso(text) { day_first } else { Moment::parse(text, DateOrder::MonthFirst) };
    let Some(moment) = day_first.or(month_first) else { return 0 };
    flag(DAY_FIRST, day_first.is_some())
        | flag(MONTH_FIRST, month_first.is_some())
        | flag(TWO_DATES, month_first.is_some_and(|other| other != moment))
        | flag(TIME, moment.has_time)
        | flag(OFFSET, moment.has_offset)
        | flag(NEEDS_NANOS, moment.nanos % 1000 != 0)
        | flag(FITS_NANOS, i64::try_from(moment.nanos).is_ok())
}
