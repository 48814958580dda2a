use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::envelope::Envelope;
use crate::providers::assembly::{Ending, Gathered, Reader, append, count, parse, text};
use crate::providers::failure;
use crate::{ErrorClass, ModelError};

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Value>,
    error: Option<Value>,
    /// Some servers send an error with no envelope.
    message: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    finish_reason: Option<String>,
    usage: Option<Value>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    /// Text, or a list of text and thinking parts.
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_text: Option<String>,
    reasoning_details: Option<Vec<Value>>,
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

#[derive(Default)]
pub(super) struct Chunks {
    /// What the server calls each call of the reply.
    calls: Vec<(Option<i64>, Option<String>)>,
    /// The two fields that servers want echoed.
    reasoning_content: String,
    reasoning_details: Vec<Value>,
    envelope: Envelope,
}

impl Chunk<'_> {
    /// Its text as JSON, if it has nothing else to say.
    fn only_text(&self) -> Option<&str> {
        let Self { choices: Some(choices), usage: None, error: None, .. } = self else { return None };
        let Choice { delta: Some(delta), finish_reason: None, usage: None, error: None } = choices.first()?
        else {
            return None;
        };
        let Delta {
            content,
            refusal: None,
            reasoning_content: None,
            reasoning: None,
            reasoning_text: None,
            reasoning_details: None,
            tool_calls: None,
        } = delta
        else {
            return None;
        };
        content.map(RawValue::get)
    }
}

impl Chunks {
    fn take_delta(&mut self, delta: Delta<'_>, reply: &mut Gathered<'_>) -> Result<(), ModelError> {
        // Some servers send the same thinking under two names.
        let thinking = [&delta.reasoning_content, &delta.reasoning, &delta.reasoning_text];
        thinking.into_iter().flatten().find(|text| !text.is_empty()).inspect(|text| reply.thinking(text));
        self.reasoning_content.extend(delta.reasoning_content);
        delta.reasoning_details.into_iter().flatten().for_each(|detail| self.take_detail(detail, reply));
        match delta.content.map(|content| parse(content.get())).transpose()? {
            Some(Value::Array(parts)) => {
                for part in &parts {
                    part["thinking"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .for_each(|thought| reply.thinking(text(&thought["text"])));
                    reply.text(text(&part["text"]));
                }
            }
            content => content.iter().for_each(|content| reply.text(text(content))),
        }
        delta.refusal.inspect(|refusal| reply.text(refusal));
        delta.tool_calls.into_iter().flatten().for_each(|call| self.take_call(call, reply));
        Ok(())
    }

    /// A block of text comes in fragments, and its signature last.
    fn take_detail(&mut self, detail: Value, reply: &mut Gathered<'_>) {
        reply.count(text(&detail["signature"]).len() + text(&detail["data"]).len() + 1);
        let continues = |last: &&mut Value| {
            ["type", "index"].iter().all(|field| last[field] == detail[field]) && last.get("data").is_none()
        };
        match self.reasoning_details.last_mut().filter(continues) {
            Some(last) => {
                let fragments = ["text", "summary", "signature"]
                    .into_iter()
                    .filter_map(|field| Some((field, detail[field].as_str()?)));
                fragments.for_each(|(field, more)| append(last, field, more));
            }
            None => self.reasoning_details.push(detail),
        }
    }

    /// Servers number calls properly, number them all 0, or not at all; and omit or repeat their ids.
    fn take_call(&mut self, delta: CallDelta, reply: &mut Gathered<'_>) {
        let function = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.filter(|id| !id.is_empty()), function.name.unwrap_or_default());
        let arguments = match function.arguments {
            Some(Value::String(fragment)) => fragment,
            whole => whole.map(|whole| whole.to_string()).unwrap_or_default(),
        };
        let is_same = |(its_index, its_id): &(Option<i64>, Option<String>)| {
            (delta.index.is_none() || *its_index == delta.index)
                && (id.is_none() || its_id.is_none() || *its_id == id)
        };
        let is_finished =
            |place: usize| serde_json::from_str::<IgnoredAny>(&reply.reply.calls[place].arguments).is_ok();
        let opens_another =
            |place: usize| !name.is_empty() && arguments.starts_with('{') && is_finished(place);
        let place =
            self.calls.iter().rposition(is_same).filter(|place| !opens_another(*place)).unwrap_or_else(
                || {
                    self.calls.push((delta.index, None));
                    reply.call(&name)
                },
            );
        self.calls[place].1 = self.calls[place].1.take().or(id);
        if reply.reply.calls[place].name.is_empty() {
            reply.reply.calls[place].name = name;
        }
        reply.arguments(place, &arguments);
    }
}

impl Reader for Chunks {
    fn read(&mut self, data: &str, reply: &mut Gathered<'_>) -> Result<(), ModelError> {
        if let Some(said) = self.envelope.open(data) {
            reply.text(&said);
            return Ok(());
        }
        let chunk: Chunk<'_> = parse(data)?;
        if let Some(content) = chunk.only_text() {
            self.envelope.learn(data, content);
        }
        if chunk.choices.is_none() && chunk.usage.is_none() && chunk.message.is_some_and(|it| it.is_string())
        {
            return Err(failure::in_stream(&parse(data)?));
        }
        let mut choice = chunk.choices.into_iter().flatten().next();
        if let Some(error) = chunk.error.or_else(|| choice.as_mut()?.error.take()) {
            return Err(failure::in_stream(&error));
        }
        // Counts are running totals, so the last stands.
        if let Some(counts) = chunk.usage.or_else(|| choice.as_mut()?.usage.take()) {
            let (usage, details) = (&mut reply.reply.usage, &counts["prompt_tokens_details"]);
            (usage.input_tokens, usage.output_tokens) =
                (count(&counts["prompt_tokens"]), count(&counts["completion_tokens"]));
            usage.cache_read_tokens =
                count(&details["cached_tokens"]).max(count(&counts["prompt_cache_hit_tokens"]));
            usage.cache_write_tokens = count(&details["cache_write_tokens"]);
        }
        let Some(choice) = choice else { return Ok(()) };
        choice.delta.into_iter().try_for_each(|delta| self.take_delta(delta, reply))?;
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            reply.ending.get_or_insert(match reason.as_str() {
                "content_filter" | "sensitive" => Ending::Failed(ErrorClass::ContentFilter, reason),
                "error" | "network_error" | "abort" | "insufficient_system_resource" => {
                    Ending::Failed(ErrorClass::Server, reason)
                }
                "model_context_window_exceeded" => Ending::Failed(ErrorClass::ContextOverflow, reason),
                "length" | "model_length" => Ending::CutOff,
                _ => Ending::Whole,
            });
        }
        Ok(())
    }

    fn native(self) -> Vec<Value> {
        let content = (!self.reasoning_content.is_empty())
            .then(|| ("reasoning_content".into(), self.reasoning_content.into()));
        let details = (!self.reasoning_details.is_empty())
            .then(|| ("reasoning_details".into(), self.reasoning_details.into()));
        let fields: Map<_, _> = content.into_iter().chain(details).collect();
        if fields.is_empty() { Vec::new() } else { vec![fields.into()] }
    }
}
