//! What the file tools know about text: encodings, line endings, and characters that look alike.

pub(super) mod file;
pub(super) mod line_ends;
pub(super) mod lookalikes;
