//! The `subagents` tool. It reaches the caller's descendants and nothing else.

use serde_json::{Value, json};

use super::{Runtime, target};
use crate::catalog::SpawnOptions;
use crate::catalog::builtin::{Action, SubagentsArguments, seconds};
use crate::machine::Mail;
use crate::store::Query;
use crate::text::fenced;
use crate::{BoxError, Budget, EndReason, Error, Row, Spec};

const MAX_LISTED: usize = 100;
const LARGEST_PAGE_BYTES: usize = 40_000;

pub(super) async fn call(
    runtime: &Runtime,
    caller: &Spec,
    arguments: SubagentsArguments,
) -> Result<String, BoxError> {
    let descendants = runtime.store.rows(Query::Descendants(caller.id)).await?;
    if arguments.action == Action::List {
        return Ok(list(&descendants).to_string());
    }
    let target = arguments.target.ok_or("This action needs a `target`: an id or a label.")?;
    if arguments.action == Action::Kill && matches!(target.as_str(), "all" | "*") {
        return kill_all(runtime, caller).await;
    }
    let row = target::choose(&target, descendants).map_err(|error| match error {
        Error::UnknownTarget { .. } => {
            format!("None of your subagents has the id or label `{target}`.").into()
        }
        other => BoxError::from(other),
    })?;
    let (id, message) = (row.spec.id, arguments.message.filter(|text| !text.trim().is_empty()));
    let text = || message.clone().ok_or("This action needs a `message`.");
    let posted = match arguments.action {
        Action::Result => return page(runtime, caller, &row, arguments.offset.unwrap_or_default()),
        Action::Steer => runtime.post(&row.spec, Mail::Steer { text: text()? }).await,
        Action::Send => runtime.post(&row.spec, Mail::message(text()?)).await,
        Action::Kill => runtime.post(&row.spec, Mail::Kill(EndReason::Killed)).await,
        Action::Retry => {
            let budget =
                Budget { max_tokens: arguments.max_tokens.filter(|most| *most > 0), ..Budget::default() };
            let timeout = seconds("runTimeoutSeconds", arguments.run_timeout_seconds)?;
            runtime.retry(row, message, SpawnOptions { budget, timeout, ..SpawnOptions::default() }).await
        }
        Action::List | Action::Answer => return Err("This action takes no such target.".into()),
    };
    match posted {
        Err(error @ Error::TooLate { .. }) if arguments.action == Action::Send => {
            Err(format!("{error}. To continue it, use the action `retry`.").into())
        }
        posted => Ok(posted.map(|_| json!({"status": "accepted", "runId": id}))?.to_string()),
    }
}

/// A page takes about an eighth of the caller's window.
fn page(runtime: &Runtime, caller: &Spec, row: &Row, offset: usize) -> Result<String, BoxError> {
    let result = row.progress.outcome.as_ref().and_then(|outcome| outcome.result.as_deref());
    let result = result.ok_or("It has no result.")?;
    let window = runtime.catalog.model(caller, &caller.model)?.context_window();
    let bytes = window.and_then(|tokens| usize::try_from(tokens / 8 * 3).ok()).unwrap_or(usize::MAX);
    let start = result.floor_char_boundary(offset);
    let end = result.ceil_char_boundary((start + bytes.clamp(1, LARGEST_PAGE_BYTES)).min(result.len()));
    let next =
        if end < result.len() { format!("Go on with offset {end}.") } else { "That is the end.".into() };
    let text = fenced("subagent_result", &result[start..end]);
    Ok(format!("{text}\n[Bytes {start} to {end} of {}. {next}]", result.len()))
}

/// Live ones first, then the latest. Times and tokens are left out, so that a model which polls gets
/// the same answer, and is seen to be repeating itself.
fn list(descendants: &[Row]) -> Value {
    let (ended, live): (Vec<_>, Vec<_>) = descendants.iter().partition(|row| row.status.is_settled());
    let entry = |row: &&Row| {
        let outcome = row.progress.outcome.as_ref().map(ToString::to_string);
        json!({"runId": row.spec.id, "label": row.spec.title(), "depth": row.spec.depth, "status": row.status, "outcome": outcome})
    };
    let listed: Vec<_> = live.iter().chain(ended.iter().rev()).take(MAX_LISTED).map(entry).collect();
    json!({"total": descendants.len(), "live": live.len(), "subagents": listed})
}

/// Each child kills its own.
async fn kill_all(runtime: &Runtime, caller: &Spec) -> Result<String, BoxError> {
    let killed = runtime.kill_children(caller.id).await?;
    Ok(json!({"status": "accepted", "killed": killed}).to_string())
}
