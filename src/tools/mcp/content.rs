//! Converts an MCP result into what the model is shown.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::limits::MAX_IMAGES;
use crate::{BoxError, Image, ToolContext};

const MAX_BYTES: usize = 50_000;
const UNKNOWN: &str = "[Content of an unknown kind, which cannot be shown.]";

/// Returns the result's text, and attaches its images to the call.
pub(super) fn show(result: &CallToolResult, cx: &ToolContext) -> String {
    let mut images = 0;
    let mut attach = |base64: &str| match image(base64) {
        Ok(_) if result.is_error == Some(true) => "[An image, which an error cannot show.]".into(),
        Ok(_) if images == MAX_IMAGES => format!("[An image past the first {MAX_IMAGES}, not shown.]"),
        Ok(image) => {
            let note = format!("[An image: {}.]", image.media_type());
            images += 1;
            cx.attach(image);
            note
        }
        Err(why) => format!("[An image, not shown: {why}.]"),
    };
    let describe = |block: &ContentBlock| match block {
        ContentBlock::Text(block) => block.text.clone(),
        ContentBlock::Image(block) => attach(&block.data),
        ContentBlock::Audio(block) => format!("[Audio, which cannot be played: {}.]", block.mime_type),
        ContentBlock::ResourceLink(shared) => {
            format!("[A link to the resource {}: {}]", shared.name, shared.uri)
        }
        ContentBlock::Resource(block) => match &block.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[Resource {uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                let is_image = mime_type.as_ref().is_some_and(|name| name.starts_with("image/"));
                format!("[Resource {uri}]\n{}", if is_image { attach(blob) } else { blob_as_text(blob) })
            }
            _ => UNKNOWN.into(),
        },
        _ => UNKNOWN.into(),
    };
    let mut parts: Vec<String> = result.content.iter().map(describe).collect();
    let structured = result.structured_content.as_ref();
    let structured = structured.filter(|data| !data.is_null() && !parts.iter().any(|text| says(text, data)));
    parts.extend(structured.map(Value::to_string));
    match parts.join("\n") {
        text if text.trim().is_empty() => "[No output.]".into(),
        // Keys are redacted before the text is truncated, so that no part of one remains.
        text => cx.redacted(&text),
    }
}

pub(super) fn bounded(mut text: String) -> String {
    let whole = text.len();
    let kept = text.floor_char_boundary(MAX_BYTES);
    if kept < whole {
        text.replace_range(kept.., &format!("\n[Cut: these are the first {kept} of {whole} bytes.]"));
    }
    text
}

fn image(base64: &str) -> Result<Image, BoxError> {
    Ok(Image::new(&BASE64_STANDARD.decode(base64).map_err(|_| "it is not in base64")?)?)
}

fn blob_as_text(base64: &str) -> String {
    let text = BASE64_STANDARD.decode(base64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.filter(|text| !crate::text::is_binary(text.as_bytes()))
        .unwrap_or("[Binary, which cannot be shown.]".into())
}

/// Whether `text` repeats `data`. Most servers send both, often with the data wrapped in one field.
fn says(text: &str, data: &Value) -> bool {
    let wrapped =
        data.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    let parsed = serde_json::from_str::<Value>(text).ok();
    wrapped.into_iter().chain([data]).any(|data| data == text || Some(data) == parsed.as_ref())
}
