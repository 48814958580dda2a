//! Collects a command's output in bounded memory.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD_BYTES: usize = 15_000;
const TAIL_BYTES: usize = 35_000;
/// A line that grows past this while its end has not been read is left out of the updates.
const MAX_LINE_BYTES: usize = 8_192;
const READ_BYTES: usize = 16_384;

/// The start and the end of a command's output, where the first error and the summary usually are.
#[derive(Default)]
pub(crate) struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
    partial_line: Vec<u8>,
    /// The start of the partial line was discarded, so the rest of it must be too.
    is_line_too_long: bool,
}

impl Output {
    /// Adds bytes, and returns the lines that they complete. Updates are whole lines, so that a key which is split
    /// between two reads is still redacted.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Option<String> {
        self.total += bytes.len();
        let (for_head, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(for_head);
        self.tail.extend(rest);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));

        let start = if self.is_line_too_long { bytes.iter().position(|byte| *byte == b'\n')? + 1 } else { 0 };
        self.is_line_too_long = false;
        self.partial_line.extend(&bytes[start..]);
        let Some(end) = self.partial_line.iter().rposition(|byte| *byte == b'\n') else {
            if self.partial_line.len() > MAX_LINE_BYTES {
                self.partial_line.clear();
                self.is_line_too_long = true;
            }
            return None;
        };
        Some(String::from_utf8_lossy(self.partial_line.drain(..=end).as_slice()).into_owned())
    }

    pub(crate) fn into_text(self) -> String {
        let Self { mut head, tail, total, .. } = self;
        let omitted = total - head.len() - tail.len();
        if omitted > 0 {
            head.extend(format!("\n[{omitted} bytes left out]\n").bytes());
        }
        head.extend(tail);
        String::from_utf8_lossy(&head).into_owned()
    }
}

/// Hands everything that comes out of a pipe to `on_chunk`, until it closes or fails.
pub(crate) async fn drain(mut pipe: impl AsyncRead + Unpin, mut on_chunk: impl FnMut(&[u8])) {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        on_chunk(&buffer[..count]);
    }
}
