//! The `web_fetch` tool, which downloads a URL as readable text.

mod download;
mod encoding;
mod readable;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::download::{Download, MAX_BYTES, download};
use self::readable::{Mode, readable};
use super::excerpt::{DEFAULT_CHARS, excerpt};
use super::ssrf::{AddressRule, parse_url};
use crate::{Arguments, BoxError, Image, Tool, ToolContext, ToolDefinition, async_trait};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CHARS: usize = 100_000;
const ERROR_CHARS: usize = 2_000;

/// `web_fetch {url, extractMode, maxChars, offset}`: a page as readable text, or an image.
///
/// It sends a plain GET, runs no scripts and keeps no cookies. It uses no proxy, since a proxy would
/// choose the address in place of the [`AddressRule`].
#[derive(Debug, derive_more::Constructor)]
pub struct WebFetch {
    rule: AddressRule,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    url: String,
    extract_mode: Option<Mode>,
    max_chars: Option<usize>,
    offset: Option<usize>,
}

#[async_trait]
impl Tool for WebFetch {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("web_fetch", "Fetch a URL as readable text, or an image.")
    }

    fn replay_safe(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let parameters: Parameters = arguments.parse()?;
        let download = timeout(TIMEOUT, download(&self.rule, parse_url(&parameters.url, None)?)).await;
        let download = download.map_err(|_| format!("The fetch timed out after {TIMEOUT:?}."))??;
        let cx = cx.clone();
        spawn_blocking(move || show(&download, &parameters, &cx)).await?
    }
}

fn show(download: &Download, parameters: &Parameters, cx: &ToolContext) -> Result<String, BoxError> {
    let Download { url, status, body, .. } = download;
    let heading = format!("URL: {url}");
    let page = text_of(download, parameters.extract_mode.unwrap_or(Mode::Markdown));
    if !status.is_success() {
        let start: String = page.unwrap_or_default().0.chars().take(ERROR_CHARS).collect();
        return Err(format!("HTTP {status}.\n{}", excerpt(&heading, &start, 0, ERROR_CHARS)?).into());
    }
    let Some((text, is_cut)) = page else {
        let Some(media_type) = Image::media_type_of(body) else {
            let media_type = download.media_type().unwrap_or("of no stated type".into());
            return Err(format!("This is binary data ({media_type}), not text or an image.").into());
        };
        cx.attach(Image::new(body)?);
        return Ok(format!("[An image: {media_type}, {} bytes.]", body.len()));
    };
    let max = parameters.max_chars.filter(|max| *max > 0).unwrap_or(DEFAULT_CHARS).min(MAX_CHARS);
    let mut shown = excerpt(&heading, &text, parameters.offset.unwrap_or(0), max)?;
    if is_cut {
        shown += &format!("\n[The page is cut at {MAX_BYTES} bytes, and the rest cannot be fetched.]");
    }
    Ok(shown)
}

/// Returns the text and whether it was truncated, or `None` for a binary body. Servers mislabel files, so the bytes
/// decide.
fn text_of(download: &Download, mode: Mode) -> Option<(String, bool)> {
    let Download { url, content_type, body, .. } = download;
    if Image::media_type_of(body).is_some() || body.starts_with(b"%PDF-") {
        return None;
    }
    let is_html = match download.media_type() {
        Some(media_type) => matches!(media_type.as_str(), "text/html" | "application/xhtml+xml"),
        None => [&b"<!doctype html"[..], b"<html"].iter().any(|start| {
            body.trim_ascii_start().get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start))
        }),
    };
    let text = encoding::decode(&body[..body.len().min(MAX_BYTES)], content_type, is_html)?;
    let text = if is_html { readable(&text, url, mode, MAX_BYTES) } else { text };
    let is_cut = body.len() > MAX_BYTES || (is_html && text.len() > MAX_BYTES);
    Some((text, is_cut))
}
