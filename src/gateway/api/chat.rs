//! OpenAI's Chat Completions, with an agent as the model. Each request is a stored run like any other.

mod request;
mod retries;
mod telling;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, sse};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use self::request::ChatRequest;
use self::retries::Attempt;
pub(in crate::gateway) use self::retries::Retries;
use self::telling::Telling;
use crate::gateway::Gateway;
use crate::gateway::access::text_of;
use crate::gateway::following::Following;
use crate::gateway::refusal::{Refusal, excerpt};
use crate::gateway::routes::{Call, Documented, EventStream, Nothing};
use crate::gateway::runs::NewTask;
use crate::{Error, EventKind, Handle, Outcome, Spawn, Timestamp, Usage};

const SESSION_HEADER: &str = "x-broodline-session";

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct ModelList {
    object: &'static str,
    data: Vec<ModelEntry>,
}

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct ModelEntry {
    id: String,
    object: &'static str,
    created: u64,
    owned_by: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Completion {
    /// `chatcmpl-` and the id of the session.
    id: String,
    object: &'static str,
    created: u64,
    model: String,
    /// One, with a `message`, or in a stream a `delta`.
    choices: Vec<Value>,
    /// Of the whole tree, for this task.
    usage: Option<Value>,
}

pub(in crate::gateway) struct ChatAnswer(Response);

impl ChatAnswer {
    /// OpenAI's clients would otherwise send the request again.
    fn last(refusal: Refusal) -> Self {
        Self(([("x-should-retry", "false")], refusal).into_response())
    }
}

impl IntoResponse for ChatAnswer {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Documented for ChatAnswer {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        let schema = json!({"schema": schemas.subschema_for::<Completion>()});
        json!({"application/json": schema, "text/event-stream": schema})
    }
}

/// The query is ignored: clients add such things as an API version.
pub(in crate::gateway) async fn models(call: Call<Nothing>) -> Result<Json<ModelList>, Refusal> {
    let data = call.gateway.engine().offer.agents.keys().map(|id| entry(&call.gateway, id.clone())).collect();
    Ok(Json(ModelList { object: "list", data }))
}

pub(in crate::gateway) async fn model(call: Call<Nothing>) -> Result<Json<ModelEntry>, Refusal> {
    Ok(Json(entry(&call.gateway, agent_named(&call.gateway, &call.target)?)))
}

fn entry(gateway: &Gateway, id: String) -> ModelEntry {
    ModelEntry { id, object: "model", created: gateway.started_at.as_millis() / 1000, owned_by: "broodline" }
}

pub(in crate::gateway) async fn complete(call: Call<ChatRequest>) -> Result<ChatAnswer, Refusal> {
    let Call { gateway, headers, input: request, .. } = call;
    let agent = agent_named(&gateway, &request.model)?;
    let (key, session) = (text_of(&headers, "idempotency-key"), text_of(&headers, SESSION_HEADER));
    let attempt = Attempt::of(&headers, || request.fingerprint(session)).filter(|_| key.is_none());
    if let Some(Err(refusal)) = attempt.map(|attempt| gateway.retries.check(attempt)) {
        return Ok(ChatAnswer::last(refusal));
    }
    let is_continued = match session {
        Some(name) => gateway.engine().supervisor.named(&agent, name).await?.is_some(),
        None => false,
    };
    let ((task, images), schema) = (request.task(is_continued)?, request.schema());
    let refine = |spawn: Spawn| {
        let spawn = images.iter().cloned().fold(spawn.channel("chat"), Spawn::image);
        let spawn = request.title().into_iter().fold(spawn, Spawn::label);
        schema.iter().cloned().fold(spawn, Spawn::schema)
    };
    let order = NewTask { agent: &agent, task: &task, key, session, is_alone: true };
    let (root, before) = gateway.take_on(order, refine).await.inspect_err(|refusal| {
        attempt.into_iter().for_each(|attempt| gateway.retries.note(attempt, refusal));
    })?;
    // An answer that has a schema may yet be refused.
    let is_live = request.stream == Some(true) && schema.is_none();
    let mut run = Run {
        events: Following::new(Arc::clone(&gateway), root.id(), before, is_live),
        outcome: None,
        is_wanted: key.or(session).is_some(),
        model: request.model.clone(),
        created: Timestamp::now().as_millis() / 1000,
        usage: Usage::default(),
        telling: is_live.then(Telling::default),
        gateway,
        root,
    };
    if request.stream == Some(true) {
        return Ok(ChatAnswer(run.stream(request.wants_usage()).into_response()));
    }
    let answer = async {
        while run.next_text().await?.is_some() {}
        run.answer()
    };
    Ok(ChatAnswer(match answer.await {
        Ok(text) => {
            let message = json!({"role": "assistant", "content": text});
            let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
            Json(run.completion("chat.completion", Some(choice), true)).into_response()
        }
        // With its key, a retry finds the run again.
        Err(refusal) if key.is_some() && refusal.status() == StatusCode::SERVICE_UNAVAILABLE => {
            return Err(refusal);
        }
        Err(refusal) => return Ok(ChatAnswer::last(refusal)),
    }))
}

fn agent_named(gateway: &Gateway, model: &str) -> Result<String, Refusal> {
    let (name, engine) = (model.trim().to_lowercase(), gateway.engine());
    let name = name.strip_prefix("broodline/").or(name.strip_prefix("agent:")).unwrap_or(&name);
    let known: Vec<_> = engine.offer.agents.keys().map(String::as_str).collect();
    let unknown = || {
        format!(
            "`model` names an agent, and there is no `{}`; the agents are: {}",
            excerpt(model),
            known.join(", ")
        )
    };
    known.contains(&name).then(|| name.into()).ok_or_else(|| Refusal::not_found(unknown()))
}

struct Run {
    gateway: Arc<Gateway>,
    root: Handle,
    events: Following,
    /// Of this task. The row may have a later one's by the time that it is read.
    outcome: Option<Outcome>,
    /// Whether its answer is known, or can still be asked for.
    is_wanted: bool,
    model: String,
    created: u64,
    usage: Usage,
    telling: Option<Telling>,
}

impl Run {
    async fn next_text(&mut self) -> Result<Option<String>, Refusal> {
        while self.outcome.is_none()
            && let Some(event) = self.events.next().await.map_err(|error| self.lose(error))?
        {
            if let EventKind::MessageEnd { usage, .. }
            | EventKind::Consulted { usage, .. }
            | EventKind::CompactionEnd { usage, .. } = event.kind
            {
                self.usage += usage;
            }
            let is_roots = event.session == self.root.id();
            let text = match (event.kind, &mut self.telling) {
                (EventKind::Idle(outcome) | EventKind::Ended(outcome), _) if is_roots => {
                    self.outcome = Some(outcome);
                    continue;
                }
                (EventKind::ApprovalAsked { permission, .. }, Some(telling)) => telling.aside(&format!(
                    "[Waiting for approval to {}. Answer on the page, or with `broodline approve {}`.]",
                    permission.action,
                    event.session.short()
                )),
                (kind, Some(telling)) if is_roots => telling.hear(kind),
                _ => continue,
            };
            if !text.is_empty() {
                return Ok(Some(text));
            }
        }
        self.is_wanted = true;
        Ok(None)
    }

    /// The run can no longer be followed, but is stored.
    fn lose(&mut self, error: Error) -> Refusal {
        self.is_wanted = true;
        Refusal::unavailable(format!(
            "{error}; the run is stored, and its answer will be at /api/sessions/{}",
            self.root.id()
        ))
    }

    fn answer(&mut self) -> Result<String, Refusal> {
        match self.outcome.take().ok_or_else(|| Refusal::conflict("the session was deleted"))? {
            outcome if outcome.is_complete() => Ok(outcome.result.unwrap_or_default()),
            outcome => {
                let message = format!("session {} ended as {outcome}", self.root.id().short());
                Err(Refusal::new(StatusCode::BAD_GATEWAY, "incomplete", message))
            }
        }
    }

    fn completion(&self, object: &'static str, choice: Option<Value>, has_usage: bool) -> Completion {
        let usage = json!({
            "prompt_tokens": self.usage.input_tokens,
            "completion_tokens": self.usage.output_tokens,
            "total_tokens": self.usage.total(),
        });
        Completion {
            id: format!("chatcmpl-{}", self.root.id()),
            object,
            created: self.created,
            model: self.model.clone(),
            choices: choice.into_iter().collect(),
            usage: has_usage.then_some(usage),
        }
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> sse::Event {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        data(&self.completion("chat.completion.chunk", Some(choice), false))
    }

    fn stream(mut self, wants_usage: bool) -> EventStream<Completion> {
        EventStream::new(async_stream::stream! {
            yield self.chunk(json!({"role": "assistant", "content": ""}), None);
            let answer = loop {
                match self.next_text().await {
                    Ok(Some(text)) => yield self.chunk(json!({"content": text}), None),
                    Ok(None) => break self.answer(),
                    Err(refusal) => break Err(refusal),
                }
            };
            match answer {
                Err(refusal) => yield data(&refusal.into_body()),
                Ok(answer) => {
                    let rest = self.telling.take().unwrap_or_default().conclude(&answer);
                    if !rest.is_empty() {
                        yield self.chunk(json!({"content": rest}), None);
                    }
                    yield self.chunk(json!({}), Some("stop"));
                    if wants_usage {
                        yield data(&self.completion("chat.completion.chunk", None, true));
                    }
                    yield sse::Event::default().data("[DONE]");
                }
            }
        })
    }
}

/// Closing the connection is how a chat client says stop, and nobody could ask for the answer later.
impl Drop for Run {
    fn drop(&mut self) {
        if !self.is_wanted && !self.gateway.is_draining() {
            let (gateway, id) = (Arc::clone(&self.gateway), self.root.id().to_string());
            tokio::spawn(async move { Ok::<_, Refusal>(gateway.session(&id).await?.kill().await?) });
        }
    }
}

fn data(value: &impl Serialize) -> sse::Event {
    sse::Event::default().data(json!(value).to_string())
}
