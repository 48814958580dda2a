//! The page's files, built into the binary. They hold no data, so they take no token.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

use super::Gateway;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/gateway/page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = include!("page/files.rs");

const PAGE_POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-src 'self'; frame-ancestors 'none'; \
    base-uri 'none'; form-action 'none'";
/// What an agent presents has an origin of its own, and can fetch nothing.
const FRAME_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data: blob:; font-src data:; frame-ancestors 'self'";

pub(super) fn routes() -> Router<Arc<Gateway>> {
    FILES.iter().fold(Router::new(), |router, &(name, text)| {
        let media_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let policy = if name == "frame.html" { FRAME_POLICY } else { PAGE_POLICY };
        let path = if name == "index.html" { "/".into() } else { format!("/page/{name}") };
        router.route(&path, get(([(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, policy)], text)))
    })
}
