//! Holding an answer to its schema, and then running its check.

use std::sync::Arc;

use serde_json::json;

use super::Runtime;
use super::tool_call::ToolRun;
use crate::compaction::clip;
use crate::machine::{Job, ToolOutcome, Verdict, fenced};
use crate::{CallId, Spec, ToolCall, schema};

/// What the model is shown of a failed check's output.
const MAX_OUTPUT_BYTES: usize = 8_000;

/// `run` makes a call in the session's name, so that the command runs in its folder and stops with it.
pub(super) async fn check(
    runtime: &Runtime,
    spec: &Spec,
    answer: &str,
    run: impl FnOnce(Arc<ToolCall>, Job) -> ToolRun,
) -> Verdict {
    let answer = match spec.output_schema.as_ref().map(|schema| schema::conform(schema, answer)) {
        Some(Err(faults)) => return Verdict::Failed(faults),
        Some(Ok(json)) => json,
        None => answer.into(),
    };
    let Some(command) = &spec.check else { return Verdict::Passed(answer) };
    let Some(exec) = runtime.catalog.checker(spec) else {
        return Verdict::Refused(
            "the check cannot run: whoever asked for it no longer has the tool `exec`".into(),
        );
    };
    let (name, arguments) = (exec.definition.name.clone(), json!({"command": command}).to_string());
    match run(Arc::new(ToolCall { id: CallId::default(), name, arguments }), Job::Tool(exec)).run().await {
        ToolOutcome::Finished(..) => Verdict::Passed(answer),
        ToolOutcome::Failed(output) | ToolOutcome::Panicked(output) => Verdict::Failed(format!(
            "The check failed:\n{}",
            fenced("check_output", &clip(&output, MAX_OUTPUT_BYTES))
        )),
        ToolOutcome::Refused(why) => Verdict::Refused(format!("the check may not run: {why}")),
        ToolOutcome::Aborted(_) | ToolOutcome::NotStarted => Verdict::Aborted,
    }
}
