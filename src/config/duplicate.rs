//! The message for a key or a table that is defined twice. The parser names neither the key nor its first place.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::error::line_at;

/// A key that no config has, as it is written and as it is read.
const MARKER: (&str, &str) = (r#""\u0000""#, "\0");

/// Returns a message if the text at `second` is a key that its table has already.
pub(super) fn explain(text: &str, second: Range<usize>) -> Option<String> {
    let assignment = format!("{} = 0", text.get(second.clone())?);
    let assignment = DeTable::parse(&assignment).ok()?;
    let name: &str = assignment.get_ref().keys().next()?.get_ref();

    // With the second key renamed, the first is its sibling in the parsed document.
    let renamed = [text.get(..second.start)?, MARKER.0, text.get(second.end..)?].concat();
    let (document, _) = DeTable::parse_recoverable(&renamed);
    let (mut path, table) = table_with_marker(document.get_ref())?;
    let (first, value) =
        table.iter().find(|(key, _)| key.get_ref() == name && key.span().start < second.start)?;
    path.push(name);

    let path = path.join(".");
    let lines = format!("on lines {} and {}", line_at(text, first.span().start), line_at(text, second.start));
    Some(if value.get_ref().is_table() {
        format!("[{path}] appears twice, {lines}; merge them")
    } else {
        format!("`{path}` appears twice, {lines}; keep one")
    })
}

/// Returns the table that has the marker, and the keys that lead to it.
fn table_with_marker<'a, 'i>(table: &'a DeTable<'i>) -> Option<(Vec<&'a str>, &'a DeTable<'i>)> {
    if table.keys().any(|key| key.get_ref() == MARKER.1) {
        return Some((Vec::new(), table));
    }
    table.iter().find_map(|(key, value)| {
        let (mut path, found) = match value.get_ref() {
            DeValue::Array(items) => {
                items.iter().find_map(|item| table_with_marker(item.get_ref().as_table()?))?
            }
            other => table_with_marker(other.as_table()?)?,
        };
        let name: &str = key.get_ref();
        path.insert(0, name);
        Some((path, found))
    })
}
