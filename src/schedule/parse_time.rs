//! Parsing a point in time as people type it.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::AmbiguousOffset;

use super::zone::{Zone, timestamp};
use crate::{BoxError, Timestamp};

const EXAMPLES: &str = "write it like 20m, 17:30, 5pm, tomorrow 9:00, 2030-01-31 09:00 or 2030-01-31T09:00Z";

pub(super) fn parse_time(text: &str, zone: &Zone, now: Timestamp) -> Result<Timestamp, BoxError> {
    let refuse = |problem: &str| BoxError::from(format!("{problem}; {EXAMPLES}"));
    let text = text.trim().to_lowercase();
    if text.chars().all(|c| c.is_ascii_digit()) {
        return Err(refuse("a bare number could be an hour or a length of time"));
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
        _ if has_date && is_ambiguous_date(day) => {
            return Err(refuse("the day and the month could be either way round"));
        }
        _ => Date::strptime("%Y-%m-%d", day.replace('/', "-")).map_err(|_| refuse("no such date"))?,
    };
    let time = time_of_day(time.trim().trim_start_matches("at "));
    let time = time.ok_or_else(|| refuse("it has no time of day that can be read"))?;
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
fn in_zone(local: DateTime, zone: &Zone) -> Result<Timestamp, BoxError> {
    let time = zone.rules.to_ambiguous_timestamp(local);
    match time.offset() {
        AmbiguousOffset::Gap { .. } => {
            Err(format!("the clocks of {zone} skip that time, as they go forward").into())
        }
        AmbiguousOffset::Fold { .. } => {
            let [first, second] = [time.earlier()?, time.later()?].map(|time| zone.show(timestamp(time)));
            Err(format!("the clocks of {zone} show that time twice; write {first} or {second}").into())
        }
        AmbiguousOffset::Unambiguous { .. } => Ok(timestamp(time.unambiguous()?)),
    }
}
