//! The gateway's router inside an embedder's own.

use axum::Router;
use axum::routing::get;
use reqwest::Method;
use serde_json::json;

use super::{Home, Site, stop};
use crate::support::assert_contains;
use crate::support::served::{EventStream, TOKEN, path_of, send};

#[tokio::test]
async fn the_api_works_under_a_prefix_beside_the_embedders_routes() {
    let home = Home::new().await;
    let gateway = home.builder().await.start().await.unwrap();
    let router = Router::new().route("/", get("mine")).nest("/teams/{team}/agents", gateway.router());
    let site = Site::serve(router).await;
    let request = |method, path: &str| site.request(method, &format!("/teams/red/agents{path}"));
    let run =
        || send(request(Method::POST, "/api/runs").body(json!({"task": format!("say {TOKEN}")}).to_string()));

    let session = path_of(&run().await.ok());
    EventStream::of(request(Method::GET, &format!("{session}/events"))).await.rest().await;
    assert_eq!(send(request(Method::GET, &session)).await.ok()["result"], "[redacted]");
    assert_eq!(send(site.anonymous("/")).await.text, "mine");
    send(site.anonymous("/teams/red/agents/api/status")).await.refused(401, &["Authorization"]);
    send(site.anonymous("/teams/red/agents/api/runs")).await.refused(401, &["Authorization"]);
    assert_eq!(send(site.anonymous("/elsewhere")).await.status, 404);

    stop(gateway).await;
    assert_eq!(send(request(Method::GET, "/health")).await.status, 503);
    run().await.refused(503, &["shutting down"]);
}

#[tokio::test]
async fn the_dashboard_finds_its_files_under_a_prefix() {
    let home = Home::new().await;
    let gateway = home.builder().await.start().await.unwrap();
    let router = Router::new().nest("/a", gateway.router()).nest_service("/b", gateway.router());
    let site = Site::serve(router).await;
    for path in ["/a", "/b", "/b/"] {
        let response = site.anonymous(path).send().await.unwrap();
        let base = response.url().clone();
        let html = response.text().await.unwrap();
        assert_contains(&html, &["page/app.js"]);
        let links = html.split('"').filter(|value| value.starts_with("page/"));
        for link in links.chain(["page/vendor/markdown-it/markdown-it.js", "health"]) {
            let url = base.join(link).unwrap();
            assert_eq!(send(site.client.get(url.clone())).await.status, 200, "{url}");
        }
    }
    stop(gateway).await;
}

#[tokio::test]
async fn a_mounted_gateway_adopts_what_an_earlier_one_left() {
    let home = Home::new().await;
    let first = home.builder().await.start().await.unwrap();
    let site = Site::serve(first.router()).await;
    send(site.request(Method::POST, "/api/runs").body(json!({"task": "hang"}).to_string())).await.ok();
    home.model.asked("hang", 1).await;
    stop(first).await;

    let second = home.builder().await.start().await.unwrap();
    home.model.asked("hang", 2).await;
    stop(second).await;
}
