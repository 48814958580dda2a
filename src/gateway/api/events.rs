//! A session's events as they come. A stored one has its number for its id, so a stream resumes after any restart.

use axum::response::sse;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::gateway::access::text_of;
use crate::gateway::following::Following;
use crate::gateway::refusal::{Refusal, excerpt};
use crate::gateway::routes::{Call, EventStream};
use crate::{Event, EventKind};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::gateway) struct EventsQuery {
    /// The number of the last event seen. The header `Last-Event-ID` takes its place.
    #[serde(default)]
    after: u64,
    /// Leave out its descendants' events.
    #[serde(default)]
    own: bool,
    /// Leave out deltas, images and pages, and cut each text to 200 characters.
    #[serde(default)]
    brief: bool,
}

pub(in crate::gateway) async fn follow(call: Call<EventsQuery>) -> Result<EventStream<Event>, Refusal> {
    let EventsQuery { after, own, brief } = call.input;
    let resumed =
        text_of(&call.headers, "last-event-id").filter(|id| !id.is_empty()).map(str::parse).transpose();
    let after = resumed
        .map_err(|_| Refusal::invalid("`Last-Event-ID` must be the number of an event"))?
        .unwrap_or(after);
    let row = call.gateway.session(&call.target).await?.row().await?;
    if row.status.is_settled() && row.seq <= after {
        return Ok(EventStream::over());
    }
    let id = row.spec.id;
    let mut events = Following::new(call.gateway, id, after, !brief);
    Ok(EventStream::new(async_stream::stream! {
        // On an error the stream breaks off, and the client resumes it.
        while let Ok(next) = events.next().await {
            match next {
                Some(event) if own && event.session != id => {}
                Some(event) => yield message(event, brief),
                None => {
                    yield sse::Event::default().event("settled").data("{}");
                    break;
                }
            }
        }
    }))
}

fn message(mut event: Event, is_brief: bool) -> sse::Event {
    if is_brief {
        if let EventKind::ToolEnd { presented, .. } = &mut event.kind {
            *presented = None;
        }
        if let EventKind::ToolEnd { images, .. } | EventKind::Received { images, .. } = &mut event.kind {
            images.clear();
        }
    }
    let mut data = serde_json::json!(event);
    if is_brief {
        shorten(&mut data);
    }
    event.seq.into_iter().fold(sse::Event::default(), |it, seq| it.id(seq.to_string())).data(data.to_string())
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => text.truncate(excerpt(text).len()),
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
