//! The routes by which work arrives: a client's run, and a chat service's messages.

use std::num::NonZeroU64;
use std::sync::Arc;

use aide::UseApi;
use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::app::Isolation;
use crate::config::MAIN_AGENT;
use crate::gateway::channels::{Channels, WebhookMessage};
use crate::gateway::http::extract::{Empty, JsonBody, PathParam, RawBody};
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
    /// Gives it a git worktree, and leaves its change on a branch of its own.
    worktree: Option<bool>,
    /// Gives it a git worktree, and lands its change on this branch, which is made from `HEAD` if need be.
    merge: Option<String>,
}

impl NewRun {
    fn isolation(&self) -> Isolation {
        Isolation::new(self.worktree.unwrap_or_default(), self.merge.clone())
    }

    fn configure(&self, spawn: Spawn) -> Spawn {
        let mut budget = Budget::default();
        budget.max_tokens = self.max_tokens.map(u64::from);
        budget.max_cost = self.max_cost;
        let mut spawn = self.isolation().apply(spawn).channel("api").attended().budget(budget);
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
        isolation: &run.isolation(),
    };
    let submitted = runs.submit(task, |spawn| run.configure(spawn)).await?;
    Ok(Json(SessionRow::read(&submitted.root).await?))
}

pub(crate) async fn receive(
    State(channels): State<Arc<Channels>>,
    PathParam(name): PathParam,
    headers: HeaderMap,
    UseApi(RawBody(body), _): UseApi<RawBody, JsonBody<WebhookMessage>>,
) -> ApiResult<Empty> {
    channels.receive(&name, &headers, &body).await?;
    Ok(Json(Empty {}))
}
