//! Serves the dashboard's files, which are built into the library. They hold no data, so they need no token.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/gateway/ui");
const INDEX: &str = include_str!("ui/index.html");

const HTML: &str = "text/html; charset=utf-8";
const DASHBOARD_POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-src 'self'; frame-ancestors 'none'; \
    base-uri 'none'; form-action 'none'";
/// What an agent presents has an origin of its own, and can fetch nothing.
const FRAME_POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data: blob:; font-src data:; frame-ancestors 'self'";

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    add_files(Router::new().route("/", get(index)).route("/index.html", get(index)), &FILES)
}

/// The dashboard's URLs are all relative, so that it works under any prefix. From `/prefix` they would resolve outside
/// the prefix, so that is redirected.
async fn index(OriginalUri(uri): OriginalUri) -> Response {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" | "index.html" => {
            ([(CONTENT_TYPE, HTML), (CONTENT_SECURITY_POLICY, DASHBOARD_POLICY)], INDEX).into_response()
        }
        prefix => Redirect::temporary(&format!("./{prefix}/index.html")).into_response(),
    }
}

fn add_files<S: Clone + Send + Sync + 'static>(router: Router<S>, dir: &'static Dir<'_>) -> Router<S> {
    let mut router = dir.dirs().fold(router, add_files);
    for file in dir.files() {
        let name = file.path().to_string_lossy();
        let (media_type, policy) = match name.rsplit('.').next() {
            _ if name == "frame.html" => (HTML, FRAME_POLICY),
            Some("css") => ("text/css; charset=utf-8", DASHBOARD_POLICY),
            Some("js") => ("text/javascript; charset=utf-8", DASHBOARD_POLICY),
            Some("svg") => ("image/svg+xml", DASHBOARD_POLICY),
            Some("txt") => ("text/plain; charset=utf-8", DASHBOARD_POLICY),
            _ => continue,
        };
        let headers = [(CONTENT_TYPE, media_type), (CONTENT_SECURITY_POLICY, policy)];
        router = router.route(&format!("/page/{name}"), get((headers, file.contents())));
    }
    router
}
