//! OpenAI's Chat Completions, with an agent as the model. Each request is a stored run like any other.

mod request;
mod telling;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response, sse};
use broodline::{Error, EventKind, Handle, Spawn, Timestamp, Usage};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use self::request::ChatRequest;
use self::telling::Telling;
use crate::gateway::Gateway;
use crate::gateway::access::text_of;
use crate::gateway::following::Following;
use crate::gateway::refusal::{Refusal, excerpt};
use crate::gateway::routes::{Call, Documented, EventStream, Nothing};
use crate::gateway::runs::Order;

const SESSION_HEADER: &str = "x-broodline-session";

#[derive(Serialize, JsonSchema)]
pub(in crate::gateway) struct ModelList {
    object: &'static str,
    data: Vec<ModelEntry>,
}

#[derive(Serialize, JsonSchema)]
struct ModelEntry {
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
    let (engine, created) = (call.gateway.engine(), call.gateway.started_at.as_millis() / 1000);
    let entry = |id: &String| ModelEntry { id: id.clone(), object: "model", created, owned_by: "broodline" };
    Ok(Json(ModelList { object: "list", data: engine.offer.agents.keys().map(entry).collect() }))
}

pub(in crate::gateway) async fn complete(call: Call<ChatRequest>) -> Result<ChatAnswer, Refusal> {
    let Call { gateway, headers, input: request, .. } = call;
    let agent = agent_named(&gateway, &request.model)?;
    let (key, session) = (text_of(&headers, "idempotency-key"), text_of(&headers, SESSION_HEADER));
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
    let (root, before) = gateway.take_on(Order { agent: &agent, task: &task, key, session }, refine).await?;
    // What a repeat of a conversation's request would stream is earlier turns, and a schema's answer may be refused.
    let is_live = request.stream == Some(true) && schema.is_none() && before.is_some();
    let mut run = Run {
        events: Following::new(Arc::clone(&gateway), root.id(), before.unwrap_or(0), is_live),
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
        run.answer().await
    };
    Ok(ChatAnswer(match answer.await {
        Ok(text) => {
            let message = json!({"role": "assistant", "content": text});
            let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
            Json(run.completion("chat.completion", Some(choice), true)).into_response()
        }
        // The run is stored. OpenAI's clients would otherwise start it again, with all its effects.
        Err(refusal) => ([("x-should-retry", "false")], refusal).into_response(),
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
    /// Whether its answer is known, or can still be asked for.
    is_wanted: bool,
    model: String,
    created: u64,
    usage: Usage,
    telling: Option<Telling>,
}

impl Run {
    async fn next_text(&mut self) -> Result<Option<String>, Refusal> {
        while let Some(event) = self.events.next().await.inspect_err(|_| self.is_wanted = true)? {
            if let EventKind::MessageEnd { usage, .. }
            | EventKind::Consulted { usage, .. }
            | EventKind::CompactionEnd { usage, .. } = event.kind
            {
                self.usage += usage;
            }
            let telling = self.telling.as_mut().filter(|_| event.session == self.root.id());
            if let Some(text) =
                telling.map(|telling| telling.hear(event.kind)).filter(|text| !text.is_empty())
            {
                return Ok(Some(text));
            }
        }
        self.is_wanted = true;
        Ok(None)
    }

    async fn answer(&self) -> Result<String, Refusal> {
        match self.gateway.engine().supervisor.handle(self.root.row().await?).text().await {
            Err(error @ Error::Incomplete { .. }) => {
                Err(Refusal::new(StatusCode::BAD_GATEWAY, "incomplete", error.to_string()))
            }
            text => Ok(text?),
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
                    Ok(None) => break self.answer().await,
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
