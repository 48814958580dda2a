//! Explains a passage or a path that fails to match only because of look-alike characters.

use std::fmt::{Display, Write as _};
use std::path::{Component, Path, PathBuf};

use super::file::raw_byte;
use crate::BoxError;
use crate::sandbox::SandboxFile;

/// How much of a passage is shown.
const MAX_SHOWN_BYTES: usize = 4_000;

/// Checks a path that a model gave.
pub(crate) type Locate<'a> = &'a dyn Fn(&str) -> Result<Box<dyn SandboxFile>, BoxError>;

/// Appends the form that this character shares with those that look like it.
fn fold_into(folded: &mut String, c: char) {
    match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => {}
        '\u{fe00}'..='\u{fe0f}' | '\u{feff}' => {}
        '"' | '`' | '\u{2018}'..='\u{201f}' | '«' | '»' | '\u{2032}' | '\u{2033}' => folded.push('\''),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => folded.push('-'),
        // Unicode's table gives `l` for the letters that look like `I`.
        'I' => folded.push('l'),
        _ if c.is_whitespace() => folded.push(' '),
        _ if c.is_ascii() => folded.push(c),
        _ if c == char::REPLACEMENT_CHARACTER || raw_byte(c).is_some() => {
            folded.push(char::REPLACEMENT_CHARACTER)
        }
        _ => {
            let mut buffer = [0; 4];
            for part in
                icu_normalizer::DecomposingNormalizerBorrowed::new_nfkd().normalize_iter([c].into_iter())
            {
                if part.is_ascii() {
                    fold_into(folded, part);
                } else {
                    folded.extend(unicode_security::skeleton(part.encode_utf8(&mut buffer)));
                }
            }
        }
    }
}

fn fold_name(name: &str) -> String {
    let mut folded = String::new();
    name.chars().for_each(|c| fold_into(&mut folded, c));
    folded
}

/// In a passage, white space does not count at all.
fn fold_passage_char(folded: &mut String, c: char) {
    if !c.is_whitespace() {
        fold_into(folded, c);
    }
}

fn fold_passage(passage: &str) -> String {
    let mut folded = String::new();
    passage.chars().for_each(|c| fold_passage_char(&mut folded, c));
    folded
}

/// `actual` as a JSON string. Characters outside ASCII are escaped, unless the model typed them too.
fn as_json_string(actual: &str, typed: &str) -> String {
    let mut spelled = String::from('"');
    for c in actual.chars() {
        if let Some(byte) = raw_byte(c) {
            let _ = write!(spelled, "\\x{byte:02x}");
        } else if matches!(c, '"' | '\\' | '\n' | '\r' | '\t') {
            spelled.extend(c.escape_default());
        } else if !c.is_control() && (c.is_ascii() || (c.is_alphabetic() && typed.contains(c))) {
            spelled.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(spelled, "\\u{unit:04x}");
            }
        }
    }
    spelled + "\""
}

