//! A config on its way to being text.

use serde_json::Value;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::Secrets;

/// Only these are redacted, since a password that is a plain word may be part of a name or a path too.
const FREE_TEXT: [&str; 2] = ["description", "allow"];
const WIDTH: usize = 100;
/// The tables that come first.
const ORDER: [&str; 7] = ["providers", "models", "aliases", "limits", "lanes", "tools", "agents"];

#[derive(Default)]
pub(super) struct Sheet(Vec<Table>);

pub(super) struct Table {
    path: Vec<String>,
    rows: Vec<(String, Value)>,
}

impl Sheet {
    pub(super) fn table(&mut self, path: &[&str]) -> &mut Table {
        let index = self.0.iter().position(|table| table.path == path).unwrap_or_else(|| {
            self.0.push(Table { path: path.iter().map(|key| (*key).into()).collect(), rows: Vec::new() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Tables with nothing in them are left out.
    pub(super) fn text(mut self, secrets: &Secrets) -> String {
        self.0.sort_by_key(|table| {
            table.path.first().map(|name| ORDER.iter().position(|it| it == name).unwrap_or(ORDER.len()))
        });
        let mut text = String::new();
        for Table { path, rows } in self.0.iter().filter(|table| !table.rows.is_empty()) {
            let keys: Vec<_> = path.iter().map(|key| key.to_toml_key()).collect();
            text += &if keys.is_empty() { "\n".into() } else { format!("\n[{}]\n", keys.join(".")) };
            for (key, value) in rows {
                let key = key.as_str().to_toml_key();
                let value =
                    &if FREE_TEXT.contains(&key.as_str()) { redacted(value, secrets) } else { value.clone() };
                let line = format!("{key} = {}\n", inline(value));
                text += &match value {
                    Value::Array(items) if line.len() > WIDTH && items.iter().any(Value::is_object) => {
                        let lines: String =
                            items.iter().map(|item| format!("    {},\n", inline(item))).collect();
                        format!("{key} = [\n{lines}]\n")
                    }
                    _ => line,
                };
            }
        }
        text
    }
}

impl Table {
    /// `None` sets nothing.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        let value = value.into();
        if !value.is_null() {
            self.rows.retain(|(other, _)| other != key);
            self.rows.push((key.into(), value));
        }
        self
    }

    /// An empty one sets nothing.
    pub(super) fn list(&mut self, key: &str, items: Vec<impl Into<Value>>) -> &mut Self {
        self.set(key, Some(items).filter(|items| !items.is_empty()))
    }
}

fn redacted(value: &Value, secrets: &Secrets) -> Value {
    match value {
        Value::String(text) => secrets.redacted(text).into(),
        Value::Array(items) => items.iter().map(|item| redacted(item, secrets)).collect(),
        other => other.clone(),
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => text.to_toml_value(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", "))
        }
        Value::Object(object) => {
            let pairs = object.iter().filter(|(_, value)| !value.is_null());
            let pairs = pairs.map(|(key, value)| format!("{} = {}", key.to_toml_key(), inline(value)));
            format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
