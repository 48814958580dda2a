//! Which session a person or a model means by a target.

use crate::Spec;
use crate::{Error, Row};

const MAX_EXAMPLES: usize = 5;

/// A key, a root's name or an id comes first. Failing those the target is a label, and failing that the start
/// of an id. Labels come round again from run to run, so one that only a single unended session
/// bears means that one.
pub(crate) fn choose(target: &str, mut rows: Vec<Row>) -> Result<Row, Error> {
    let id = target.to_ascii_lowercase();
    let is_exact = |Row { spec, .. }: &Row| {
        spec.key == target || spec.id.to_string() == id || spec.key == Spec::key_of(&spec.agent, target)
    };
    let is_labelled = |row: &Row| row.spec.label.as_deref() == Some(target);
    if rows.iter().any(is_exact) {
        rows.retain(is_exact);
    } else if rows.iter().any(is_labelled) {
        rows.retain(is_labelled);
        let is_unended = |row: &Row| row.status != crate::Status::Ended;
        if rows.iter().any(is_unended) {
            rows.retain(is_unended);
        }
    } else {
        rows.retain(|row| !id.is_empty() && row.spec.id.to_string().starts_with(&id));
    }
    if rows.len() > 1 {
        let examples = rows
            .iter()
            .take(MAX_EXAMPLES)
            .map(|row| format!("{} ({}, {})", row.spec.id, row.spec.agent, row.status));
        return Err(Error::AmbiguousTarget {
            target: target.into(),
            count: rows.len(),
            examples: examples.collect(),
        });
    }
    rows.pop().ok_or_else(|| Error::UnknownTarget { target: target.into() })
}