/// If `text` holds a passage that looks like `typed`, says where it is and exactly what it holds.
pub(crate) fn describe_passage(text: &str, typed: &str) -> Option<String> {
    let wanted = fold_passage(typed);
    if wanted.is_empty() {
        return None;
    }
    let folded_start = fold_passage(text).find(&wanted)?;
    let mut start = 0;
    let mut end = text.len();
    let mut folded_length = 0;
    let mut piece = String::new();
    for (offset, c) in text.char_indices() {
        if folded_length >= folded_start + wanted.len() {
            end = offset;
            break;
        }
        if folded_length <= folded_start {
            start = offset;
        }
        piece.clear();
        fold_passage_char(&mut piece, c);
        folded_length += piece.len();
    }
    let is_blank = |c: char| c.is_whitespace() && !matches!(c, '\r' | '\n');
    if typed.starts_with(char::is_whitespace) {
        start = text[..start].trim_end_matches(is_blank).len();
    }
    if typed.ends_with(char::is_whitespace) {
        end = text.len() - text[end..].trim_start_matches(is_blank).len();
    }

    let mut passage = &text[start..end];
    // Of a long passage, the part that matters begins at the first line that differs.
    if passage.len() > MAX_SHOWN_BYTES {
        let same = passage.split_inclusive('\n').zip(typed.trim_start_matches('\n').lines());
        let same = same.take_while(|(held, given)| held.trim_end_matches(['\r', '\n']) == *given);
        start += same.map(|(held, _)| held.len()).sum::<usize>();
        passage = &text[start..end];
    }
    let shown = &passage[..passage.floor_char_boundary(MAX_SHOWN_BYTES)];
    let line = text[..start].matches('\n').count() + 1;
    let advice = if shown.chars().any(|c| raw_byte(c).is_some()) {
        " (each \\x is a byte that is not UTF-8 and cannot be typed, so take a passage that lies between them)"
    } else {
        ""
    };
    Some(format!(
        "from line {line} the file has text that differs only in white space, quotes or look-alike characters; \
         as a JSON string it is {}{advice}",
        as_json_string(shown, typed)
    ))
}

/// The existing path that `path` was probably meant for, if `path` itself does not exist.
fn similar_path(locate: Locate<'_>, path: &str, fold: impl Fn(&str) -> String) -> Option<String> {
    // A refused path must not reveal the names beside it.
    locate(path).ok()?;
    let exists =
        |path: &Path| path.to_str().and_then(|path| locate(path).ok()).is_some_and(|target| target.exists());
    if exists(Path::new(path)) {
        return None;
    }
    let mut found = PathBuf::new();
    let mut has_changed = false;
    let mut components = Path::new(path).components();
    while let Some(component) = components.next() {
        let (Component::Normal(name), false) = (component, exists(&found.join(component))) else {
            found.push(component);
            continue;
        };
        let dir = if found.as_os_str().is_empty() { "." } else { found.to_str()? };
        // A directory above the workspace cannot be listed.
        let Ok(dir) = locate(dir) else {
            found.push(component);
            continue;
        };
        let wanted = fold(name.to_str()?);
        let mut names = dir.list().ok()?;
        names.sort();
        let mut names = names.iter().map(|name| name.trim_end_matches('/'));
        match names.find(|other| fold(other) == wanted && exists(&found.join(other))) {
            Some(similar) => {
                found.push(similar);
                has_changed = true;
            }
            None => {
                found.push(component);
                found.extend(components);
                break;
            }
        }
    }
    found.into_os_string().into_string().ok().filter(|_| has_changed)
}

/// The error of a file tool, with the path as the model wrote it and any existing path that looks the same.
pub(crate) fn explain_path(locate: Locate<'_>, path: &str, error: impl Display) -> BoxError {
    match similar_path(locate, path, |name| fold_name(&name.to_lowercase())) {
        Some(similar) => format!(
            "{path}: {error}. A name there differs only in letter case or look-alike characters; \
             as a JSON string the path is {}",
            as_json_string(&similar, path)
        )
        .into(),
        None => format!("{path}: {error}").into(),
    }
}

/// Refuses a new file whose path would look the same as one that exists, since that one was surely meant.
pub(crate) fn refuse_lookalike(locate: Locate<'_>, path: &str) -> Result<(), BoxError> {
    // Listing the directory for every plain name would make writing many files take quadratic time.
    if path.is_ascii() && !path.contains([' ', '\'', '"']) {
        return Ok(());
    }
    match similar_path(locate, path, fold_name) {
        Some(lookalike) if !lookalike.is_ascii() || !path.is_ascii() => Err(format!(
            "{path}: this does not exist, but a name there differs only in look-alike characters, so nothing was \
             written; as a JSON string that path is {}",
            as_json_string(&lookalike, path)
        )
        .into()),
        _ => Ok(()),
    }
}
