//! Images that accompany tasks and tool results.

use std::sync::Arc;

use base64::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::limits::MAX_IMAGE_BYTES;

/// An image in one of the formats that every provider accepts.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, derive_more::Debug)]
#[debug("Image({:?})", self.media_type)]
pub struct Image {
    media_type: String,
    base64: Arc<str>,
}

impl Image {
    /// Creates an image from a PNG, JPEG, GIF or WebP file of up to [`MAX_IMAGE_BYTES`].
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let media_type = Self::media_type_of(bytes)
            .ok_or_else(|| Error::Invalid("an image must be PNG, JPEG, GIF or WebP".into()))?;
        if bytes.len() > MAX_IMAGE_BYTES {
            return Err(Error::Invalid(format!(
                "the image is over the limit of {MAX_IMAGE_BYTES} bytes; scale it down"
            )));
        }
        Ok(Self {
            media_type: media_type.into(),
            base64: base64::prelude::BASE64_STANDARD.encode(bytes).into(),
        })
    }

    /// Detects the media type from a file's first bytes. Returns `None` unless [`new`](Self::new) accepts the
    /// format.
    pub fn media_type_of(start: &[u8]) -> Option<&'static str> {
        match start {
            [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
            [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }

    /// The media type, such as `image/png`.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The image's bytes in base64.
    pub fn base64(&self) -> &str {
        &self.base64
    }
}
