//! Finds the delay that a provider asks for before a retry.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;

/// Only a positive hint counts: some servers send a zero beside the real one.
pub(super) fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let millis = header("retry-after-ms").and_then(|text| positive(text.parse::<f64>().ok()? / 1000.0));
    millis.or_else(|| {
        let text = header("retry-after")?;
        let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().and_then(positive).or_else(until_date)
    })
}

/// Reads "try again in 1m2.5s", "retry in 644ms" and "retry after 20 seconds".
pub(super) fn in_message(words: &str) -> Option<Duration> {
    let mut rest =
        ["try again in ", "retry in ", "retry after "].iter().find_map(|lead| words.split_once(lead))?.1;
    let mut seconds = 0.0;
    while let Some((number, after)) =
        rest.find(|c: char| !c.is_ascii_digit() && c != '.').map(|end| rest.split_at(end))
        && let Ok(number) = number.parse::<f64>()
    {
        let after = after.trim_start();
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        seconds += number
            * match unit.trim_end_matches('s') {
                "" if unit.is_empty() => break,
                "m" if unit == "ms" => 0.001,
                "millisecond" => 0.001,
                "" | "sec" | "second" => 1.0,
                "m" | "min" | "minute" => 60.0,
                "h" | "hour" => 3600.0,
                _ => break,
            };
        rest = after;
    }
    positive(seconds)
}

fn positive(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|delay| !delay.is_zero())
}
