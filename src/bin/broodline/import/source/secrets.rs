//! The variables that OpenClaw's directory sets, and every secret in it, imported or not, so that each can be redacted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use broodline::SecretString;
use serde_json::Value;

use super::json::Fields;

/// Expanding variables may add at most this many bytes to one setting.
const MAX_EXPANSION_BYTES: usize = 8 << 10;
const SECRET_SUFFIXES: [&str; 7] =
    ["key", "token", "secret", "password", "authorization", "cookie", "credentials"];
/// One of these, anywhere between the underscores of a variable's name, makes it a secret.
const SECRET_WORDS: [&str; 10] =
    ["KEY", "KEYS", "APIKEY", "TOKEN", "SECRET", "PASS", "PASSWD", "PASSWORD", "PAT", "AUTH"];

/// The variables of `.env` and the config's `env`. This process's own are never expanded, so each run has the same
/// result.
#[derive(Default)]
pub(crate) struct Variables(pub(crate) BTreeMap<String, String>);

impl Variables {
    pub(crate) fn new(dot_env: &str, config: &Value) -> Self {
        let inline = ["env", "env.vars"].into_iter().filter_map(|path| config.at(path).as_object()).flatten();
        let inline = inline.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?.trim())));
        let all = inline.chain(dot_env.lines().filter_map(parse_assignment));
        let all = all.filter(|(_, value)| !value.is_empty() && !value.contains("${"));
        Self(all.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Expands each `${NAME}` that is one of these, in every string of the value.
    pub(crate) fn expand_all(&self, value: &mut Value) {
        match value {
            Value::Object(object) => object.values_mut().for_each(|value| self.expand_all(value)),
            Value::Array(items) => items.iter_mut().for_each(|value| self.expand_all(value)),
            Value::String(text) => *text = self.expand(text),
            _ => {}
        }
    }

    pub(crate) fn expand(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once('}').and_then(|(name, rest)| Some((self.0.get(name)?, rest)));
            match known.filter(|(value, _)| expanded.len() + value.len() <= text.len() + MAX_EXPANSION_BYTES)
            {
                Some((value, rest)) => expanded.extend([value.as_str(), rest]),
                None => expanded.extend(["${", part]),
            }
        }
        expanded
    }
}

fn parse_assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().split_once('=').filter(|(name, _)| !name.starts_with('#'))?;
    let (name, value) = (name.trim_start_matches("export ").trim(), value.trim());
    let quoted =
        ['"', '\'', '`'].into_iter().find_map(|quote| value.strip_prefix(quote)?.split(quote).next());
    Some((name, quoted.or(value.split('#').next())?.trim()))
}

#[derive(Default)]
pub(crate) struct Secrets(BTreeSet<(Reverse<usize>, String)>);

impl Secrets {
    pub(crate) fn is_secret_name(name: &str) -> bool {
        let name = name.trim().to_lowercase();
        let is_of_session = name.ends_with("sessionkey") || name == "mainkey";
        let has_suffix = SECRET_SUFFIXES.iter().any(|word| name.ends_with(word)) || name.ends_with("auth");
        matches!(name.as_str(), "access" | "refresh") || (has_suffix && !is_of_session)
    }

    pub(crate) fn learn(&mut self, text: &str) {
        // What follows a scheme such as `Bearer` is the secret.
        let secret = text.trim().strip_prefix("Bearer ").unwrap_or(text).trim();
        if let Some(name) = variable_named(secret) {
            return self.learn_from_environment(name);
        }
        for (name, _) in secret.split("${").skip(1).filter_map(|part| part.split_once('}')) {
            self.learn_from_environment(name);
        }
        if !secret.contains("${") {
            self.insert(secret);
        }
    }

    /// The config only names the variable, but a transcript may hold its value.
    fn learn_from_environment(&mut self, name: &str) {
        if let Some((_, value)) = std::env::vars_os().find(|(other, _)| other == name) {
            self.insert(value.to_string_lossy().trim());
        }
    }

    /// Also adds the JSON-escaped form, since a tool call's arguments stay in that form.
    fn insert(&mut self, secret: &str) {
        if SecretString::is_placeholder(secret) {
            return;
        }
        let quoted = Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]] {
            self.0.insert((Reverse(form.len()), form.into()));
        }
    }

    pub(crate) fn search_variable(&mut self, name: &str, value: &str) {
        let name = name.to_uppercase();
        let is_path = ["_PATH", "_FILE", "_DIR"].iter().any(|end| name.ends_with(end))
            && value.starts_with(['/', '~', '.']);
        if !is_path
            && (Self::is_secret_name(&name) || name.split('_').any(|part| SECRET_WORDS.contains(&part)))
        {
            value.split(',').chain([value]).for_each(|secret| self.learn(secret));
        }
        self.search_url(value);
    }

    fn search_url(&mut self, text: &str) {
        let Ok(url) = url::Url::parse(text) else { return };
        if let Some(password) = url.password() {
            self.learn(password);
        }
        url.query_pairs()
            .filter(|(name, _)| Self::is_secret_name(name))
            .for_each(|(_, value)| self.learn(&value));
    }

    pub(crate) fn forget(&mut self, word: &str) {
        self.0.retain(|(_, secret)| !secret.eq_ignore_ascii_case(word));
    }

    /// Finds secrets in a value by the names of their settings.
    pub(crate) fn search(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.search_url(text),
            Value::Array(items) => {
                // These may be a program's arguments, such as `--token`, `X`.
                let pairs = items
                    .windows(2)
                    .filter_map(|pair| pair[0].as_str()?.strip_prefix("--").zip(pair[1].as_str()));
                let joined =
                    items.iter().filter_map(|item| item.as_str()?.strip_prefix("--")?.split_once('='));
                pairs
                    .chain(joined)
                    .filter(|(flag, _)| Self::is_secret_name(flag))
                    .for_each(|(_, secret)| self.learn(secret));
                items.iter().for_each(|item| self.search(item));
            }
            Value::Object(_) if value.word("source") == "env" => {
                if let Some(name) = value.text("id") {
                    self.learn_from_environment(name);
                }
            }
            Value::Object(object) => {
                for (name, value) in object {
                    match value.as_str() {
                        // A provider's `auth` is a mode, such as `api-key`.
                        Some(text) if Self::is_secret_name(name) && name != "auth" => self.learn(text),
                        _ => self.search(value),
                    }
                    // An MCP server or a skill may have variables of its own.
                    let variables = value.as_object().filter(|_| name.eq_ignore_ascii_case("env"));
                    for (name, value) in variables.into_iter().flatten() {
                        self.search_variable(name, value.as_str().unwrap_or_default());
                    }
                }
            }
            _ => {}
        }
    }

    /// Lists the secrets longest first, since one may begin with another.
    pub(crate) fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, secret)| secret.as_str())
    }

    pub(crate) fn appear_in(&self, text: &str) -> bool {
        self.all().any(|secret| text.contains(secret))
    }

    pub(crate) fn redacted(&self, text: &str) -> String {
        self.all().fold(text.into(), |text: String, secret| text.replace(secret, "[redacted]"))
    }
}

/// Returns the variable that stands for a key. OpenClaw accepts `$NAME`, or a bare name such as `X_KEY`.
pub(crate) fn variable_named(text: &str) -> Option<&str> {
    let bare = Some(text).filter(|_| ["_KEY", "_TOKEN"].iter().any(|end| text.ends_with(end)));
    let name =
        text.strip_prefix('$').filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase())).or(bare)?;
    name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_').then_some(name)
}
