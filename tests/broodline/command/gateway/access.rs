//! Authentication, cross-site requests and the token.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{Fixture, fixture, scripted_server};
use crate::support::assert_contains;
use crate::support::project::Project;
use crate::support::served::{Served, TOKEN, send};

#[tokio::test]
async fn every_documented_route_but_health_needs_the_token() {
    let Fixture { served, server, .. } = &fixture("").await;
    assert_eq!(send(served.anonymous(Method::GET, "/health")).await.ok(), json!({"status": "ok"}));
    let document = served.get("/openapi.json").await.ok();
    let mut routes = vec![(Method::GET, "/openapi.json".to_owned()), (Method::GET, "/nothing".into())];
    for (path, item) in document["paths"].as_object().unwrap() {
        let method = if item["get"].is_object() { Method::GET } else { Method::POST };
        match item[method.as_str().to_lowercase()].get("security") {
            Some(_) => assert!(["/health", "/channels/{name}"].contains(&path.as_str())),
            None => routes.push((method, path.replace("{id}", "1"))),
        }
    }
    assert!(routes.len() > 20);
    for (method, path) in routes {
        let request = || served.anonymous(method.clone(), &path).body(r#"{"task": "t"}"#);
        send(request()).await.refused(401, &["Authorization"]);
        send(request().bearer_auth(&TOKEN[1..])).await.refused(401, &["wrong"]);
    }
    served.get("/nothing").await.refused(404, &["/openapi.json"]);
    served.get("/api/runs").await.refused(405, &["another method"]);
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_page_of_another_site_is_refused_even_with_the_token() {
    let Fixture { served, .. } = &fixture("").await;
    let from = |name: &str, value: &str| send(served.request(Method::GET, "/api/status").header(name, value));
    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        let answered = from(name, value).await;
        answered.refused(403, &["another site"]);
        assert!(!answered.headers.contains_key("access-control-allow-origin"));
    }
    from("origin", &served.url).await.ok();
    let page = send(served.anonymous(Method::GET, "/")).await;
    assert_contains(
        page.headers["content-security-policy"].to_str().unwrap(),
        &["default-src 'self'", "frame-ancestors 'none'"],
    );
}

#[tokio::test]
async fn a_token_is_made_once_kept_private_and_out_of_the_reach_of_agents() {
    let (server, _) = scripted_server().await;
    let project = Project::new(&server, "");
    let start = async || Served::by(&mut project.command(&["serve", "--listen", "0"])).await;
    let first = start().await.stop(Signal::TERM).await;
    let token = std::fs::read_to_string(project.state("token")).unwrap().trim().to_owned();
    assert_eq!(project.state("token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        token.len() >= 32
            && !first.stderr.contains(&token)
            && first.stderr.contains(project.state("token").to_str().unwrap())
    );

    let served = start().await;
    send(served.anonymous(Method::GET, "/api/status").bearer_auth(&token)).await.ok();
    project.write("copy", &token);
    let read = async |path: &str| {
        project.run(&["run", &format!("call read {}", json!({"path": path}))]).await.succeeded().to_owned()
    };
    assert_contains(read("copy").await, &["[redacted]"]);
    let hidden = read(project.state("token").to_str().unwrap()).await;
    assert!(!hidden.contains("[redacted]") && !hidden.contains(&token), "{hidden}");
}

#[tokio::test]
async fn a_bad_address_token_or_channel_stops_it_with_the_cause() {
    let Fixture { served, server, project, .. } = &fixture("").await;
    project.run(&["serve", "--listen", &served.url]).await.failed(1, &["cannot listen on 127.0.0.1:"]);
    project.run(&["serve", "--listen", "99999"]).await.failed(2, &["an address such as"]);
    let mut spaced = project.command(&["serve", "--listen", "0"]);
    crate::support::project::Running::from(spaced.env("BROODLINE_TOKEN", "a b"))
        .finish()
        .await
        .failed(2, &["BROODLINE_TOKEN", "no spaces"]);
    for (config, causes) in [
        ("[channels.a]\nreply_url = \"http://127.0.0.1\"", &["[channels.a]", "needs a `secret`"][..]),
        ("[channels.a]\nsecret = \"${NOT_SET}\"", &["`secret` needs the environment variable NOT_SET"]),
        ("[channels.a]\nsecret = \"short\"", &["16 bytes"]),
        ("[channels.a]\nsecret = \"0123456789abcdef\"", &["`reply_url`"]),
        ("[channels.API]", &["line 5", "is not api"]),
        ("[channels.a]\nqueue = \"later\"", &["line 6", "collect"]),
        ("[gateway]\nmax_unfinish = 1", &["line 6", "max_unfinished"]),
    ] {
        Project::new(server, config).run(&["serve", "--listen", "0"]).await.failed(2, causes);
    }
}
