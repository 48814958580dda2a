//! When a job is due: once, at an interval, or by a cron expression.

use std::fmt;
use std::iter::successors;
use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule};
use serde::{Deserialize, Serialize};

use super::parse_time::parse_time;
use super::zone::{Zone, timestamp};
use crate::{Error, Timestamp};

const MAX_TEXT_BYTES: usize = 500;
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The times at which a job is due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct When(Kind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind {
    At { at: Timestamp },
    Every { every_ms: u64, anchor: Timestamp },
    Cron { expr: String, tz: Zone },
}

impl When {
    /// Is due once. If the time has passed, it is due immediately.
    pub fn at(time: Timestamp) -> Self {
        Self(Kind::At { at: time })
    }

    /// Is due once, at a time as people type it: `20m`, `17:30`, `tomorrow 9am`, `2030-01-31 09:00`, or RFC 3339.
    /// One that is ambiguous or past is refused.
    pub fn at_text(text: &str, zone: &Zone) -> Result<Self, Error> {
        let now = Timestamp::now();
        let cause = match parse_time(check_length(text)?, zone, now) {
            Ok(time) if time < now => format!("it has passed; it is now {}", zone.show(now)),
            Ok(time) if time > now + CENTURY => "it is over a century away".into(),
            Ok(time) => return Ok(Self::at(time)),
            Err(cause) => cause.to_string(),
        };
        Err(Error::Invalid(format!("cannot use the time `{text}`: {cause}")))
    }

    /// Is due at this interval, counted from now.
    pub fn every(period: Duration) -> Result<Self, Error> {
        Self::every_from(period, Timestamp::now() + period)
    }

    /// Is due at `anchor`, and at this interval after it.
    pub fn every_from(period: Duration, anchor: Timestamp) -> Result<Self, Error> {
        if !(Duration::from_secs(1)..=CENTURY).contains(&period) {
            return Err(Error::Invalid("a period must be between a second and a century".into()));
        }
        Ok(Self(Kind::Every { every_ms: period.as_millis() as u64, anchor }))
    }

    /// Is due by a cron expression: five fields, or six with seconds first, or a word such as `@daily`.
    ///
    /// A time of day that the clocks skip is due as the gap ends, and one that they repeat is due the first time.
    /// An expression with `*` or a step in its time of day follows the clocks through both.
    pub fn cron(expression: &str, zone: Zone) -> Result<Self, Error> {
        let expr = check_length(expression)?.split_whitespace().collect::<Vec<_>>().join(" ");
        let refuse = |cause| Error::Invalid(format!("cannot use the cron expression `{expr}`: {cause}"));
        parse_cron(&expr).map_err(|error| refuse(error.to_string()))?;
        // A step starts again with each hour or day, so a longer one would fire at every start.
        let spans = expr.split(' ').rev().skip(3).zip([24, 60, 60]);
        let mut steps =
            spans.filter_map(|(field, span)| Some((field.split_once('/')?.1.parse::<u32>().ok()?, span)));
        if let Some((step, span)) = steps.find(|(step, span)| step > span) {
            return Err(refuse(format!(
                "a step of {step} does not fit in a field of {span}; give a period instead, as with --every"
            )));
        }
        let when = Self(Kind::Cron { expr: expr.clone(), tz: zone });
        if when.after(Timestamp::now()).is_none() {
            return Err(refuse("no time to come matches it".into()));
        }
        Ok(when)
    }

    /// Returns the first due time that is later than this one.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Kind::At { at: first } | Kind::Every { anchor: first, .. } if *first > time => Some(*first),
            Kind::At { .. } => None,
            Kind::Every { every_ms, anchor } => {
                let periods = (time.as_millis() - anchor.as_millis()).checked_div(*every_ms)? + 1;
                Some(*anchor + Duration::from_millis(periods * every_ms))
            }
            Kind::Cron { expr, tz } => {
                let second = Timestamp::from_millis(time.as_millis() / 1000 * 1000);
                let next = parse_cron(expr).ok()?.find_next_occurrence(&tz.at(second), false).ok()?;
                Some(timestamp(next.timestamp()))
            }
        }
    }

    /// Returns the zone of its cron expression, or else this machine's.
    pub fn zone(&self) -> Zone {
        if let Kind::Cron { tz, .. } = &self.0 { tz.clone() } else { Zone::local() }
    }

    pub(super) fn is_one_shot(&self) -> bool {
        self.one_shot_time().is_some()
    }

    /// Returns its only due time, if it does not repeat.
    pub(super) fn one_shot_time(&self) -> Option<Timestamp> {
        if let Kind::At { at } = self.0 { Some(at) } else { None }
    }

    pub(super) fn period(&self) -> Option<Duration> {
        if let Kind::Every { every_ms, .. } = self.0 { Some(Duration::from_millis(every_ms)) } else { None }
    }

    /// Returns the shortest interval among its next 100 due times.
    pub(super) fn shortest_gap(&self, now: Timestamp) -> Option<Duration> {
        let times: Vec<_> = successors(self.after(now), |last| self.after(*last)).take(100).collect();
        times.array_windows().map(|[earlier, later]| later.since(*earlier)).min()
    }
}

fn parse_cron(expression: &str) -> Result<croner::Cron, croner::CronError> {
    CronParser::builder()
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .sloppy_ranges(true)
        .build()
        .parse(expression)
}

fn check_length(text: &str) -> Result<&str, Error> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Error::Invalid(format!(
            "a time or a cron expression has at most {MAX_TEXT_BYTES} bytes"
        )));
    }
    Ok(text)
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::At { at } => write!(f, "at {}", self.zone().show(*at)),
            Kind::Every { every_ms, .. } => {
                write!(f, "every {}", humantime::format_duration(Duration::from_millis(*every_ms)))
            }
            Kind::Cron { expr, tz } => write!(f, "{expr} in {tz}"),
        }
    }
}
