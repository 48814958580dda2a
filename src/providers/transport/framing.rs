//! Turns the other framings of a stream into server-sent events, so that all streams share one reader and its limits.

#[cfg(feature = "clouds")]
mod aws;

use reqwest::header::{CONTENT_TYPE, HeaderMap};

use crate::ModelError;

pub(super) enum Framing {
    ServerSentEvents,
    /// One JSON value on each line. This says whether a line has begun.
    JsonLines(bool),
    #[cfg(feature = "clouds")]
    Aws(aws::EventStream),
}

impl Framing {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        match content_type.and_then(|value| value.split(';').next()).unwrap_or_default().trim() {
            "application/x-ndjson" => Self::JsonLines(false),
            #[cfg(feature = "clouds")]
            "application/vnd.amazon.eventstream" => Self::Aws(aws::EventStream::default()),
            _ => Self::ServerSentEvents,
        }
    }

    /// Takes the next bytes of the body, and returns the next bytes of the events.
    pub(super) fn convert<B: AsRef<[u8]> + From<Vec<u8>>>(&mut self, chunk: B) -> Result<B, ModelError> {
        match self {
            Self::ServerSentEvents => Ok(chunk),
            Self::JsonLines(is_in_line) => {
                let mut events = Vec::new();
                for piece in chunk.as_ref().split_inclusive(|byte| *byte == b'\n') {
                    if !*is_in_line {
                        events.extend(b"data: ");
                    }
                    events.extend(piece);
                    *is_in_line = !piece.ends_with(b"\n");
                    if !*is_in_line {
                        events.push(b'\n');
                    }
                }
                Ok(events.into())
            }
            #[cfg(feature = "clouds")]
            Self::Aws(stream) => stream.convert(chunk.as_ref()).map(B::from),
        }
    }
}
