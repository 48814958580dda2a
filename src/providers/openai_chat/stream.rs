use serde::Deserialize;
use serde_json::Value;

use crate::limits::MAX_CALLS_PER_REPLY;
use crate::providers::failure;
use crate::providers::transport::Assembler;
use crate::{ErrorClass, ModelError, Reply};

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
}

#[derive(Deserialize, Default)]
struct FunctionDelta {
    name: Option<String>,
    /// A fragment of JSON text, though some servers send the whole object.
    arguments: Option<Value>,
}

#[derive(Deserialize, Clone, Copy, Default)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Default)]
struct Call {
    index: Option<i64>,
    id: Option<String>,
    name: String,
    arguments: String,
}

pub(super) struct Chunks<F> {
    on_text: F,
    text: String,
    calls: Vec<Call>,
    finish_reason: Option<String>,
    counts: Counts,
    bytes: usize,
}

impl<F: Fn(&str)> Chunks<F> {
    pub(super) fn new(on_text: F) -> Self {
        Self {
            on_text,
            text: String::new(),
            calls: Vec::new(),
            finish_reason: None,
            counts: Counts::default(),
            bytes: 0,
        }
    }

    fn take_delta(&mut self, delta: Delta) -> Result<(), ModelError> {
        for text in [delta.content, delta.refusal].into_iter().flatten().filter(|text| !text.is_empty()) {
            (self.on_text)(&text);
            self.bytes += text.len();
            self.text += &text;
        }
        self.bytes +=
            [delta.reasoning_content, delta.reasoning].iter().flatten().map(String::len).max().unwrap_or(0);
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.take_call(call))
    }

    /// Servers number calls properly, number them all 0, or not at all; and omit or repeat their ids.
    fn take_call(&mut self, delta: CallDelta) -> Result<(), ModelError> {
        let function = delta.function.unwrap_or_default();
        let (id, name) =
            (delta.id.filter(|id| !id.is_empty()), function.name.filter(|name| !name.is_empty()));
        let arguments = match function.arguments {
            Some(Value::String(fragment)) => fragment,
            whole => whole.map(|whole| whole.to_string()).unwrap_or_default(),
        };
        let is_same = |call: &Call| {
            (delta.index.is_none() || call.index == delta.index)
                && (id.is_none() || call.id.is_none() || call.id == id)
        };
        let opens_another = |call: &Call| {
            name.is_some()
                && arguments.starts_with('{')
                && serde_json::from_str::<Value>(&call.arguments).is_ok()
        };
        let place = self.calls.iter().rposition(is_same).filter(|place| !opens_another(&self.calls[*place]));
        let place = place.unwrap_or_else(|| {
            self.calls.push(Call { index: delta.index, ..Call::default() });
            self.calls.len() - 1
        });
        if place == MAX_CALLS_PER_REPLY {
            let message = format!("the reply is over the limit of {MAX_CALLS_PER_REPLY} calls");
            return Err(ModelError::new(ErrorClass::BadRequest, message));
        }
        let call = &mut self.calls[place];
        call.id = call.id.take().or(id);
        if let Some(name) = name.filter(|_| call.name.is_empty()) {
            self.bytes += name.len();
            call.name = name;
        }
        self.bytes += arguments.len();
        call.arguments += &arguments;
        Ok(())
    }
}

impl<F: Fn(&str)> Assembler for Chunks<F> {
    fn feed(&mut self, data: &str) -> Result<(), ModelError> {
        if data.trim() == "[DONE]" {
            return Ok(());
        }
        let chunk: Chunk = serde_json::from_str(data).map_err(|error| {
            ModelError::new(ErrorClass::Server, format!("the stream holds an unreadable event: {error}"))
        })?;
        let mut choice = chunk.choices.into_iter().flatten().next();
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(failure::in_stream(&error));
        }
        // Counts are running totals, so the last stands.
        self.counts = chunk.usage.or_else(|| choice.as_ref()?.usage).unwrap_or(self.counts);
        let Some(choice) = choice else { return Ok(()) };
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            self.finish_reason.get_or_insert(reason);
        }
        choice.delta.map_or(Ok(()), |delta| self.take_delta(delta))
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn is_whole(&self) -> bool {
        self.finish_reason.is_some()
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let reason = self.finish_reason.unwrap_or_default();
        let failed =
            |class| Err(ModelError::new(class, format!("the provider ended the reply with `{reason}`")));
        let mut reply = Reply::text(self.text);
        match reason.as_str() {
            "content_filter" => return failed(ErrorClass::ContentFilter),
            "error" | "network_error" | "abort" | "insufficient_system_resource" => {
                return failed(ErrorClass::Server);
            }
            "length" | "model_length" => reply.cut_off = true,
            _ => {}
        }
        let reply =
            self.calls.into_iter().fold(reply, |reply, call| reply.and_call(call.name, call.arguments));
        Ok(reply
            .with_usage(self.counts.prompt_tokens.unwrap_or(0), self.counts.completion_tokens.unwrap_or(0)))
    }
}
