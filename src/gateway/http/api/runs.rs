//! The route that starts a run.

use std::num::NonZeroU64;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::MAIN_AGENT;
use crate::gateway::http::extract::JsonBody;
use crate::gateway::http::response::ApiResult;
use crate::gateway::runs::{NewTask, Runs};
use crate::report::SessionRow;
use crate::{Budget, Money, Spawn};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRun {
    task: String,
    /// An idempotency key. A known key returns its run, and starts nothing.
    key: Option<String>,
    /// The agent to run. The default is `main`.
    agent: Option<String>,
    /// The name of a session to start or continue, which stays open afterwards.
    session: Option<String>,
    /// Overrides the agent's model, as `provider/model`.
    model: Option<String>,
    label: Option<String>,
    /// Limits the tokens of the whole tree.
    max_tokens: Option<NonZeroU64>,
    /// Limits the cost of the whole tree.
    max_cost: Option<Money>,
}

impl NewRun {
    fn configure(&self, spawn: Spawn) -> Spawn {
        let mut budget = Budget::default();
        if let Some(tokens) = self.max_tokens {
            budget = budget.max_tokens(tokens.get());
        }
        if let Some(cost) = self.max_cost {
            budget = budget.max_cost(cost);
        }
        let mut spawn = spawn.channel("api").attended().budget(budget);
        if let Some(model) = &self.model {
            spawn = spawn.model(model);
        }
        if let Some(label) = &self.label {
            spawn = spawn.label(label);
        }
        spawn
    }
}

pub(crate) async fn create(
    State(runs): State<Arc<Runs>>,
    JsonBody(run): JsonBody<NewRun>,
) -> ApiResult<SessionRow> {
    let agent = run.agent.as_deref().unwrap_or(MAIN_AGENT).trim().to_lowercase();
    let task = NewTask {
        agent: &agent,
        task: &run.task,
        key: run.key.as_deref(),
        session: run.session.as_deref(),
        is_exclusive: false,
    };
    let submitted = runs.submit(task, |spawn| run.configure(spawn)).await?;
    Ok(Json(SessionRow::read(&submitted.root).await?))
}
