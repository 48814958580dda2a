//! Google Vertex: Gemini, Claude, and each kind of application default credentials.

use std::path::Path;

use axum::body::Body;
use axum::http::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::{ask, assert_not_stored, event_response, project, run_with};
use crate::support::model_server::recorder::{Recorded, Recorder, json_response};
use crate::support::model_server::strict::Wire;
use crate::support::project::Project;
use crate::support::{assert_contains, skip};

const GEMINI: &str = "vertex/gemini-3.8-flash";

fn vertex(asked: &Recorded) -> Response<Body> {
    event_response(
        if asked.path.ends_with(":streamRawPredict") { Wire::Anthropic } else { Wire::Gemini },
        asked,
    )
}

async fn token_service(lifetime: u32) -> Recorder {
    let token = move |number| json!({"access_token": format!("google-token-{number}"), "expires_in": lifetime, "token_type": "Bearer"});
    Recorder::start(move |asked| json_response(200, token(asked.number))).await
}

/// Leaves what `gcloud auth application-default login` does.
fn log_in(project: &Project, google: &Recorder) {
    let file = json!({
        "type": "authorized_user", "client_id": "gcloud", "client_secret": "of-gcloud", "refresh_token": "google-refresh",
        "quota_project_id": "billed", "token_uri": google.url,
    });
    project.write(".config/gcloud/application_default_credentials.json", file.to_string());
}

#[tokio::test]
async fn a_users_login_reaches_gemini_in_its_project_and_is_renewed() {
    let (server, google, project) = (Recorder::start(vertex).await, token_service(0).await, project());
    log_in(&project, &google);
    assert_eq!(ask(&project, GEMINI, &[("GOOGLE_VERTEX_BASE_URL", &server.url)]).await.succeeded(), "done");
    let asked = server.last();
    assert_eq!(
        asked.path,
        "/v1/projects/billed/locations/global/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
    );
    assert_eq!(
        (asked.header("authorization"), asked.header("x-goog-user-project")),
        ("Bearer google-token-1", "billed")
    );
    assert_contains(google.last().text, &["google-refresh"]);
    assert_not_stored(&project, &["google-token-", "google-refresh"]);
}

#[tokio::test]
async fn claude_and_gemini_each_follow_their_own_vendors_variables() {
    let (server, google, project) = (Recorder::start(vertex).await, token_service(3600).await, project());
    log_in(&project, &google);
    let of_claude = format!("{}/claude/v1", server.url);
    let variables = [
        ("GOOGLE_VERTEX_BASE_URL", server.url.as_str()),
        ("GOOGLE_CLOUD_PROJECT", "mine"),
        ("GOOGLE_CLOUD_LOCATION", "us-central1"),
        ("ANTHROPIC_VERTEX_BASE_URL", &of_claude),
        ("CLOUD_ML_REGION", "us-east5"),
    ];
    assert_eq!(ask(&project, "vertex/claude-sonnet-4-5@20250929", &variables).await.succeeded(), "done");
    let asked = server.last();
    assert_eq!(
        asked.path,
        "/claude/v1/projects/mine/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict"
    );
    let fields = ["anthropic_version", "stream", "model"].map(|name| &asked.body[name]);
    assert_eq!(
        (json!(fields), asked.header("authorization")),
        (json!(["vertex-2023-10-16", true, null]), "Bearer google-token-0")
    );

    ask(&project, GEMINI, &variables).await.succeeded();
    assert_contains(server.last().path, &["/v1/projects/mine/locations/us-central1/publishers/google/"]);
}

#[tokio::test]
async fn a_base_url_may_name_the_project_and_a_command_may_give_the_token() {
    let (server, project) = (Recorder::start(vertex).await, project());
    for end in ["", "/publishers/google"] {
        let url = format!("{}/v1/projects/p/locations/eu{end}", server.url);
        project.write(
            "broodline.toml",
            format!("[providers.vertex]\nbase_url = '{url}'\nkeys = [{{ command = 'echo printed' }}]"),
        );
        for (model, publisher) in [(GEMINI, "google"), ("vertex/claude-sonnet-5", "anthropic")] {
            ask(&project, model, &[]).await.succeeded();
            assert!(
                server
                    .last()
                    .path
                    .starts_with(&format!("/v1/projects/p/locations/eu/publishers/{publisher}/models/"))
            );
            assert_eq!(server.last().header("authorization"), "Bearer printed");
        }
    }
}

#[tokio::test]
async fn a_service_account_signs_its_assertion_with_its_key() {
    if !Path::new("/usr/bin/openssl").exists() {
        return skip("openssl is not on this machine");
    }
    let (server, google, project) = (Recorder::start(vertex).await, token_service(3600).await, project());
    project.git("", "openssl genpkey -algorithm RSA -out key.pem").await;
    let file = json!({
        "type": "service_account", "project_id": "its-own", "client_email": "robot@example.invalid",
        "private_key": project.read("key.pem"), "token_uri": google.url,
    });
    project.write("account.json", file.to_string());
    let variables =
        [("GOOGLE_VERTEX_BASE_URL", server.url.as_str()), ("GOOGLE_APPLICATION_CREDENTIALS", "account.json")];
    ask(&project, GEMINI, &variables).await.succeeded();
    assert_contains(server.last().path, &["/projects/its-own/"]);

    let form = google.last().text;
    let (signed, signature) = form.split_once("&assertion=").unwrap().1.rsplit_once('.').unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert_eq!(
        json!([claims["iss"], claims["scope"]]),
        json!(["robot@example.invalid", "https://www.googleapis.com/auth/cloud-platform"])
    );
    project.write("signed", signed);
    project.write("signature", BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap());
    project.git("", "openssl dgst -sha256 -prverify key.pem -signature signature signed").await;
}

#[tokio::test]
async fn the_machines_account_is_used_only_if_no_file_is_named() {
    let (server, metadata, project) = (Recorder::start(vertex).await, token_service(3600).await, project());
    let mut variables = vec![
        ("GOOGLE_VERTEX_BASE_URL", server.url.as_str()),
        ("GOOGLE_CLOUD_PROJECT", "mine"),
        ("NO_GCE_CHECK", "false"),
        ("GCE_METADATA_HOST", metadata.url.trim_start_matches("http://")),
    ];
    ask(&project, GEMINI, &variables).await.succeeded();
    assert_eq!(
        (metadata.last().header("metadata-flavor"), server.last().header("authorization")),
        ("Google", "Bearer google-token-0")
    );

    variables.push(("GOOGLE_APPLICATION_CREDENTIALS", "missing.json"));
    ask(&project, GEMINI, &variables).await.failed(1, &["cannot read missing.json"]);
    project.write("broodline.toml", format!("model = '{GEMINI}'"));
    assert_contains(run_with(&project, &["doctor"], &variables).await.stdout, &["cannot read missing.json"]);
    assert_eq!(metadata.requests().len(), 1);
}
