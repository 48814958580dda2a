//! `$include`, by which a config is split over files.

use std::path::Path;

use serde_json::Value;

use super::Fault;
use super::json::{self, MAX_SMALL_BYTES};

const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 100;

/// Puts what each `$include` names in its place, with the keys beside it laid over that.
pub(super) fn resolve(value: &mut Value, file: &Path) -> Result<(), Fault> {
    Includes { room: MAX_SMALL_BYTES, files: 0 }.resolve(value, file, 0, 0)
}

struct Includes {
    /// The bytes that may yet be read.
    room: u64,
    files: usize,
}

impl Includes {
    fn resolve(&mut self, value: &mut Value, file: &Path, depth: usize, nesting: usize) -> Result<(), Fault> {
        if nesting > json::MAX_NESTING {
            return Err(Fault::new(
                file,
                format!("it is nested over the limit of {} levels", json::MAX_NESTING),
            ));
        }
        let named = value.as_object_mut().and_then(|object| object.remove("$include"));
        let mut inner = |value| self.resolve(value, file, depth, nesting + 1);
        match value {
            Value::Object(object) => object.values_mut().try_for_each(&mut inner)?,
            Value::Array(items) => items.iter_mut().try_for_each(&mut inner)?,
            _ => {}
        }
        let Some(named) = named else { return Ok(()) };
        let mut whole = Value::Null;
        for name in named.as_array().map_or(std::slice::from_ref(&named), Vec::as_slice) {
            let name = name
                .as_str()
                .ok_or_else(|| Fault::new(file, "`$include` must be a path, or a list of them"))?;
            self.files += 1;
            if depth == MAX_DEPTH || self.files > MAX_FILES {
                let cause =
                    format!("`$include` is over the limit of {MAX_DEPTH} levels or {MAX_FILES} files");
                return Err(Fault::new(file, cause));
            }
            let path = file.with_file_name(name.trim());
            let text = json::read_text(&path, MAX_SMALL_BYTES)?.ok_or_else(|| {
                Fault::new(file, format!("it includes {}, which is missing", path.display()))
            })?;
            self.room = self.room.checked_sub(text.len() as u64).ok_or_else(|| {
                Fault::new(file, format!("with what it includes, {}", json::too_large(MAX_SMALL_BYTES)))
            })?;
            let mut part =
                json::parse(&text).map_err(|(line, cause)| Fault::new(&path, cause).on_line(line))?;
            self.resolve(&mut part, &path, depth + 1, nesting)?;
            merge(&mut whole, part);
        }
        if value.as_object().is_some_and(|beside| !beside.is_empty()) {
            merge(&mut whole, value.take());
        }
        *value = whole;
        Ok(())
    }
}

fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            over.into_iter().for_each(|(name, value)| merge(under.entry(name).or_insert(Value::Null), value))
        }
        (Value::Array(under), Value::Array(over)) => under.extend(over),
        (under, over) => *under = over,
    }
}
