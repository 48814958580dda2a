//! Reads AWS's binary event stream, in which Bedrock replies.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use bytes::BytesMut;
use reqsign_core::hash::base64_decode;
use serde_json::{Value, json};

use crate::providers::json::text;
use crate::{ErrorClass, ModelError};

#[derive(Default)]
pub(crate) struct EventStream {
    decoder: MessageFrameDecoder,
    unread: BytesMut,
}

impl EventStream {
    /// Returns a server-sent event for each frame that these bytes complete.
    pub(super) fn convert(&mut self, chunk: &[u8]) -> Result<Vec<u8>, ModelError> {
        self.unread.extend_from_slice(chunk);
        let mut events = Vec::new();
        while let DecodedFrame::Complete(frame) =
            self.decoder.decode_frame(&mut self.unread).map_err(damaged)?
        {
            let header = |name: &str| {
                let header = frame.headers().iter().find(|header| header.name().as_str() == name)?;
                Some(header.value().as_string().ok()?.as_str())
            };
            let payload: Value = serde_json::from_slice(frame.payload()).unwrap_or_default();
            let data = match header(":event-type") {
                // This wraps an event of the model's own API.
                Some("chunk") => base64_decode(text(&payload["bytes"])).map_err(damaged)?,
                Some(kind) => json!({kind: payload}).to_string().into(),
                None => {
                    let kind = header(":exception-type").or(header(":error-code"));
                    let message = payload["message"].as_str().or(payload["Message"].as_str());
                    let message = message.or(header(":error-message"));
                    json!({"type": "error", "error": {"type": kind, "message": message}}).to_string().into()
                }
            };
            events.extend(b"data: ");
            // In JSON a line break can only be white space.
            events.extend(data.into_iter().filter(|byte| !b"\r\n".contains(byte)));
            events.extend(b"\n\n");
        }
        Ok(events)
    }
}

fn damaged(cause: impl std::fmt::Display) -> ModelError {
    ModelError::new(ErrorClass::Server, format!("the stream holds a damaged frame: {cause}"))
}
