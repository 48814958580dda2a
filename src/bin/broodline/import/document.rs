//! A config that knows which of its settings have been read, so that all the rest can be listed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::Fault;
use super::json::{as_flag, as_number, member};

pub(super) struct Document {
    file: PathBuf,
    /// Of that file, without what it includes.
    text: String,
    value: Value,
    taken: RefCell<BTreeSet<Vec<String>>>,
    /// The first setting that was of the wrong type. Reading goes on as if it were not there.
    fault: RefCell<Option<Fault>>,
}

/// A place in a document, at which there may be nothing.
#[derive(Clone)]
pub(super) struct Node<'a> {
    document: &'a Document,
    path: Vec<String>,
    value: &'a Value,
}

impl Document {
    pub(super) fn new(file: PathBuf, text: String, value: Value) -> Self {
        Self { file, text, value, taken: RefCell::default(), fault: RefCell::default() }
    }

    pub(super) fn top(&self) -> Node<'_> {
        Node { document: self, path: Vec::new(), value: &self.value }
    }

    /// The largest parts of which nothing has been taken.
    pub(super) fn finish(&self) -> Result<Vec<String>, Fault> {
        let (taken, mut rest, mut open) = (self.taken.borrow(), Vec::new(), vec![self.top()]);
        while let Some(node) = open.pop() {
            let below = taken.range(node.path.clone()..).next().filter(|path| path.starts_with(&node.path));
            match below {
                Some(path) if *path == node.path => {}
                None if node.path.len() > usize::from(node.is_section()) => {
                    rest.extend(node.has_content().then(|| node.to_string()))
                }
                _ => open.extend(node.children().into_iter().rev()),
            }
        }
        self.fault.take().map_or(Ok(rest), Err)
    }
}

impl<'a> Node<'a> {
    /// By keys that are joined with dots, in any letter case.
    pub(super) fn get(&self, path: &str) -> Self {
        path.split('.').fold(self.clone(), |node, name| {
            if node.exists() && !node.value.is_object() {
                node.refuse("an object");
            }
            let found = member(node.value, name);
            found.map_or_else(|| node.child(name, &Value::Null), |(name, value)| node.child(name, value))
        })
    }

    /// This, or else the other. Both are looked at, so neither is left over.
    pub(super) fn or(self, other: Self) -> Self {
        if self.exists() {
            other.take();
            self
        } else {
            other
        }
    }

    pub(super) fn nothing(&self) -> Self {
        self.child("", &Value::Null)
    }

    pub(super) fn exists(&self) -> bool {
        !self.value.is_null()
    }

    /// Without taking it.
    pub(super) fn peek(&self) -> &'a Value {
        self.value
    }

    pub(super) fn take(&self) -> &'a Value {
        if self.exists() {
            self.document.taken.borrow_mut().insert(self.path.clone());
        }
        self.value
    }

    /// Its last key.
    pub(super) fn name(&self) -> &str {
        self.path.last().map_or("", |name| name.trim())
    }

    pub(super) fn text(&self) -> Option<String> {
        self.read("text", Value::as_str).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// One of these, in any letter case.
    pub(super) fn choice(&self, words: &[&'static str]) -> Option<&'static str> {
        self.read(&format!("one of {}", words.join(", ")), |value| {
            let given = value.as_str()?.trim();
            words.iter().copied().find(|word| word.eq_ignore_ascii_case(given))
        })
    }

    pub(super) fn number(&self) -> Option<f64> {
        self.read("a number", as_number)
    }

    pub(super) fn count(&self) -> Option<u32> {
        self.read("a whole number", |value| as_number(value).filter(|number| number.fract() == 0.0))
            .map(|number| number as u32)
    }

    pub(super) fn positive(&self) -> Option<u32> {
        self.count().filter(|count| *count > 0)
    }

    pub(super) fn flag(&self) -> Option<bool> {
        self.read("true or false", as_flag)
    }

    /// A list of names, or one alone.
    pub(super) fn names(&self) -> Option<Vec<String>> {
        self.read("a list of names", |value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let names: Vec<_> = items.iter().map(Value::as_str).collect::<Option<_>>()?;
            Some(names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect())
        })
    }

    /// Of an object or of a list.
    pub(super) fn members(&self) -> Vec<Self> {
        if self.exists() && !self.value.is_object() && !self.value.is_array() {
            self.refuse("an object or a list");
        }
        self.children()
    }

    pub(super) fn refuse(&self, expected: &str) {
        let Document { file, text, fault, .. } = self.document;
        fault.borrow_mut().get_or_insert_with(|| {
            let place = if self.path.is_empty() { "the file".into() } else { format!("`{self}`") };
            let stopped = Seek(&self.path).deserialize(&mut json5::Deserializer::from_str(text)).err();
            let line = stopped.and_then(|error| error.position()).map(|at| at.line + 1);
            Fault::new(file, format!("{place} must be {expected}")).on_line(line)
        });
    }

    fn read<T>(&self, expected: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let found = read(self.take());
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

    /// Whether its name alone would say that more is left than is.
    fn is_section(&self) -> bool {
        ["agents", "auth", "channels", "cron", "models", "skills", "tools"].contains(&self.name())
    }

    pub(super) fn has_content(&self) -> bool {
        match self.value {
            Value::Object(_) | Value::Array(_) => self.children().iter().any(Self::has_content),
            value => !value.is_null(),
        }
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path.join("."))
    }
}

/// Reads down to a place and fails there, since only an error says where the parser is.
struct Seek<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the place")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (name, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *name {
                map.next_value_seed(Seek(rest))
            } else {
                map.next_value::<IgnoredAny>().map(drop)
            }?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        for _ in 0..index.parse().unwrap_or(0) {
            list.next_element::<IgnoredAny>()?;
        }
        list.next_element_seed(Seek(rest))?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}
