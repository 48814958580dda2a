//! Collecting the settings of the new config, and rendering them as TOML.
//!
//! A repeated import compares its output with the file that exists, so the rendering must be stable.

use serde_json::Value;
use toml_edit::{Array, DocumentMut, Item};

use crate::import::source::secrets::Secrets;

/// Only these keys are redacted, since a password that is a plain word may also be part of a name or a path.
const FREE_TEXT_KEYS: [&str; 2] = ["description", "allow"];
const MAX_LINE_LENGTH: usize = 100;
/// These tables come first, and the others follow in order of creation.
const TABLE_ORDER: [&str; 7] = ["providers", "models", "aliases", "limits", "lanes", "tools", "agents"];

#[derive(Default)]
pub(crate) struct TomlOutput(Vec<Table>);

pub(crate) struct Table {
    path: Vec<String>,
    entries: Vec<(String, Value)>,
}

impl TomlOutput {
    pub(crate) fn table(&mut self, path: &[&str]) -> &mut Table {
        let index = self.0.iter().position(|table| table.path == path).unwrap_or_else(|| {
            self.0.push(Table { path: path.iter().map(|key| (*key).into()).collect(), entries: Vec::new() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Renders every table that is not empty.
    pub(crate) fn render(mut self, secrets: &Secrets) -> String {
        let rank =
            |name: &String| TABLE_ORDER.iter().position(|known| known == name).unwrap_or(TABLE_ORDER.len());
        self.0.sort_by_key(|table| table.path.first().map(rank));
        let mut document = DocumentMut::new();
        for (table, position) in self.0.iter().zip(0..) {
            let mut item = document.as_item_mut();
            for key in &table.path {
                item = item[key].or_insert(implicit_table());
            }
            let Some(target) = item.as_table_mut() else { continue };
            target.set_position(Some(position));
            for (key, value) in &table.entries {
                let secrets = FREE_TEXT_KEYS.contains(&key.as_str()).then_some(secrets);
                if let Some(mut value) = to_toml(value, secrets) {
                    wrap_if_long(key, &mut value);
                    target.insert(key, Item::Value(value));
                }
            }
        }
        document.to_string()
    }
}

impl Table {
    /// Sets a key, unless the value is `None`.
    pub(crate) fn set(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        let value = value.into();
        if !value.is_null() {
            self.entries.retain(|(other, _)| other != key);
            self.entries.push((key.into(), value));
        }
        self
    }

    /// Sets a key, unless the list is empty.
    pub(crate) fn list(&mut self, key: &str, items: Vec<impl Into<Value>>) -> &mut Self {
        self.set(key, Some(items).filter(|items| !items.is_empty()))
    }
}

/// An implicit table has a header only if it has values of its own.
fn implicit_table() -> Item {
    let mut table = toml_edit::Table::new();
    table.set_implicit(true);
    Item::Table(table)
}

/// Converts a value and redacts the secrets, if they are given. Nulls are left out.
fn to_toml(value: &Value, secrets: Option<&Secrets>) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))?,
        Value::String(text) => secrets.map_or_else(|| text.clone(), |secrets| secrets.redacted(text)).into(),
        Value::Array(items) => items.iter().filter_map(|item| to_toml(item, secrets)).collect(),
        Value::Object(object) => {
            object.iter().filter_map(|(key, value)| Some((key.as_str(), to_toml(value, secrets)?))).collect()
        }
    })
}

/// Puts each item of a long list of tables on its own line.
fn wrap_if_long(key: &str, value: &mut toml_edit::Value) {
    let is_long = format!("{key} = {value}").len() >= MAX_LINE_LENGTH;
    let has_tables = |items: &&mut Array| items.iter().any(toml_edit::Value::is_inline_table);
    if is_long && let Some(items) = value.as_array_mut().filter(has_tables) {
        for item in items.iter_mut() {
            item.decor_mut().set_prefix("\n    ");
        }
        items.set_trailing_comma(true);
        items.set_trailing("\n");
    }
}
