//! The lines that are printed about a run as it goes.

use broodline::report::wording;
use broodline::{CompactionResult, Event, EventKind, Status};

use crate::ui::terminal;

/// Printed together when dropped.
#[derive(Default)]
pub(crate) struct Remarks(pub(crate) Vec<String>);

impl Drop for Remarks {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            terminal::note(&self.0.join("\n"));
        }
    }
}

/// A line about the event, if it is worth one. `routine` adds what the drawn tree would show anyway.
pub(crate) fn remark(event: &Event, is_root: bool, routine: bool) -> Option<String> {
    let what = match &event.kind {
        EventKind::ModelFailed { model, class, message, .. } if routine || !is_root => {
            format!("{model}, {class}: {message}")
        }
        EventKind::CompactionEnd { result, tokens_before, tokens_after, failure, .. }
            if *result != CompactionResult::Aborted =>
        {
            wording::compaction(*result, *tokens_before, *tokens_after, failure.as_deref())
        }
        EventKind::ApprovalAsked { permission, .. } if routine => {
            format!("waits for approval to {}; `broodline approve` shows it", permission.action)
        }
        EventKind::Steered { .. } => "steered".into(),
        EventKind::CheckEnd { failure: Some(reason), .. } => {
            format!("answer not accepted: {}", reason.lines().take(4).collect::<Vec<_>>().join(" "))
        }
        EventKind::Restarting { cause, .. } => format!("starting over: {cause}"),
        EventKind::WorktreeClosed { kept: Some(kept), .. } => {
            format!("left changes on the branch {}", kept.branch)
        }
        EventKind::Ended(outcome) if !is_root && (routine || !outcome.is_complete()) => outcome.to_string(),
        EventKind::Spawned { child, title, .. } if routine => {
            format!("spawned {} ({title})", child.short())
        }
        EventKind::Recovered { .. } if routine => "recovered".into(),
        EventKind::Waiting(wait) if routine && wait.until.is_some() => {
            wording::status(Status::Waiting, Some(*wait), None)
        }
        _ => return None,
    };
    Some(format!("[{}] {what}", event.session.short()))
}
