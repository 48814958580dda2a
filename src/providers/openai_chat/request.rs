use serde::Serialize;

use crate::providers::HttpModel;
use crate::{CallId, Message, Request, ToolDefinition};

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    messages: Vec<Turn<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<&'a ToolDefinition>>,
    stream: bool,
    stream_options: StreamOptions,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u64>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Turn<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<Function<Call<'a>>>,
    },
    Tool {
        tool_call_id: CallId,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Function<F> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<CallId>,
    function: F,
}

#[derive(Serialize)]
struct Call<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl<'a> Body<'a> {
    pub(super) fn new(model: &'a HttpModel, request: &Request<'a>) -> Self {
        let system = (!request.system.is_empty()).then_some(Turn::System { content: request.system });
        // OpenAI's reasoning models refuse the older name, and many other servers ignore the newer.
        let is_openai = model.provider.transport.host() == "api.openai.com";
        Self {
            model: &model.id,
            messages: system.into_iter().chain(request.messages.iter().map(turn)).collect(),
            tools: request.tools.iter().map(|function| Function { id: None, function }).collect(),
            stream: true,
            stream_options: StreamOptions { include_usage: true },
            max_tokens: request.max_output_tokens.filter(|_| !is_openai),
            max_completion_tokens: request.max_output_tokens.filter(|_| is_openai),
        }
    }
}

fn turn(message: &Message) -> Turn<'_> {
    match message {
        Message::Assistant { text, calls, .. } => Turn::Assistant {
            content: Some(text.as_str()).filter(|text| !text.is_empty()),
            tool_calls: calls
                .iter()
                .map(|call| Function {
                    id: Some(call.id),
                    function: Call { name: &call.name, arguments: &call.arguments },
                })
                .collect(),
        },
        Message::Tool { call, text, .. } => Turn::Tool { tool_call_id: *call, content: text },
        other => Turn::User { content: other.text() },
    }
}
