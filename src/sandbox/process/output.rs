//! Collects a command's output in bounded memory.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD_BYTES: usize = 15_000;
const TAIL_BYTES: usize = 35_000;
/// A longer line is not shown as an update.
const MAX_LINE_BYTES: usize = 8_192;

/// The start and the end of a command's output, where the first error and the summary usually are.
#[derive(Default)]
pub(crate) struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
    open_line: Vec<u8>,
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

        self.open_line.extend(bytes);
        let Some(end) = self.open_line.iter().rposition(|byte| *byte == b'\n') else {
            if self.open_line.len() > MAX_LINE_BYTES {
                self.open_line.clear();
            }
            return None;
        };
        Some(String::from_utf8_lossy(self.open_line.drain(..=end).as_slice()).into_owned())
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

/// Hands everything that comes out of a pipe to `take`, until it closes or fails.
pub(crate) async fn drain(mut pipe: impl AsyncRead + Unpin, mut take: impl FnMut(&[u8])) {
    let mut buffer = vec![0; 16_384];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        take(&buffer[..count]);
    }
}
