//! An OAuth server on loopback.

use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// A token endpoint, and the forms that it was sent. `grant` takes the number of the request, from 1.
pub(crate) async fn endpoint(
    grant: impl Fn(usize) -> (u16, Value) + Clone + Send + Sync + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let forms = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&forms);
    let handler = async move |form: String| {
        seen.lock().push(form);
        let (status, body) = grant(seen.lock().len());
        (StatusCode::from_u16(status).unwrap(), body.to_string())
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let routes = axum::Router::new().route("/token", axum::routing::post(handler));
    tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    (url, forms)
}

/// Gives a new refresh token each time.
pub(crate) fn rotating(number: usize) -> (u16, Value) {
    (
        200,
        json!({"access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": 3_600}),
    )
}
