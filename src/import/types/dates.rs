//! Dates and times as they are written.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime, string_to_time_nanoseconds};
use arrow::datatypes::Date32Type;
use chrono::{Datelike, NaiveDate, Utc};

pub(super) const DAY_NANOS: i128 = 86_400_000_000_000;

/// The forms that can be read only one way.
const CLEAR_FORMATS: [&str; 4] = ["%Y/%m/%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::import) enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Moment {
    /// Since 1970: in UTC if there is an offset, and otherwise as on a wall clock.
    pub(super) nanos: i128,
    pub(super) has_time: bool,
    pub(super) has_offset: bool,
}

impl Moment {
    /// A date with a year of four digits, then perhaps a time, then perhaps an offset.
    pub(super) fn parse(text: &str, order: DateOrder) -> Option<Self> {
        let (days, rest) = split_date(text, order)?;
        let midnight = i128::from(days) * DAY_NANOS;
        if rest.is_empty() {
            return Some(Self { nanos: midnight, has_time: false, has_offset: false });
        }
        let time = rest.strip_prefix(['T', ' ']).filter(|time| time.contains(':'))?;
        let decimals = time.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        if decimals > 9 {
            return None;
        }
        let (nanos, has_offset) = match string_to_time_nanoseconds(time) {
            Ok(nanos) => (nanos, false),
            Err(_) if names_a_zone(time) => return None,
            Err(_) => (string_to_datetime(&Utc, &format!("1970-01-01T{time}")).ok()?.timestamp_nanos_opt()?, true),
        };
        Some(Self { nanos: midnight + i128::from(nanos), has_time: true, has_offset })
    }
}

/// The offset of a zone other than UTC depends on the day, and a name such as `IST` on the country.
fn names_a_zone(time: &str) -> bool {
    let name = time.trim_start_matches(|mark: char| !mark.is_alphabetic());
    !["", "Z", "z", "UTC", "GMT"].contains(&name)
}

pub(super) fn is_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..])
}

/// The days since 1970, and what follows the date.
fn split_date(text: &str, order: DateOrder) -> Option<(i32, &str)> {
    if !(8..=48).contains(&text.len()) {
        return None;
    }
    if is_iso(text) {
        let (date, rest) = text.split_at_checked(10).filter(|(date, _)| !date.starts_with(['+', '-']))?;
        return Some((Date32Type::parse(date)?, rest));
    }
    let ordered = match order {
        DateOrder::DayFirst => ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"],
        DateOrder::MonthFirst => ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"],
    };
    let (date, rest) = ordered.iter().chain(&CLEAR_FORMATS).find_map(|format| {
        NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| (1000..10_000).contains(&date.year()))
    })?;
    Some((Date32Type::from_naive_date(date), rest))
}
