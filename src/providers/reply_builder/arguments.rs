//! Undoes what servers do to a call's arguments on the way: repeating them, and encoding them twice.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

/// Where the last two fragments of a call's arguments begin.
#[derive(Clone, Copy, Default)]
pub(super) struct Fragments {
    previous: usize,
    last: usize,
}

impl Fragments {
    pub(super) fn add(&mut self, start: usize) {
        *self = Self { previous: self.last, last: start };
    }
}

pub(crate) fn is_object(json: &str) -> bool {
    json.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(json).is_ok()
}

/// Whether two texts are the same JSON, whatever their spacing.
pub(crate) fn are_equal(a: &str, b: &str) -> bool {
    let parse = |json: &str| serde_json::from_str::<Value>(if json.is_empty() { "{}" } else { json }).ok();
    a == b || parse(a).is_some_and(|a| Some(a) == parse(b))
}

/// Returns the one object that the joined fragments stand for, if they are not an object already. Anything else is
/// left for the tool to refuse.
pub(super) fn repair(joined: &str, fragments: Fragments) -> Option<String> {
    if is_object(joined) {
        return None;
    }
    // Some servers send everything so far in each fragment.
    let (previous, last) = (joined.get(fragments.previous..fragments.last)?, joined.get(fragments.last..)?);
    if !previous.is_empty() && last.starts_with(previous) && is_object(last) {
        return Some(last.into());
    }
    // Others add an empty placeholder, or the whole object once more.
    let values =
        Deserializer::from_str(joined).into_iter::<&RawValue>().collect::<Result<Vec<_>, _>>().ok()?;
    let decoded =
        values.iter().map(|value| serde_json::from_str(value.get()).unwrap_or(value.get().to_owned()));
    let mut objects = decoded.filter(|json: &String| !matches!(json.trim(), "" | "{}" | "null"));
    match objects.next() {
        Some(first) => (is_object(&first) && objects.all(|other| are_equal(&first, &other))).then_some(first),
        None => (!values.is_empty()).then(|| "{}".into()),
    }
}
