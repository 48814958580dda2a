//! Moments as people type them.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::AmbiguousOffset;

use super::zone::{Zone, timestamp};
use crate::Timestamp;

const FORMS: &str = "write it like 20m, 17:30, 5pm, tomorrow 9:00, 2030-01-31 09:00 or 2030-01-31T09:00Z";

/// The error is the cause alone.
pub(super) fn parse(text: &str, zone: &Zone, now: Timestamp) -> Result<Timestamp, String> {
    let text = text.trim().to_lowercase();
    if text.chars().all(|c| c.is_ascii_digit()) {
        return Err(format!("a bare number could be an hour or a length of time; {FORMS}"));
    }
    if let Ok(span) = humantime::parse_duration(text.trim_start_matches("in ").trim_start_matches('+')) {
        return Ok(now + span);
    }
    if let Ok(moment) = text.replace(" utc", "z").parse() {
        return Ok(timestamp(moment));
    }
    let local = zone.at(now).datetime();
    let tomorrow = local.date().tomorrow().map_err(|error| error.to_string())?;
    if let Some(time) = time_of_day(&text) {
        return place(if time > local.time() { local.date() } else { tomorrow }.to_datetime(time), zone);
    }
    let is_dated = text.starts_with(|c: char| c.is_ascii_digit());
    let (day, time) = text.split_once(|c| c == ' ' || (c == 't' && is_dated)).unwrap_or((&text, ""));
    let date = match day {
        "today" => local.date(),
        "tomorrow" => tomorrow,
        _ if day.split(['/', '.', '-']).map(str::len).take(2).all(|digits| digits <= 2)
            && is_dated
            && (day.contains('/') || day.matches(['.', '-']).count() == 2) =>
        {
            return Err(format!("the day and the month could be either way round; {FORMS}"));
        }
        _ => {
            Date::strptime("%Y-%m-%d", day.replace('/', "-")).map_err(|_| format!("no such date; {FORMS}"))?
        }
    };
    let time = time_of_day(time.trim().trim_start_matches("at "));
    place(date.to_datetime(time.ok_or(format!("it has no time of day that can be read; {FORMS}"))?), zone)
}

/// `9:00`, `17:30:15`, `5pm` or `5:30 pm`.
pub(super) fn time_of_day(text: &str) -> Option<Time> {
    let text = text.replace(' ', "");
    ["%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p"].into_iter().find_map(|form| Time::strptime(form, &text).ok())
}

fn place(local: DateTime, zone: &Zone) -> Result<Timestamp, String> {
    let moment = zone.rules.to_ambiguous_timestamp(local);
    match moment.offset() {
        AmbiguousOffset::Gap { .. } => {
            Err(format!("the clocks of {zone} skip that time, as they go forward"))
        }
        AmbiguousOffset::Fold { .. } => {
            let [first, second] =
                [moment.earlier(), moment.later()].map(|one| zone.show(timestamp(one.unwrap_or_default())));
            Err(format!("the clocks of {zone} show that time twice; write {first} or {second}"))
        }
        AmbiguousOffset::Unambiguous { .. } => {
            moment.unambiguous().map(timestamp).map_err(|error| error.to_string())
        }
    }
}
