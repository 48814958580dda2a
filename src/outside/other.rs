//! A program that its user describes.

use std::io;

use serde_json::Value;

use super::Outside;
use super::dialect::{Call, Dialect, News, parse, usage};

/// How it resumes, and the JSON pointers into its lines.
#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    pub(super) resume: Vec<String>,
    pub(super) text: Option<String>,
    pub(super) result: Option<String>,
    pub(super) session: Option<String>,
    pub(super) tokens: Option<[String; 2]>,
}

pub(super) struct Other {
    shape: Shape,
    session: Option<String>,
}

impl Other {
    pub(super) fn new(shape: Shape, resumed: Option<&str>) -> Self {
        Self { shape, session: resumed.map(Into::into) }
    }

    fn read_json(&mut self, line: &Value) -> Vec<News> {
        let at = |pointer: &Option<String>| match line.pointer(pointer.as_ref()?)? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let Shape { text, result, session, tokens, .. } = &self.shape;
        self.session = at(session).or(self.session.take());
        // A line with none of these may be its complaint that it has lost the session.
        if [session, text, result].iter().all(|pointer| at(pointer).is_none())
            && tokens.iter().flatten().all(|pointer| line.pointer(pointer).is_none())
        {
            return Vec::new();
        }
        let mut news = vec![News::Opened];
        news.extend(self.session.clone().map(News::Kept));
        news.extend(at(text).map(News::Text));
        news.extend(if result.is_some() {
            at(result).map(News::Answer)
        } else {
            at(text).map(News::MoreAnswer)
        });
        let count = |pointer: &String| line.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let used =
            |[input, output]: &[String; 2]| News::Used(usage([count(input), count(output), 0, 0]), None);
        news.extend(tokens.iter().map(used));
        news
    }
}

impl Dialect for Other {
    fn call(&mut self, own: &[String], prompt: &str, message: &str) -> io::Result<Call> {
        let mut arguments = own.to_vec();
        if let Some(id) = &self.session {
            arguments.extend(self.shape.resume.iter().map(|word| word.replace(Outside::SESSION, id)));
        }
        Ok(Call::with_prompt_first(arguments, self.session.is_none().then_some(prompt), message))
    }

    fn read(&mut self, line: &str) -> Vec<News> {
        if self.shape.text.is_none() && self.shape.result.is_none() {
            let line = line.replace("\r\n", "\n");
            return vec![News::Opened, News::Text(line.clone()), News::MoreAnswer(line)];
        }
        match parse(line) {
            Value::Null => Vec::new(),
            line => self.read_json(&line),
        }
    }
}
