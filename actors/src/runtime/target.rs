//! Resolves a target, as a person or a model has typed it, to one session.

use std::cmp::Reverse;

use crate::{Error, Row, Spec, Status, Timestamp};

const MAX_EXAMPLES: usize = 5;

/// A key, a root's name or an id matches first, then a label, and then the start of an id. Labels repeat from run to
/// run, so sessions that have not ended are preferred.
pub(crate) fn resolve(target: &str, mut rows: Vec<Row>) -> Result<Row, Error> {
    let id = target.to_ascii_lowercase();
    let is_exact = |Row { spec, .. }: &Row| {
        spec.key == target || spec.id.to_string() == id || spec.key == Spec::key_of(&spec.agent, target)
    };
    let is_labelled = |row: &Row| row.spec.label.as_deref() == Some(target);
    if rows.iter().any(is_exact) {
        rows.retain(is_exact);
    } else if rows.iter().any(is_labelled) {
        rows.retain(is_labelled);
        let is_unended = |row: &Row| row.status != Status::Ended;
        if rows.iter().any(is_unended) {
            rows.retain(is_unended);
        }
    } else {
        rows.retain(|row| !id.is_empty() && row.spec.id.to_string().starts_with(&id));
    }
    if rows.len() > 1 {
        rows.sort_by_key(|row| Reverse(row.spec.created_at));
        let examples = rows.iter().take(MAX_EXAMPLES).map(describe).collect();
        return Err(Error::AmbiguousTarget { target: target.into(), count: rows.len(), examples });
    }
    rows.pop().ok_or_else(|| Error::UnknownTarget { target: target.into() })
}

/// The age tells the runs of one label apart.
fn describe(Row { spec, status, .. }: &Row) -> String {
    let age = match Timestamp::now().since(spec.created_at).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    format!("{} ({}, {status}, started {age} ago)", spec.id, spec.agent)
}
