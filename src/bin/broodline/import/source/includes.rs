//! Resolving `$include`, by which a config is split over files.

use std::path::Path;

use serde_json::Value;

use super::json::{self, MAX_SMALL_BYTES};
use crate::import::error::Error;

const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 100;

/// Replaces each `$include` with the files that it names, and merges its sibling keys over them.
pub(crate) fn resolve(value: &mut Value, file: &Path) -> Result<(), Error> {
    Includes { bytes_left: MAX_SMALL_BYTES, files: 0 }.resolve(value, file, 0, 0)
}

struct Includes {
    bytes_left: u64,
    files: usize,
}

impl Includes {
    fn resolve(&mut self, value: &mut Value, file: &Path, depth: usize, nesting: usize) -> Result<(), Error> {
        if nesting > json::MAX_NESTING {
            let cause = format!("it is nested over the limit of {} levels", json::MAX_NESTING);
            return Err(Error::new(file, cause));
        }
        let named = value.as_object_mut().and_then(|object| object.remove("$include"));
        let mut inner = |value| self.resolve(value, file, depth, nesting + 1);
        match value {
            Value::Object(object) => object.values_mut().try_for_each(&mut inner)?,
            Value::Array(items) => items.iter_mut().try_for_each(&mut inner)?,
            _ => {}
        }
        let Some(named) = named else { return Ok(()) };
        let mut merged = Value::Null;
        for name in named.as_array().map_or(std::slice::from_ref(&named), Vec::as_slice) {
            let name = name
                .as_str()
                .ok_or_else(|| Error::new(file, "`$include` must be a path, or a list of them"))?;
            self.files += 1;
            if depth == MAX_DEPTH || self.files > MAX_FILES {
                let cause =
                    format!("`$include` is over the limit of {MAX_DEPTH} levels or {MAX_FILES} files");
                return Err(Error::new(file, cause));
            }
            let path = file.with_file_name(name.trim());
            let text = json::read_text(&path, MAX_SMALL_BYTES)?.ok_or_else(|| {
                Error::new(file, format!("it includes {}, which is missing", path.display()))
            })?;
            self.bytes_left = self.bytes_left.checked_sub(text.len() as u64).ok_or_else(|| {
                Error::new(file, format!("with what it includes, {}", json::too_large(MAX_SMALL_BYTES)))
            })?;
            let mut part = json::parse(&text).map_err(|error| error.in_file(&path))?;
            self.resolve(&mut part, &path, depth + 1, nesting)?;
            merge(&mut merged, part);
        }
        if value.as_object().is_some_and(|siblings| !siblings.is_empty()) {
            merge(&mut merged, value.take());
        }
        *value = merged;
        Ok(())
    }
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (name, value) in over {
                merge(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over),
        (base, over) => *base = over,
    }
}
