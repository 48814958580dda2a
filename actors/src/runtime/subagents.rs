//! The `subagents` tool. It reaches the caller's descendants and nothing else.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Runtime, target};
use crate::catalog::builtin::{Action, SubagentsArguments};
use crate::machine::Mail;
use crate::store::Query;
use crate::{BoxError, Error, Row, Spec};

const MAX_LISTED: usize = 100;

pub(super) async fn call(
    runtime: &Runtime,
    caller: &Spec,
    arguments: SubagentsArguments,
) -> Result<String, BoxError> {
    let descendants = runtime.store.rows(Query::Descendants(caller.id)).await?;
    let mail = match arguments.action {
        Action::List => return Ok(list(&descendants).to_string()),
        Action::Steer => Mail::Steer { text: arguments.message.ok_or("A steer needs a `message`.")? },
        Action::Kill => Mail::Kill,
    };
    let target = arguments.target.ok_or("This action needs a `target`: an id or a label.")?;
    if mail == Mail::Kill && matches!(target.as_str(), "all" | "*") {
        return kill_all(runtime, caller, &descendants).await;
    }
    let row = target::choose(&target, descendants).map_err(|error| match error {
        Error::UnknownTarget { .. } => {
            format!("None of your subagents has the id or label `{target}`.").into()
        }
        other => BoxError::from(other),
    })?;
    runtime.post(&row.spec, mail).await?;
    Ok(json!({"status": "accepted", "runId": row.spec.id}).to_string())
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
async fn kill_all(runtime: &Runtime, caller: &Spec, descendants: &[Row]) -> Result<String, BoxError> {
    let live =
        descendants.iter().filter(|row| row.spec.parent == Some(caller.id) && !row.status.is_settled());
    let mut killed = 0;
    for result in join_all(live.map(|row| runtime.post(&row.spec, Mail::Kill))).await {
        match result {
            Ok(()) => killed += 1,
            Err(Error::TooLate { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(json!({"status": "accepted", "killed": killed}).to_string())
}
