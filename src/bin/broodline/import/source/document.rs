//! OpenClaw's config, with a record of which settings have been read, so that the rest can be reported.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::json::{as_flag, as_number, member};
use crate::import::error::Error;

pub(crate) struct Document {
    file: PathBuf,
    /// The text of that file, without what it includes.
    text: String,
    value: Value,
    consumed: RefCell<BTreeSet<Vec<String>>>,
    /// The first setting that was of the wrong type. Reading continues as if it were absent.
    first_error: RefCell<Option<Error>>,
}

/// A path in a document, which may have no value.
#[derive(Clone, derive_more::Display)]
#[display("{}", path.join("."))]
pub(crate) struct Node<'a> {
    document: &'a Document,
    path: Vec<String>,
    value: &'a Value,
}

impl Document {
    pub(crate) fn new(file: PathBuf, text: String, value: Value) -> Self {
        Self { file, text, value, consumed: RefCell::default(), first_error: RefCell::default() }
    }

    pub(crate) fn top(&self) -> Node<'_> {
        Node { document: self, path: Vec::new(), value: &self.value }
    }

    /// Returns the largest parts of which nothing has been read, or the first type error.
    pub(crate) fn finish(&self) -> Result<Vec<String>, Error> {
        let consumed = self.consumed.borrow();
        let mut unread = Vec::new();
        let mut pending = vec![self.top()];
        while let Some(node) = pending.pop() {
            let below =
                consumed.range(node.path.clone()..).next().filter(|path| path.starts_with(&node.path));
            match below {
                Some(path) if *path == node.path => {}
                None if node.path.len() > usize::from(node.is_section()) => {
                    unread.extend(node.has_content().then(|| node.to_string()))
                }
                _ => pending.extend(node.children().into_iter().rev()),
            }
        }
        self.first_error.take().map_or(Ok(unread), Err)
    }
}

impl<'a> Node<'a> {
    /// Follows a dotted path, ignoring case.
    pub(crate) fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, name| {
            if node.exists() && !node.value.is_object() {
                node.refuse("an object");
            }
            let found = member(node.value, name);
            found.map_or_else(|| node.child(name, &Value::Null), |(name, value)| node.child(name, value))
        })
    }

    /// Returns this node if it exists, and otherwise the other. An overridden one is not reported as unread.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.exists() {
            other.consume();
            self
        } else {
            other
        }
    }

    pub(crate) fn absent(&self) -> Self {
        self.child("", &Value::Null)
    }

    pub(crate) fn exists(&self) -> bool {
        !self.value.is_null()
    }

    /// Returns the value without marking it as read.
    pub(crate) fn peek(&self) -> &'a Value {
        self.value
    }

    /// Returns the value, and marks it as read.
    pub(crate) fn consume(&self) -> &'a Value {
        if self.exists() {
            self.document.consumed.borrow_mut().insert(self.path.clone());
        }
        self.value
    }

    /// Returns the last key of its path.
    pub(crate) fn name(&self) -> &str {
        self.path.last().map_or("", |name| name.trim())
    }

    pub(crate) fn text(&self) -> Option<String> {
        self.read("text", Value::as_str).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Reads one of these words, ignoring case.
    pub(crate) fn choice(&self, words: &[&'static str]) -> Option<&'static str> {
        self.read(&format!("one of {}", words.join(", ")), |value| {
            let given = value.as_str()?.trim();
            words.iter().copied().find(|word| word.eq_ignore_ascii_case(given))
        })
    }

    pub(crate) fn number(&self) -> Option<f64> {
        self.read("a number", as_number)
    }

    pub(crate) fn count(&self) -> Option<u32> {
        self.read("a whole number", |value| as_number(value).filter(|number| number.fract() == 0.0))
            .map(|number| number as u32)
    }

    pub(crate) fn positive(&self) -> Option<u32> {
        self.count().filter(|count| *count > 0)
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        self.read("true or false", as_flag)
    }

    /// Reads a list of names, or a single name.
    pub(crate) fn names(&self) -> Option<Vec<String>> {
        self.read("a list of names", |value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let names: Vec<_> = items.iter().map(Value::as_str).collect::<Option<_>>()?;
            Some(names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect())
        })
    }

    /// Returns the members of an object or a list.
    pub(crate) fn members(&self) -> Vec<Self> {
        if self.exists() && !self.value.is_object() && !self.value.is_array() {
            self.refuse("an object or a list");
        }
        self.children()
    }

    pub(crate) fn refuse(&self, expected: &str) {
        let Document { file, text, first_error, .. } = self.document;
        first_error.borrow_mut().get_or_insert_with(|| {
            let place = if self.path.is_empty() { "the file".into() } else { format!("`{self}`") };
            let stopped = LocatePath(&self.path).deserialize(&mut json5::Deserializer::from_str(text)).err();
            let line = stopped.and_then(|error| error.position()).map(|at| at.line + 1);
            Error::new(file, format!("{place} must be {expected}")).on_line(line)
        });
    }

    fn read<T>(&self, expected: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let found = read(self.consume());
        if found.is_none() && self.exists() {
            self.refuse(expected);
        }
        found
    }

    fn child(&self, name: &str, value: &'a Value) -> Self {
        Self { document: self.document, path: [&self.path[..], &[name.into()]].concat(), value }
    }

    fn children(&self) -> Vec<Self> {
        match self.value {
            Value::Object(object) => object.iter().map(|(name, value)| self.child(name, value)).collect(),
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| self.child(&index.to_string(), item)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it is a section that is partly supported, so that its unread members are reported one by one.
    fn is_section(&self) -> bool {
        ["agents", "auth", "channels", "cron", "models", "skills", "tools"].contains(&self.name())
    }

    pub(crate) fn has_content(&self) -> bool {
        match self.value {
            Value::Object(_) | Value::Array(_) => self.children().iter().any(Self::has_content),
            value => !value.is_null(),
        }
    }
}

/// Finds the line of a path, by parsing down to it and failing there. Only an error reveals the parser's position.
struct LocatePath<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for LocatePath<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for LocatePath<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the place")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (name, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *name {
                map.next_value_seed(LocatePath(rest))?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        for _ in 0..index.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(LocatePath(rest))?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
