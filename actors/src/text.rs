//! Making text from outside fit to show a model.

/// Keeps the start and the end of a long text, and says so.
pub(crate) fn clip(text: &str, bytes: usize) -> String {
    /// Room for the remark, so that clipping the result again changes nothing.
    const REMARK_BYTES: usize = 60;
    if text.len() <= bytes {
        return text.into();
    }
    let half = bytes.saturating_sub(REMARK_BYTES) / 2;
    let (head, tail) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    format!("{}\n[{} bytes left out to save room]\n{}", &text[..head], tail - head, &text[tail..])
}

/// Words that cannot close their fence, and go on as the runtime's or the user's.
pub(crate) fn fenced(tag: &str, text: &str) -> String {
    format!("<{tag}>\n{}\n</{tag}>", text.replace(&format!("</{tag}"), &format!("<\\/{tag}")))
}
