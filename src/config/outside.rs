//! `[agents.NAME] outside`: another program in place of a model.

use std::collections::BTreeMap;

use serde::de::{Error as _, MapAccess, Visitor, value};
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::Config;
use super::program::Program;
use super::values::{Span, any_case, expand, one_or_many};
use crate::outside::Outside;
use crate::{Agent, Assignment, BoxError, OutsideAgent, Price, async_trait};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    ClaudeCode,
    Codex,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OutsideTable {
    #[serde(deserialize_with = "any_case")]
    kind: Option<Kind>,
    pub(super) command: Option<Program>,
    #[serde(deserialize_with = "words")]
    arguments: Vec<String>,
    model: Option<String>,
    #[serde(deserialize_with = "variables")]
    env: BTreeMap<String, String>,
    #[serde(deserialize_with = "one_or_many")]
    pass_env: Vec<String>,
    price: Option<Price>,
    silence_timeout: Option<Span>,
    #[serde(deserialize_with = "words")]
    resume_arguments: Vec<String>,
    json: Option<Pointers>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pointers {
    text: Option<Pointer>,
    result: Option<Pointer>,
    session: Option<Pointer>,
    input_tokens: Option<Pointer>,
    output_tokens: Option<Pointer>,
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pointer(String);

impl TryFrom<String> for Pointer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.starts_with('/').then_some(Self(text)).ok_or("expected a JSON pointer such as \"/message/text\"")
    }
}

impl OutsideTable {
    fn fault(&self) -> Option<&'static str> {
        let Pointers { text, result, session, input_tokens, output_tokens } =
            self.json.clone().unwrap_or_default();
        let (is_known, resumes) = (self.kind.is_some(), !self.resume_arguments.is_empty());
        let has_place = self.resume_arguments.iter().any(|word| word.contains(Outside::SESSION));
        let faults = [
            (!is_known && self.command.is_none(), "an outside agent needs a `kind` or a `command`"),
            (
                is_known && (resumes || self.json.is_some()),
                "`resume_arguments` and `json` do not go with `kind`",
            ),
            (!is_known && self.model.is_some(), "`model` goes only with `kind`; put it in `arguments`"),
            (self.json.is_some() && text.is_none() && result.is_none(), "`json` needs `text` or `result`"),
            (resumes && !has_place, "`resume_arguments` needs {session} where the id goes"),
            (resumes != session.is_some(), "`resume_arguments` and `json.session` need each other"),
            (
                input_tokens.is_some() != output_tokens.is_some(),
                "`input_tokens` and `output_tokens` need each other",
            ),
            (
                !is_known && self.price.is_some() && input_tokens.is_none(),
                "`price` needs `json.input_tokens`",
            ),
        ];
        faults.into_iter().find_map(|(is_so, fault)| is_so.then_some(fault))
    }

    /// With the variables of `env` that can be had.
    fn build(&self, config: &Config) -> Outside {
        let command = self.command.as_ref().map(|command| command.words(config));
        let outside = match self.kind {
            Some(Kind::ClaudeCode) => command.into_iter().fold(Outside::claude_code(), Outside::command),
            Some(Kind::Codex) => command.into_iter().fold(Outside::codex(), Outside::command),
            None => Outside::program(command.unwrap_or_default()),
        };
        let mut outside = outside
            .arguments(self.model.iter().map(|model| format!("--model={model}")))
            .arguments(&self.arguments)
            .resume_arguments(&self.resume_arguments)
            .pass_env(&self.pass_env);
        for (name, value) in &self.env {
            outside = outside.env(name, expand(value).unwrap_or_default());
        }
        let outside = self.price.into_iter().fold(outside, Outside::price);
        let outside =
            self.silence_timeout.map(Span::positive).into_iter().fold(outside, Outside::silence_timeout);
        self.json.clone().unwrap_or_default().apply(outside)
    }

    pub(super) fn agent(&self, config: &Config) -> Agent {
        match self.env.iter().find_map(|(name, value)| Some((name, expand(value).err()?))) {
            Some((name, cause)) => {
                Agent::outside(Unusable(format!("the outside agent's env.{name} {cause}")))
            }
            None => Agent::outside(self.build(config)),
        }
    }
}

/// Without one of its variables it might work under another login. Other agents are not held up by that.
struct Unusable(String);

#[async_trait]
impl OutsideAgent for Unusable {
    fn reports_cost(&self) -> bool {
        true
    }

    async fn run(&self, _: &Assignment) -> Result<String, BoxError> {
        Err(self.0.as_str().into())
    }
}

impl Pointers {
    fn apply(self, outside: Outside) -> Outside {
        let at = |pointer: Option<Pointer>| pointer.map(|pointer| pointer.0).into_iter();
        let outside = at(self.text).fold(outside, Outside::text_at);
        let outside = at(self.result).fold(outside, Outside::result_at);
        let outside = at(self.session).fold(outside, Outside::session_at);
        let tokens = at(self.input_tokens).zip(at(self.output_tokens));
        tokens.fold(outside, |outside, (input, output)| outside.tokens_at(input, output))
    }
}

impl Config {
    pub(super) fn outside_tables(&self) -> impl Iterator<Item = &OutsideTable> {
        self.agents.values().filter_map(|table| table.outside.as_ref())
    }

    pub(super) fn outside_secrets(&self) -> impl Iterator<Item = String> {
        self.outside_tables().flat_map(|table| table.build(self).secrets())
    }

    pub fn outside_of(&self, agent: &str) -> Option<Outside> {
        Some(self.agents.get(agent)?.outside.as_ref()?.build(self))
    }
}

/// A bare name is its `kind`.
pub(super) fn name_or_table<'de, D: Deserializer<'de>>(from: D) -> Result<Option<OutsideTable>, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = OutsideTable;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("\"claude-code\", \"codex\", or a table with `kind` or `command`")
        }

        fn visit_str<E: serde::de::Error>(self, name: &str) -> Result<OutsideTable, E> {
            Ok(OutsideTable { kind: any_case(value::StrDeserializer::new(name))?, ..OutsideTable::default() })
        }

        fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<OutsideTable, A::Error> {
            let table = OutsideTable::deserialize(value::MapAccessDeserializer::new(table))?;
            table.fault().map_or(Ok(table), |fault| Err(A::Error::custom(fault)))
        }
    }
    from.deserialize_any(Either).map(Some)
}

/// A list, or one line that is split as a shell would.
fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let words = match Value::deserialize(from)? {
        Value::String(line) => shlex::split(&line),
        list => list.try_into().ok(),
    };
    words.ok_or_else(|| D::Error::custom("expected arguments in quotes, such as [\"--effort\", \"low\"]"))
}

/// Its error never quotes a value, which may be a key.
fn variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let fault = |_| D::Error::custom("expected a table of texts, such as { API_KEY = \"${MY_KEY}\" }");
    Value::deserialize(from)?.try_into().map_err(fault)
}
