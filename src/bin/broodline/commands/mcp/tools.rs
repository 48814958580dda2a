use std::num::NonZeroU64;
use std::time::Duration;

use broodline::config::MAIN_AGENT;
use broodline::report::Total;
use broodline::store::Listing;
use broodline::{Approval, BoxError, Budget, Error, EventKind, Handle, Money, Spawn, ToolDefinition};
use futures_util::FutureExt;
use futures_util::future::{select_all, try_join_all};
use rmcp::model::{Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{CHANNEL, Server};
use crate::args::TaskOptions;
use crate::commands::approvals;
use crate::launch::Launch;

/// Many clients give up on a call after a minute.
const USUAL_WAIT_SECONDS: u64 = 50;
const MAX_WAIT_SECONDS: u64 = 3_600;
const MAX_LISTED: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SpawnParameters {
    task: String,
    /// A short name, which can stand for its id
    label: Option<String>,
    agent: Option<String>,
    /// The same key gives the same subagent, and starts nothing
    key: Option<String>,
    /// For it and its own subagents together
    max_tokens: Option<NonZeroU64>,
    max_cost: Option<Money>,
    timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WaitParameters {
    /// Ids or labels
    ids: Vec<String>,
    /// Default: all
    until: Option<Until>,
    /// Default: 50
    timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Until {
    All,
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListParameters {
    /// List this one's own subagents
    parent: Option<String>,
    /// Default: 20
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SteerParameters {
    id: String,
    message: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KillParameters {
    id: String,
}

fn tool<P: JsonSchema>(name: &'static str, description: impl Into<String>, is_read_only: bool) -> Tool {
    let ToolDefinition { description, parameters, .. } = ToolDefinition::of::<P>(name, description);
    let schema: serde_json::Map<_, _> = serde_json::from_str(parameters.get()).unwrap_or_default();
    Tool::new(name, description, schema).annotate(ToolAnnotations::new().read_only(is_read_only))
}

async fn with<P: DeserializeOwned>(
    arguments: Value,
    call: impl AsyncFnOnce(P) -> Result<Value, BoxError>,
) -> Result<Value, BoxError> {
    call(serde_path_to_error::deserialize(arguments).map_err(|error| format!("Bad arguments: {error}."))?)
        .await
}

impl Server {
    pub(super) fn tools(&self) -> Vec<Tool> {
        let agents = self.config.agent_names().collect::<Vec<_>>().join(", ");
        vec![
            tool::<SpawnParameters>(
                "spawn",
                format!("Start a subagent, and get its id at once. The agents are: {agents}."),
                false,
            ),
            tool::<WaitParameters>(
                "wait",
                "Wait for subagents, and get their results. It also returns when one comes to need the user's approval, or the time is up.",
                true,
            ),
            tool::<ListParameters>(
                "list",
                "List the newest subagents, with what each does and has spent.",
                true,
            ),
            tool::<SteerParameters>(
                "steer",
                "Abort what a subagent is doing, and give it a new instruction. It keeps its history.",
                false,
            ),
            tool::<KillParameters>("kill", "End a subagent and its own subagents.", false),
        ]
    }

    /// `None` if there is no such tool.
    pub(super) async fn call(&self, name: &str, arguments: Value) -> Option<Result<Value, BoxError>> {
        Some(match name {
            "spawn" => with(arguments, |it| self.spawn(it)).await,
            "wait" => with(arguments, |it| self.wait(it)).await,
            "list" => with(arguments, |it| self.list(it)).await,
            "steer" => with(arguments, |it| self.steer(it)).await,
            "kill" => with(arguments, |it| self.kill(it)).await,
            _ => return None,
        })
    }

    async fn spawn(&self, given: SpawnParameters) -> Result<Value, BoxError> {
        let SpawnParameters { task, label, agent, key, max_tokens, max_cost, timeout_seconds } = given;
        let (agent, options) = (agent.map_or(MAIN_AGENT.into(), |name| name.to_lowercase()), &self.options);
        if let Some(key) = &key {
            self.check_key(&agent, key).await?;
        }
        let own = |text: &Option<String>| text.clone().filter(|_| self.config.outside_of(&agent).is_none());
        let terms = TaskOptions {
            model: own(&options.model),
            base_url: own(&options.base_url),
            agent: agent.clone(),
            ..TaskOptions::default()
        };
        let most = options.budget.over(Budget::default());
        let budget = max_tokens
            .map(u64::from)
            .into_iter()
            .chain(most.max_tokens)
            .min()
            .into_iter()
            .fold(most, Budget::max_tokens);
        let budget =
            max_cost.into_iter().chain(most.max_cost).min().into_iter().fold(budget, Budget::max_cost);
        let spawn = Launch::new(&self.config, &terms, None)?
            .spawn(&self.supervisor, task)
            .channel(CHANNEL)
            .budget(budget);
        let spawn = key.into_iter().fold(label.into_iter().fold(spawn, Spawn::label), Spawn::key);
        self.describe(
            &timeout_seconds.map(Duration::from_secs).into_iter().fold(spawn, Spawn::timeout).await?,
            false,
        )
        .await
    }

    async fn wait(
        &self,
        WaitParameters { ids, until, timeout_seconds }: WaitParameters,
    ) -> Result<Value, BoxError> {
        if !(1..=MAX_LISTED).contains(&ids.len()) {
            return Err(format!("Give 1 to {MAX_LISTED} ids.").into());
        }
        let sessions = try_join_all(ids.iter().map(|id| self.find(id))).await?;
        let mut warnings = Vec::new();
        let waiting = async {
            for session in &sessions {
                warnings.extend(self.run(session).await?);
            }
            let mut waits: Vec<_> =
                sessions.iter().map(|session| self.next_request(session).boxed()).collect();
            while !waits.is_empty() && warnings.is_empty() {
                let (has_request, _, rest) = select_all(waits).await;
                waits = if has_request? || until == Some(Until::Any) { Vec::new() } else { rest };
            }
            Ok::<_, Error>(())
        };
        let time = Duration::from_secs(timeout_seconds.unwrap_or(USUAL_WAIT_SECONDS).min(MAX_WAIT_SECONDS));
        let timed_out =
            tokio::time::timeout(time, waiting).await.map_or(Ok(true), |waited| waited.map(|()| false))?;
        let sessions = try_join_all(sessions.iter().map(|session| self.describe(session, true))).await?;
        Ok(without_nulls(json!({"timed_out": timed_out, "sessions": sessions, "warning": warnings.pop()})))
    }

    /// Waits for a request for approval that the client has not been told of. `false` if it settles first.
    async fn next_request(&self, session: &Handle) -> Result<bool, Error> {
        let is_new = |it: &Approval| !self.reported.lock().contains(&(it.session, it.number));
        let mut events = session.events(session.last_seq().await?).stored_only();
        while !session.approvals().await?.iter().any(is_new) {
            loop {
                match events.next().await?.map(|event| event.kind) {
                    Some(EventKind::ApprovalAsked { .. }) => break,
                    Some(_) => {}
                    None => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    async fn list(&self, ListParameters { parent, limit }: ListParameters) -> Result<Value, BoxError> {
        let limit = limit.unwrap_or(20).min(MAX_LISTED);
        let rows = match parent {
            Some(parent) => {
                self.supervisor.page(Listing::Children(self.find(&parent).await?.id()), None, limit).await?
            }
            None => self.roots(limit).await?,
        };
        let sessions: Vec<_> = rows.into_iter().map(|row| self.supervisor.handle(row)).collect();
        Ok(
            json!({"sessions": try_join_all(sessions.iter().map(|session| self.describe(session, false))).await?}),
        )
    }

    async fn steer(&self, SteerParameters { id, message }: SteerParameters) -> Result<Value, BoxError> {
        let session = self.find(&id).await?;
        session.steer(message).await?;
        Ok(without_nulls(
            json!({"id": session.id(), "stored": true, "warning": self.run(&session).await?.pop()}),
        ))
    }

    async fn kill(&self, KillParameters { id }: KillParameters) -> Result<Value, BoxError> {
        let session = self.find(&id).await?;
        session.kill().await?;
        Ok(without_nulls(
            json!({"id": session.id(), "stored": true, "warning": self.run(&session).await?.pop()}),
        ))
    }

    /// Takes its tree over, if nobody runs that.
    async fn run(&self, session: &Handle) -> Result<Vec<String>, Error> {
        let root = self.supervisor.row(session.row().await?.spec.tree).await?;
        Ok(if session.is_local() || root.status.is_settled() {
            Vec::new()
        } else {
            self.take_over(vec![root]).await
        })
    }

    /// Only what has something to say, since the caller pays for each word.
    async fn describe(&self, session: &Handle, has_result: bool) -> Result<Value, BoxError> {
        let (row, open) = (session.row().await?, session.approvals().await?);
        let outcome = row.progress.outcome.as_ref();
        let total = Total::of_all(session.descendants().await?.iter().chain([&row]));
        let advice = approvals::how_to_answer(&self.places, &self.supervisor, &open).await;
        self.reported.lock().extend(open.iter().map(|it| (it.session, it.number)));
        Ok(without_nulls(json!({
            "id": row.spec.id,
            "title": row.spec.title(),
            "status": row.status,
            "waiting": row.progress.waiting.map(|wait| wait.reason),
            "end_reason": outcome.map(|outcome| outcome.end_reason),
            "error": outcome.and_then(|outcome| outcome.error.as_ref()),
            "result": outcome.filter(|_| has_result).and_then(|outcome| outcome.result.as_ref()),
            "for_the_user": Some(advice).filter(|advice| !advice.is_empty()),
            "tokens": total.usage.total(),
            "cost": total.cost().filter(|cost| *cost != Money::default()),
        })))
    }
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}
