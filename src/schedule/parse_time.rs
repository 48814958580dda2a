//! Parsing a point in time as people type it.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::AmbiguousOffset;

use super::zone::{Zone, timestamp};
use crate::Timestamp;

const EXAMPLES: &str = "write it like 20m, 17:30, 5pm, tomorrow 9:00, 2030-01-31 09:00 or 2030-01-31T09:00Z";

#[derive(Debug, thiserror::Error)]
pub(super) enum ParseTimeError {
    #[error("a bare number could be an hour or a length of time; {EXAMPLES}")]
    BareNumber,
    #[error("the day and the month could be either way round; {EXAMPLES}")]
    AmbiguousDate,
    #[error("no such date; {EXAMPLES}")]
    InvalidDate,
    #[error("it has no time of day that can be read; {EXAMPLES}")]
    InvalidTimeOfDay,
    #[error("the clocks of {0} skip that time, as they go forward")]
    Skipped(Zone),
    #[error("the clocks of {zone} show that time twice; write {first} or {second}")]
    Repeated { zone: Zone, first: String, second: String },
    #[error(transparent)]
    OutOfRange(#[from] jiff::Error),
}

pub(super) fn parse_time(text: &str, zone: &Zone, now: Timestamp) -> Result<Timestamp, ParseTimeError> {
    let text = text.trim().to_lowercase();
    if text.chars().all(|c| c.is_ascii_digit()) {
        return Err(ParseTimeError::BareNumber);
    }
    if let Ok(delay) = humantime::parse_duration(text.trim_start_matches("in ").trim_start_matches('+')) {
        return Ok(now + delay);
    }
    if let Ok(time) = text.replace(" utc", "z").parse() {
        return Ok(timestamp(time));
    }
    let local = zone.at(now).datetime();
    let tomorrow = local.date().tomorrow()?;
    if let Some(time) = time_of_day(&text) {
        let date = if time > local.time() { local.date() } else { tomorrow };
        return in_zone(date.to_datetime(time), zone);
    }
    let has_date = text.starts_with(|c: char| c.is_ascii_digit());
    let (day, time) = text.split_once(|c| c == ' ' || (c == 't' && has_date)).unwrap_or((&text, ""));
    let date = match day {
        "today" => local.date(),
        "tomorrow" => tomorrow,
        _ if has_date && is_ambiguous_date(day) => return Err(ParseTimeError::AmbiguousDate),
        _ => Date::strptime("%Y-%m-%d", day.replace('/', "-")).map_err(|_| ParseTimeError::InvalidDate)?,
    };
    let time = time_of_day(time.trim().trim_start_matches("at ")).ok_or(ParseTimeError::InvalidTimeOfDay)?;
    in_zone(date.to_datetime(time), zone)
}

/// Parses `9:00`, `17:30:15`, `5pm` or `5:30 pm`.
pub(super) fn time_of_day(text: &str) -> Option<Time> {
    let text = text.replace(' ', "");
    ["%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p"].into_iter().find_map(|format| Time::strptime(format, &text).ok())
}

/// Whether a date starts with the day or the month, as in `3/4` or `3.4.2030`, and not with the year.
fn is_ambiguous_date(date: &str) -> bool {
    date.split(['/', '.', '-']).take(2).all(|digits| digits.len() <= 2)
        && (date.contains('/') || date.matches(['.', '-']).count() == 2)
}

/// Resolves a local time, and refuses one that daylight saving time skips or repeats.
fn in_zone(local: DateTime, zone: &Zone) -> Result<Timestamp, ParseTimeError> {
    let time = zone.rules.to_ambiguous_timestamp(local);
    match time.offset() {
        AmbiguousOffset::Gap { .. } => Err(ParseTimeError::Skipped(zone.clone())),
        AmbiguousOffset::Fold { .. } => Err(ParseTimeError::Repeated {
            zone: zone.clone(),
            first: zone.show(timestamp(time.earlier()?)),
            second: zone.show(timestamp(time.later()?)),
        }),
        AmbiguousOffset::Unambiguous { .. } => Ok(timestamp(time.unambiguous()?)),
    }
}
