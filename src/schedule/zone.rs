//! Time zones, parsed from the forms in which people type them.

use std::str::FromStr;

use jiff::ZonedDateTime;
use jiff::tz::{self, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::{Error, Timestamp};

/// A time zone. Parse it from `Europe/Berlin`, `new york`, `UTC`, `+05:30` or `local`.
#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Display)]
#[display("{name}")]
#[doc(alias = "TimeZone")]
#[serde(into = "String", try_from = "String")]
pub struct Zone {
    name: String,
    pub(super) rules: TimeZone,
}

impl Zone {
    /// Returns this machine's zone, or UTC if it has none. It is stored by its IANA name if it has one, so that it
    /// means the same on another machine.
    pub fn local() -> Self {
        let rules = TimeZone::try_system().unwrap_or(TimeZone::UTC);
        let name = rules.iana_name().filter(|name| name.contains('/') || *name == "UTC");
        Self { name: name.unwrap_or("local").into(), rules }
    }

    /// Formats a time in this zone, as RFC 3339 to the second.
    #[doc(alias = "format")]
    pub fn show(&self, time: Timestamp) -> String {
        self.at(time).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
    }

    pub(super) fn utc() -> Self {
        Self { name: "UTC".into(), rules: TimeZone::UTC }
    }

    pub(super) fn at(&self, time: Timestamp) -> ZonedDateTime {
        let time = jiff::Timestamp::from_millisecond(time.as_millis().try_into().unwrap_or(i64::MAX));
        time.unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(self.rules.clone())
    }

    /// Parses an offset such as `+2`, `-0330` or `+05:30`.
    fn from_offset(text: &str) -> Option<Self> {
        let (sign, digits) = text.split_at_checked(1)?;
        let (hours, minutes) = match digits.split_once(':') {
            None if digits.len() == 4 => digits.split_at_checked(2)?,
            parts => parts.unwrap_or((digits, "0")),
        };
        let hours = hours.parse::<u8>().ok().filter(|hours| *hours <= 14)?;
        let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60)?;
        let seconds = format!("{sign}60").parse::<i32>().ok()? * (i32::from(hours) * 60 + i32::from(minutes));
        let rules = Offset::from_seconds(seconds).ok()?.to_time_zone();
        Some(Self { name: format!("{sign}{hours:02}:{minutes:02}"), rules })
    }

    fn named(name: &str) -> Option<Self> {
        let rules = TimeZone::get(name).ok()?;
        Some(Self { name: rules.iana_name()?.into(), rules })
    }

    fn from_city(city: &str) -> Result<Option<Self>, Error> {
        let names = tz::db().available().map(|name| name.to_string());
        let has_city =
            |name: &String| name.split_once('/').is_some_and(|(_, end)| end.eq_ignore_ascii_case(city));
        match names.filter(has_city).collect::<Vec<_>>().as_slice() {
            [] => Ok(None),
            [name] => Ok(Self::named(name)),
            names => Err(Error::Invalid(format!("the time zone `{city}` could be {}", names.join(" or ")))),
        }
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const ADVICE: &str = "give a name such as America/New_York, or UTC, or an offset such as +05:30";
        let text = text.trim();
        let name = text.to_lowercase().replace(' ', "_");
        let offset = name.trim_start_matches("utc").trim_start_matches("gmt");
        let zone = match name.as_str() {
            "local" => Some(Self::local()),
            "utc" | "gmt" | "z" => Some(Self::utc()),
            _ if offset.starts_with(['+', '-']) => Self::from_offset(offset),
            _ if name.contains('/') => Self::named(&name),
            _ => Self::from_city(&name)?,
        };
        zone.ok_or_else(|| {
            Error::Invalid(match name.len() {
                2..=4 if name.ends_with('t') => format!(
                    "the time zone `{text}` is ambiguous: places share such abbreviations, and change them in summer; {ADVICE}"
                ),
                _ => format!("there is no time zone `{text}`; {ADVICE}"),
            })
        })
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

pub(super) fn timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_millis(time.as_millisecond().try_into().unwrap_or(0))
}
