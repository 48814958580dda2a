//! Holding an answer to its schema, and then running its check.

use std::sync::Arc;

use serde_json::json;

use super::Site;
use crate::catalog::ToolHandler;
use crate::machine::{CheckOutcome, ToolOutcome};
use crate::schema::Rejection;
use crate::text::clip;
use crate::text::fenced;
use crate::{CallId, HookContext, ToolCall, schema};

/// What the model is shown of a failed check's output.
const MAX_OUTPUT_BYTES: usize = 8_000;

/// The command is a call in the session's name, so that it runs in its folder and stops with it.
pub(super) async fn check(site: Site, hooks: HookContext, answer: &str) -> CheckOutcome {
    let spec = Arc::clone(&site.spec);
    let answer = match spec.output_schema.clone() {
        Some(schema) => match site.cancel.run_until_cancelled(schema::conform(schema, answer.into())).await {
            Some(Ok(json)) => json,
            Some(Err(Rejection::Value(faults))) => return CheckOutcome::Failed(faults),
            // An earlier release may have stored a schema that would now be refused at the spawn.
            Some(Err(Rejection::Schema(why))) => return CheckOutcome::Refused(why),
            None => return CheckOutcome::Aborted,
        },
        None => answer.into(),
    };
    let Some(command) = &spec.check else { return CheckOutcome::Passed(answer) };
    let Some(exec) = site.runtime.catalog.check_tool(&spec) else {
        return CheckOutcome::Refused(
            "the check cannot run: whoever asked for it no longer has the tool `exec`".into(),
        );
    };
    let (name, arguments) = (exec.definition.name.clone(), json!({"command": command}).to_string());
    let mut call = ToolCall { id: CallId::default(), name, arguments };
    // A check must be no way round a guard on commands.
    match site.cancel.run_until_cancelled(hooks.vet_call(&call)).await {
        Some(Ok(changed)) => call.arguments = changed.unwrap_or(call.arguments),
        Some(Err(why)) => return CheckOutcome::Refused(format!("the check may not run: {why}")),
        None => return CheckOutcome::Aborted,
    }
    match site.run(Arc::new(call), ToolHandler::Tool(exec)).await {
        ToolOutcome::NeedsApproval(permission) => CheckOutcome::NeedsApproval(permission),
        ToolOutcome::Finished(..) => CheckOutcome::Passed(answer),
        ToolOutcome::Failed(output) | ToolOutcome::Panicked(output) => CheckOutcome::Failed(format!(
            "The check failed:\n{}",
            fenced("check_output", &clip(&output, MAX_OUTPUT_BYTES))
        )),
        ToolOutcome::Refused(why) => CheckOutcome::Refused(format!("the check may not run: {why}")),
        ToolOutcome::Aborted(_) | ToolOutcome::NotStarted => CheckOutcome::Aborted,
    }
}
