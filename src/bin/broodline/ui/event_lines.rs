//! The lines that are printed about a run as it goes.

use broodline::report::wording;
use broodline::{CompactionResult, Event, EventKind, MergeInto, Status, ToolStatus};
use serde_json::Value;

use crate::ui::terminal;

/// Lines that are printed together when this is dropped.
#[derive(Default)]
pub(crate) struct EventLines(pub(crate) Vec<String>);

impl Drop for EventLines {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            terminal::eprint(&self.0.join("\n"));
        }
    }
}

/// Returns a line about the event, if it is worth one. `is_verbose` adds what the drawn tree would show anyway.
pub(crate) fn describe(event: &Event, is_root: bool, is_verbose: bool) -> Option<String> {
    let what = match &event.kind {
        EventKind::ModelFailed { model, class, message, .. } => {
            format!("{model}, {class}: {message}")
        }
        EventKind::CompactionEnd { result, tokens_before, tokens_after, failure, .. }
            if *result != CompactionResult::Aborted =>
        {
            wording::compaction(*result, *tokens_before, *tokens_after, failure.as_deref())
        }
        EventKind::ApprovalAsked { permission, .. } if is_verbose => {
            format!("waits for approval to {}; `broodline approve` shows it", permission.action)
        }
        // The lines are a script's, so each is marked, and none can pass for ours.
        EventKind::Logged { text, .. } => text.replace('\n', &format!("\n[{}] ", event.session.short())),
        EventKind::Steered { .. } => "steered".into(),
        EventKind::CheckEnd { failure: Some(reason), .. } => {
            format!(
                "answer not accepted: {}",
                without_fence(reason).lines().take(4).collect::<Vec<_>>().join(" ")
            )
        }
        EventKind::Incompatible { cause, .. } => format!("waits for a deploy: {cause}"),
        EventKind::Unclaimed { child, .. } => format!("has not come back to its child {}", child.short()),
        EventKind::Restarting { cause, .. } => format!("starting over: {cause}"),
        EventKind::WorktreeClosed { kept: Some(kept), .. } => {
            format!("left changes on the branch {}", kept.branch)
        }
        EventKind::MergeQueued { .. } if is_verbose => "joined the merge queue".into(),
        EventKind::MergeChecking { changes: 0, .. } if is_verbose => {
            "checking whether the target fails without the change too".into()
        }
        EventKind::MergeChecking { changes, .. } if is_verbose => {
            format!("checking the target with {changes} change(s) merged")
        }
        EventKind::MergeBlocked { reason, .. } => format!("waits to merge: {reason}"),
        EventKind::MergeReturned { reason, .. } => {
            format!(
                "change returned: {}",
                without_fence(reason).lines().take(4).collect::<Vec<_>>().join(" ")
            )
        }
        EventKind::Landed { into: into @ MergeInto::Branch(_), .. } => format!("landed on {into}"),
        EventKind::Landed { .. } if is_root => "landed in the workspace".into(),
        EventKind::Landed { into, .. } => format!("landed in {into}"),
        EventKind::NothingToMerge { .. } => "has no change to merge".into(),
        EventKind::Ended(outcome) if !is_root && (is_verbose || !outcome.is_complete()) => {
            without_fence(&outcome.to_string())
        }
        EventKind::Spawned { child, title, .. } if is_verbose => {
            format!("spawned {} ({title})", child.short())
        }
        EventKind::Listening { topics, .. } if is_verbose && !topics.is_empty() => {
            format!("waits for a signal on {}", topics.join(", "))
        }
        EventKind::SignalRejected { topic, reason, .. } => {
            format!("a signal on {topic} is of the wrong type: {reason}")
        }
        EventKind::Recovered { .. } if is_verbose => "recovered".into(),
        EventKind::Waiting(wait) if is_verbose && wait.until.is_some() => {
            wording::status(Status::Waiting, Some(*wait), None)
        }
        _ => return None,
    };
    Some(format!("[{}] {what}", event.session.short()))
}

/// Returns a line about a spawn that did not happen. The model may go on without that subagent, and never say so.
pub(crate) fn refused_spawn(event: &Event) -> Option<String> {
    match &event.kind {
        EventKind::ToolEnd { name, status: ToolStatus::Error, output, .. } if name == "sessions_spawn" => {
            let refusal: Value = serde_json::from_str(output).unwrap_or_default();
            let cause = refusal["error"].as_str().unwrap_or(output).lines().next()?;
            Some(format!("[{}] spawn refused: {cause}", event.session.short()))
        }
        _ => None,
    }
}

/// Removes the tags around a check's output, which are meant for the model.
pub(crate) fn without_fence(text: &str) -> String {
    text.replace("<check_output>\n", "").replace("\n</check_output>", "")
}
