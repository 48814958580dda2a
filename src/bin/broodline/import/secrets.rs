//! The variables that OpenClaw's folder sets, and every secret in it, brought over or not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use broodline::SecretString;
use serde_json::Value;

use super::json::Fields;

/// The bytes that variables may add to one setting.
const MAX_GROWTH: usize = 8 << 10;
const WORDS: [&str; 7] = ["key", "token", "secret", "password", "authorization", "cookie", "credentials"];
/// One of these, anywhere between the underscores of a variable's name, makes it a secret.
const PARTS: [&str; 10] =
    ["KEY", "KEYS", "APIKEY", "TOKEN", "SECRET", "PASS", "PASSWD", "PASSWORD", "PAT", "AUTH"];

/// From `.env` and the config's `env`. This process's own are never filled in, so that each run comes to the same.
#[derive(Default)]
pub(super) struct Variables(pub(super) BTreeMap<String, String>);

impl Variables {
    pub(super) fn new(dot_env: &str, config: &Value) -> Self {
        let inline = ["env", "env.vars"].into_iter().filter_map(|path| config.at(path).as_object()).flatten();
        let inline = inline.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?.trim())));
        let all = inline.chain(dot_env.lines().filter_map(assignment));
        let all = all.filter(|(_, value)| !value.is_empty() && !value.contains("${"));
        Self(all.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Replaces each `${NAME}` that is one of these.
    pub(super) fn fill(&self, value: &mut Value) {
        match value {
            Value::Object(object) => object.values_mut().for_each(|value| self.fill(value)),
            Value::Array(items) => items.iter_mut().for_each(|value| self.fill(value)),
            Value::String(text) => *text = self.filled(text),
            _ => {}
        }
    }

    pub(super) fn filled(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once('}').and_then(|(name, rest)| Some((self.0.get(name)?, rest)));
            match known.filter(|(value, _)| filled.len() + value.len() <= text.len() + MAX_GROWTH) {
                Some((value, rest)) => filled.extend([value.as_str(), rest]),
                None => filled.extend(["${", part]),
            }
        }
        filled
    }
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().split_once('=').filter(|(name, _)| !name.starts_with('#'))?;
    let (name, value) = (name.trim_start_matches("export ").trim(), value.trim());
    let quoted =
        ['"', '\'', '`'].into_iter().find_map(|quote| value.strip_prefix(quote)?.split(quote).next());
    Some((name, quoted.or(value.split('#').next())?.trim()))
}

#[derive(Default)]
pub(super) struct Secrets(BTreeSet<(Reverse<usize>, String)>);

impl Secrets {
    pub(super) fn is_name_of_one(name: &str) -> bool {
        let name = name.trim().to_lowercase();
        let is_of_session = name.ends_with("sessionkey") || name == "mainkey";
        let ends_so = WORDS.iter().any(|word| name.ends_with(word)) || name.ends_with("auth");
        matches!(name.as_str(), "access" | "refresh") || (ends_so && !is_of_session)
    }

    pub(super) fn learn(&mut self, text: &str) {
        // What follows a scheme such as `Bearer` is the secret.
        let secret = text.trim().strip_prefix("Bearer ").unwrap_or(text).trim();
        if let Some(name) = variable_named(secret) {
            return self.learn_from_environment(name);
        }
        for (name, _) in secret.split("${").skip(1).filter_map(|part| part.split_once('}')) {
            self.learn_from_environment(name);
        }
        if !secret.contains("${") {
            self.keep(secret);
        }
    }

    /// The config only names it, but a transcript may hold its value.
    fn learn_from_environment(&mut self, name: &str) {
        std::env::vars_os()
            .filter(|(other, _)| other == name)
            .for_each(|(_, value)| self.keep(value.to_string_lossy().trim()));
    }

    /// Also as JSON writes it, since a call's arguments stay in that form.
    fn keep(&mut self, secret: &str) {
        let quoted = Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]]
            .into_iter()
            .filter(|_| !SecretString::is_placeholder(secret))
        {
            self.0.insert((Reverse(form.len()), form.into()));
        }
    }

    pub(super) fn search_variable(&mut self, name: &str, value: &str) {
        let name = name.to_uppercase();
        let is_place = ["_PATH", "_FILE", "_DIR"].iter().any(|end| name.ends_with(end))
            && value.starts_with(['/', '~', '.']);
        if !is_place && (Self::is_name_of_one(&name) || name.split('_').any(|part| PARTS.contains(&part))) {
            value.split(',').chain([value]).for_each(|secret| self.learn(secret));
        }
        self.search_url(value);
    }

    fn search_url(&mut self, text: &str) {
        let Ok(url) = url::Url::parse(text) else { return };
        url.password().iter().for_each(|password| self.learn(password));
        url.query_pairs()
            .filter(|(name, _)| Self::is_name_of_one(name))
            .for_each(|(_, value)| self.learn(&value));
    }

    pub(super) fn forget(&mut self, word: &str) {
        self.0.retain(|(_, secret)| !secret.eq_ignore_ascii_case(word));
    }

    /// By the names of their settings.
    pub(super) fn search(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.search_url(text),
            Value::Array(items) => {
                // A program's arguments, such as `--token`, `X`.
                let pairs = items
                    .windows(2)
                    .filter_map(|pair| pair[0].as_str()?.strip_prefix("--").zip(pair[1].as_str()));
                let joined =
                    items.iter().filter_map(|item| item.as_str()?.strip_prefix("--")?.split_once('='));
                pairs
                    .chain(joined)
                    .filter(|(flag, _)| Self::is_name_of_one(flag))
                    .for_each(|(_, secret)| self.learn(secret));
                items.iter().for_each(|item| self.search(item));
            }
            Value::Object(_) if value.word("source") == "env" => {
                value.text("id").iter().for_each(|name| self.learn_from_environment(name))
            }
            Value::Object(object) => {
                for (name, value) in object {
                    match value.as_str() {
                        // A provider's `auth` is a mode, such as `api-key`.
                        Some(text) if Self::is_name_of_one(name) && name != "auth" => self.learn(text),
                        _ => self.search(value),
                    }
                    // Those of an MCP server, or of a skill.
                    let variables = value.as_object().filter(|_| name.eq_ignore_ascii_case("env"));
                    for (name, value) in variables.into_iter().flatten() {
                        self.search_variable(name, value.as_str().unwrap_or_default());
                    }
                }
            }
            _ => {}
        }
    }

    /// Longest first, since one may begin with another.
    pub(super) fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, secret)| secret.as_str())
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.all().any(|secret| text.contains(secret))
    }

    pub(super) fn redacted(&self, text: &str) -> String {
        self.all().fold(text.into(), |text: String, secret| text.replace(secret, "[redacted]"))
    }
}

/// In place of a key OpenClaw takes `$NAME`, or a bare name that sounds like one.
pub(super) fn variable_named(text: &str) -> Option<&str> {
    let bare = Some(text).filter(|_| ["_KEY", "_TOKEN"].iter().any(|end| text.ends_with(end)));
    let name =
        text.strip_prefix('$').filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase())).or(bare)?;
    name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_').then_some(name)
}
