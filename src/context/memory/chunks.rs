//! Cuts a note into overlapping chunks. It goes from the start, so appending changes only the last one.

use std::ops::Range;

/// Sizes are in quarters of a token.
pub(super) const FULL_SIZE: usize = 400 * 4;
const OVERLAP: usize = 80 * 4;
/// A line that is too long for a chunk is split into pieces of this size.
const PIECE_SIZE: usize = OVERLAP / 2;

pub(super) struct Chunk<'a> {
    pub(super) first_line: usize,
    pub(super) last_line: usize,
    pub(super) text: &'a str,
}

/// A chunk as the index stores it, once for each distinct text.
pub(super) struct Passage {
    pub(super) id: i64,
    pub(super) size: u32,
}

/// A line, or a part of a very long one.
struct Piece {
    line: usize,
    bytes: Range<usize>,
    /// The piece's position in the note, in quarters of a token.
    span: Range<usize>,
}

pub(super) fn size(text: &str) -> usize {
    text.chars().map(size_of).sum()
}

/// Four ASCII characters make a token, or two of another alphabet, or one ideograph.
fn size_of(character: char) -> usize {
    character.len_utf8().next_power_of_two()
}

pub(super) fn cut(note: &str) -> Vec<Chunk<'_>> {
    let pieces = pieces(note);
    let mut chunks = Vec::new();
    let mut rest = pieces.as_slice();
    while let Some(first) = rest.first() {
        let count = rest.partition_point(|piece| piece.span.end - first.span.start <= FULL_SIZE);
        let last = &rest[count - 1];
        let text = note[first.bytes.start..last.bytes.end].trim_end();
        chunks.push(Chunk { first_line: first.line, last_line: last.line, text });
        let Some(next) = rest.get(count) else { break };
        // The overlap shrinks to fit the next piece, so every chunk has new text.
        let start = last.span.end.saturating_sub(OVERLAP).max(next.span.end.saturating_sub(FULL_SIZE));
        rest = &rest[rest.partition_point(|piece| piece.span.start < start)..];
    }
    chunks
}

/// Splits a note into pieces, omitting blank ones so that no chunk begins or ends with one.
fn pieces(note: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut byte = 0;
    let mut position = 0;
    for (line, mut rest) in (1..).zip(note.split_inclusive('\n')) {
        let is_long = size(rest) > FULL_SIZE;
        while !rest.is_empty() {
            let text;
            (text, rest) = rest.split_at(if is_long { piece_length(rest) } else { rest.len() });
            let bytes = byte..byte + text.len();
            let span = position..position + size(text);
            (byte, position) = (bytes.end, span.end);
            if !text.trim().is_empty() {
                pieces.push(Piece { line, bytes, span });
            }
        }
    }
    pieces
}

/// Returns the length of the next piece, which ends after a space if possible.
fn piece_length(text: &str) -> usize {
    let mut size = 0;
    let overflow = text.find(|character| {
        size += size_of(character);
        size > PIECE_SIZE
    });
    overflow.map_or(text.len(), |end| text[..end].rfind(' ').map_or(end, |space| space + 1))
}
