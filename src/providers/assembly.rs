//! A reply in the making, whatever its wire format.

use serde::Deserialize;
use serde_json::Value;

use super::call::{Call, Native};
use super::think_tags::{Span, ThinkTags};
use crate::limits::{MAX_CALLS_PER_REPLY, MAX_REPLY_BYTES};
use crate::{ErrorClass, ModelError, Reply, Request};

/// Reads the events of one wire format.
pub(super) trait Reader {
    /// Takes the data of one event.
    fn read(&mut self, data: &str, reply: &mut Gathered<'_>) -> Result<(), ModelError>;

    /// What the provider wants back with this reply. Empty if its text and calls say it all.
    fn native(self) -> Vec<Value>;
}

/// How the stream said that the reply ends. Without one, the reply is not whole.
#[derive(Clone, PartialEq)]
pub(super) enum Ending {
    Whole,
    CutOff,
    Failed(ErrorClass, String),
}

pub(super) struct Gathered<'a> {
    request: &'a Request<'a>,
    tags: ThinkTags,
    pub(super) reply: Reply,
    pub(super) ending: Option<Ending>,
    /// Of all that has come, kept or not. Its growth is what counts as progress.
    bytes: usize,
}

pub(super) struct Assembly<'a, R> {
    call: Call<'a>,
    reader: R,
    gathered: Gathered<'a>,
}

impl<'a, R: Reader> Assembly<'a, R> {
    pub(super) fn new(call: Call<'a>, reader: R) -> Self {
        let gathered = Gathered {
            request: call.request,
            tags: ThinkTags::default(),
            reply: Reply::default(),
            ending: None,
            bytes: 0,
        };
        Self { call, reader, gathered }
    }

    /// Says whether the event brought the reply any further.
    pub(super) fn feed(&mut self, data: &str) -> Result<bool, ModelError> {
        let before = (self.gathered.bytes, self.is_whole());
        self.reader.read(data, &mut self.gathered)?;
        if self.gathered.bytes > MAX_REPLY_BYTES || self.gathered.reply.calls.len() > MAX_CALLS_PER_REPLY {
            return Err(too_large());
        }
        if before.0 == 0 && self.has_begun() {
            self.call.request.stream_began();
        }
        Ok(before != (self.gathered.bytes, self.is_whole()))
    }

    pub(super) fn has_begun(&self) -> bool {
        self.gathered.bytes > 0
    }

    pub(super) fn is_whole(&self) -> bool {
        self.gathered.ending.is_some()
    }

    pub(super) fn reader(&self) -> &R {
        &self.reader
    }

    pub(super) fn finish(mut self) -> Result<Reply, ModelError> {
        let gathered = &mut self.gathered;
        gathered.tags.finish(|span| take_span(&mut gathered.reply, gathered.request, span));
        let Gathered { mut reply, ending, tags, .. } = self.gathered;
        if let Some((tag, bytes)) = tags.unclosed() {
            let said =
                reply.thinking.split_off(reply.thinking.floor_char_boundary(reply.thinking.len() - bytes));
            reply.text += &format!("{tag}{said}");
        }
        match ending {
            Some(Ending::Failed(class, reason)) => {
                return Err(ModelError::new(class, format!("the provider ended the reply with `{reason}`")));
            }
            ending => reply.cut_off = ending != Some(Ending::Whole),
        }
        let native = Native { api: self.call.model.provider.api, parts: self.reader.native() };
        // The calls of a cut-off reply are dropped, and thinking is refused without what it led to.
        reply.native = Some(native)
            .filter(|native| !native.parts.is_empty() && !reply.cut_off)
            .and_then(|native| serde_json::to_string(&native).ok());
        Ok(reply)
    }
}

impl Gathered<'_> {
    pub(super) fn text(&mut self, delta: &str) {
        self.bytes += delta.len();
        self.tags.push(delta, |span| take_span(&mut self.reply, self.request, span));
    }

    pub(super) fn thinking(&mut self, delta: &str) {
        self.bytes += delta.len();
        if !delta.is_empty() {
            take_span(&mut self.reply, self.request, Span::Thinking(delta));
        }
    }

    /// Gives the call's place, for its arguments to come.
    pub(super) fn call(&mut self, name: &str) -> usize {
        self.bytes += name.len() + 1;
        self.reply = std::mem::take(&mut self.reply).and_call(name, "");
        self.reply.calls.len() - 1
    }

    pub(super) fn arguments(&mut self, call: usize, fragment: &str) {
        self.bytes += fragment.len();
        self.reply.calls[call].arguments += fragment;
    }

    /// Counts what the reader keeps for itself, such as a signature.
    pub(super) fn count(&mut self, bytes: usize) {
        self.bytes += bytes;
    }
}

fn take_span(reply: &mut Reply, request: &Request<'_>, span: Span<'_>) {
    match span {
        Span::Text(text) => {
            request.stream_text(text);
            reply.text += text;
        }
        Span::Thinking(text) => {
            request.stream_thinking(text);
            reply.thinking += text;
        }
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(data).map_err(|error| {
        ModelError::new(ErrorClass::Server, format!("the stream holds an unreadable event: {error}"))
    })
}

/// The text of a field, or nothing.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Adds to a text field of an object.
pub(super) fn append(object: &mut Value, field: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(text)) => *text += more,
        Some(other) => *other = more.into(),
        None => {}
    }
}

pub(super) fn too_large() -> ModelError {
    let message =
        format!("the reply is over the limit of {MAX_REPLY_BYTES} bytes or {MAX_CALLS_PER_REPLY} calls");
    ModelError::new(ErrorClass::BadRequest, message)
}
