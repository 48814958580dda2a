//! Prepares untrusted text for a model's context.

/// Truncates a long text in the middle, and notes how much was removed.
pub(crate) fn clip(text: &str, bytes: usize) -> String {
    /// The space reserved for the note, so that clipping the result again changes nothing.
    const NOTE_BYTES: usize = 60;
    if text.len() <= bytes {
        return text.into();
    }
    let half = bytes.saturating_sub(NOTE_BYTES) / 2;
    let head = text.floor_char_boundary(half);
    let tail = text.ceil_char_boundary(text.len() - half);
    format!("{}\n[{} bytes left out to save room]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Wraps text in a tag and escapes any closing tag inside it. This limits prompt injection, because the text
/// cannot end its own block and pose as the runtime or the user.
pub(crate) fn fenced(tag: &str, text: &str) -> String {
    format!("<{tag}>\n{}\n</{tag}>", text.replace(&format!("</{tag}"), &format!("<\\/{tag}")))
}

/// Lists the first of some paths on one line. A control character in one is escaped, so that it cannot start another line.
pub(crate) fn listed(paths: &[String]) -> String {
    const MAX_LISTED: usize = 100;
    let escaped = |path: &String| match path.contains(char::is_control) {
        true => format!("{path:?}"),
        false => path.clone(),
    };
    let list = paths.iter().take(MAX_LISTED).map(escaped).collect::<Vec<_>>().join(", ");
    match paths.len().saturating_sub(MAX_LISTED) {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}
