//! How statuses, times and counts are put for people.

use std::time::Duration;

use crate::{CompactionResult, Money, Outcome, Status, Timestamp, Wait, WaitReason};

pub fn status(status: Status, waiting: Option<Wait>, outcome: Option<&Outcome>) -> String {
    match (status, waiting, outcome) {
        (_, Some(Wait { reason: WaitReason::Children, .. }), _) => "waiting for children".into(),
        (_, Some(Wait { reason: WaitReason::Quarantine, .. }), _) => "in crash quarantine".into(),
        (_, Some(Wait { reason, until: Some(until), .. }), _) => {
            format!("{reason}, {} left", span(until.since(Timestamp::now())))
        }
        (_, Some(Wait { reason, .. }), _) => format!("waiting for {reason}"),
        (Status::Idle, _, Some(outcome)) => format!("idle, {}", verdict(outcome)),
        (Status::Ended, _, Some(outcome)) => verdict(outcome),
        _ => status.to_string(),
    }
}

fn verdict(outcome: &Outcome) -> String {
    outcome
        .error
        .as_ref()
        .map_or_else(|| outcome.end_reason.to_string(), |error| format!("error: {}", error.kind))
}

pub fn compaction(result: CompactionResult, before: u64, after: u64, failure: Option<&str>) -> String {
    let why = failure.map(|cause| format!(", as there is no summary: {cause}")).unwrap_or_default();
    match result {
        CompactionResult::Unchanged if failure.is_some() => format!("not compacted{why}"),
        CompactionResult::Unchanged => format!("nothing to compact in {} tokens", tokens(before)),
        CompactionResult::Aborted => "compaction put off".into(),
        _ => format!("compacted from {} to {} tokens ({result}{why})", tokens(before), tokens(after)),
    }
}

pub fn span(span: Duration) -> String {
    match span.as_secs() {
        ..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn tokens(count: u64) -> String {
    match count {
        ..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

pub fn money(money: Money) -> String {
    let amount = f64::from(money);
    format!(
        "{amount:.*}",
        if amount >= 1.0 {
            2
        } else if amount >= 0.001 {
            4
        } else {
            6
        }
    )
}
