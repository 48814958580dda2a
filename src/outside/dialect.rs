//! What differs between programs: how one is called, and what its lines mean.

use std::io;

use serde_json::Value;

use crate::{Money, Usage};

/// One run of one program.
pub(super) trait Dialect: Send {
    /// `own` are the user's arguments. It may block.
    fn call(&mut self, own: &[String], prompt: &str, message: &str) -> io::Result<Call>;

    /// `line` has its line break, if it had one.
    fn read(&mut self, line: &str) -> Vec<News>;
}

pub(super) struct Call {
    pub(super) arguments: Vec<String>,
    pub(super) input: String,
}

pub(super) enum News {
    /// It has a session open. A run that fails before this has done nothing.
    Opened,
    /// It would still know the message if it were killed now and resumed by this.
    Kept(String),
    /// To show as it comes.
    Text(String),
    /// Since it last said so.
    Used(Usage, Option<Money>),
    /// In place of any earlier answer.
    Answer(String),
    /// At the end of the answer so far.
    MoreAnswer(String),
    Failed(String),
}

impl Call {
    /// For a program that takes no system prompt. A resumed session has already heard it.
    pub(super) fn with_prompt_first(arguments: Vec<String>, prompt: Option<&str>, message: &str) -> Self {
        let prompt = prompt.filter(|prompt| !prompt.is_empty());
        Self { arguments, input: prompt.map_or(message.into(), |prompt| format!("{prompt}\n\n{message}")) }
    }
}

/// Null for a line that is not JSON, such as a warning.
pub(super) fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_default()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// From the counts of input, output, cache reads and cache writes.
pub(super) fn usage(counts: [u64; 4]) -> Usage {
    let mut usage = Usage::default();
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens] = counts;
    usage
}

/// What a running total has grown by. It is moved on.
pub(super) fn growth(total: &mut [u64; 4], now: [u64; 4]) -> Usage {
    usage(std::array::from_fn(|index| {
        let more = now[index].saturating_sub(total[index]);
        total[index] += more;
        more
    }))
}
