//! Azure, Bedrock and Vertex, set up by their usual variables. Every address, also each metadata server's, is a
//! recorder on loopback or is turned off.

mod azure;
mod bedrock;
mod sdks;
mod vertex;

use std::os::unix::fs::PermissionsExt;

use axum::body::Body;
use axum::http::Response;
use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::recorder::{Recorded, Recorder, json_response, respond};
use crate::support::model_server::strict::{Mock, MockReply, Wire, stream_for};
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Finished, KEY, Project, Running, UNATTENDED};

const NOTE: &str = "the gate code is plum";

/// A project with the file that each scripted model reads before it answers `done`.
fn project() -> Project {
    let project = Project::empty();
    project.write("note.txt", NOTE);
    project
}

fn has_read_note(asked: &Recorded) -> bool {
    asked.text.contains(NOTE)
}

async fn run_with(project: &Project, arguments: &[&str], variables: &[(&str, &str)]) -> Finished {
    Running::from(project.command(arguments).envs(variables.iter().copied())).finish().await
}

async fn ask(project: &Project, model: &str, variables: &[(&str, &str)]) -> Finished {
    run_with(project, &["run", "--model", model, "task"], variables).await
}

fn write_program(project: &Project, name: &str, script: &str) -> String {
    project.write(name, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(project.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    project.path(name).display().to_string()
}

#[track_caller]
fn assert_not_stored(project: &Project, secrets: &[&str]) {
    for file in std::fs::read_dir(project.state("")).unwrap() {
        let stored = std::fs::read(file.unwrap().path()).unwrap_or_default();
        let stored = String::from_utf8_lossy(&stored);
        secrets.iter().for_each(|secret| assert!(!stored.contains(secret), "{secret} is in the store"));
    }
}

fn reply(wire: Wire, asked: &Recorded) -> String {
    let call = MockReply::text("Reading.").and_call("read", json!({"path": "note.txt"}));
    let say = match has_read_note(asked) {
        true => MockReply::text("done"),
        // OpenAI shows no thinking in Chat Completions.
        false if wire == Wire::Chat => call,
        false => call.thinking("It is in the note."),
    };
    stream_for(wire, asked, &say)
}

fn event_response(wire: Wire, asked: &Recorded) -> Response<Body> {
    respond(200, "text/event-stream", reply(wire, asked))
}

#[tokio::test]
async fn no_command_looks_for_a_clouds_credentials_unless_one_of_its_models_is_named() {
    let metadata = Recorder::start(|_| json_response(404, json!({}))).await;
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    mock.need_no_key();
    let url = metadata.url.as_str();
    let variables = [
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "false"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", url),
        ("AWS_ENDPOINT_URL", url),
        ("AZURE_OPENAI_ENDPOINT", url),
        ("AZURE_TOKEN_CREDENTIALS", "prod"),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", url),
        ("GOOGLE_CLOUD_PROJECT", "mine"),
        ("GOOGLE_VERTEX_BASE_URL", url),
        ("NO_GCE_CHECK", "false"),
        ("GCE_METADATA_HOST", url.trim_start_matches("http://")),
    ];
    let project = project();
    for command in [&["init", "--base-url", &mock.url][..], &["doctor"], &["models"], &["run", "task"]] {
        run_with(&project, command, &variables).await.succeeded();
    }
    assert!(metadata.requests().is_empty(), "{:?}", metadata.requests());

    for (model, advice) in
        [("azure/m", "az login"), ("bedrock/m", "aws sso login"), ("vertex/m", "gcloud auth")]
    {
        let before = metadata.requests().len();
        ask(&project, model, &variables).await.failed(1, &["found no", advice]);
        assert!(metadata.requests().len() > before, "{model}");
    }
}

#[tokio::test]
async fn a_missing_or_malformed_address_is_refused_with_the_variable_to_set() {
    let cases = [
        ("azure/m", ("AZURE_OPENAI_API_KEY", KEY), "AZURE_OPENAI_ENDPOINT"),
        ("bedrock/m", ("AWS_PROFILE", ""), "AWS_REGION"),
        ("bedrock/m", ("AWS_REGION", "x.invalid/"), "is not the name of an AWS region"),
        ("vertex/m", ("GOOGLE_CLOUD_LOCATION", "global"), "GOOGLE_CLOUD_PROJECT"),
        ("vertex/m", ("GOOGLE_CLOUD_LOCATION", "x.invalid/"), "is not the name of a Google Cloud location"),
        ("vertex/m", ("GOOGLE_CLOUD_PROJECT", "../other"), "is not the name of a Google Cloud project"),
    ];
    for (model, variable, cause) in cases {
        ask(&project(), model, &[variable]).await.failed(2, &[cause]);
    }
}

#[tokio::test]
async fn tools_see_no_cloud_secret_in_a_variable_or_a_file() {
    let secrets = [
        ("AWS_SECRET_ACCESS_KEY", "aws-secret-0123456789"),
        ("AWS_SESSION_TOKEN", "aws-session-0123456789"),
        ("AZURE_CLIENT_SECRET", "azure-secret-0123456789"),
        ("GOOGLE_API_KEY", "google-key-0123456789"),
    ];
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[
            super::exec("env"),
            ("read", json!({"path": "copied.txt"})),
            ("read", json!({"path": "account.txt"})),
            ("read", json!({"path": ".azure/cache.txt"})),
            ("read", json!({"path": "passwords.txt"})),
            ("write", json!({"path": "profiles.txt", "content": "[default]"})),
        ]),
        _ => Answer::text("done"),
    })
    .await;
    let project = Project::new(&server, UNATTENDED);
    project.write("copied.txt", format!("a copy: {}", secrets.map(|(_, secret)| secret).join(" ")));
    project.write("account.txt", "in-a-hidden-file");
    project.write(".azure/cache.txt", "in-a-hidden-file");
    project.write("passwords.txt", "in-a-hidden-file");
    let files = [
        ("GOOGLE_APPLICATION_CREDENTIALS", "account.txt"),
        ("PGPASSFILE", "passwords.txt"),
        ("AWS_CONFIG_FILE", "profiles.txt"),
    ];
    run_with(&project, &["run", "task"], &[&secrets[..], &files].concat()).await.succeeded();
    assert!(!project.path("profiles.txt").exists());

    let told = server.requests().pop().unwrap().body.to_string();
    assert_contains(&told, &["PATH=", "a copy:"]);
    assert!(
        !told.contains("-0123456789") && !told.contains("in-a-hidden-file") && !told.contains("AWS_"),
        "{told}"
    );
    assert_not_stored(&project, &secrets.map(|(_, secret)| secret));
}

#[tokio::test]
async fn a_provider_with_a_clouds_name_may_still_be_a_compatible_server() {
    for name in ["azure", "bedrock", "vertex"] {
        let server = ModelServer::start(|_| Answer::text("done")).await;
        let project = project();
        project.write(
            "broodline.toml",
            format!("[providers.{name}]\nbase_url = '{}'\nkeys = ['{KEY}']", server.url),
        );
        assert_eq!(ask(&project, &format!("{name}/claude-sonnet-5"), &[]).await.succeeded(), "done");
        assert_eq!(server.requests()[0].key, KEY);
    }
}

#[tokio::test]
async fn a_region_or_a_location_selects_its_host() {
    // Nothing should be sent, and the proxy keeps it on this machine if it is.
    let proxy = Recorder::start(|_| json_response(403, json!({}))).await;
    let on_vertex = |host: &str, location: &str| {
        format!("{host}.googleapis.com/v1/projects/p/locations/{location}/publishers/google")
    };
    let cases = [
        ("bedrock", ("AWS_DEFAULT_REGION", "eu-west-1"), "bedrock-runtime.eu-west-1.amazonaws.com".into()),
        ("bedrock", ("AWS_REGION", "cn-north-1"), "bedrock-runtime.cn-north-1.amazonaws.com.cn".into()),
        ("vertex", ("CLOUD_ML_REGION", ""), on_vertex("aiplatform", "global")),
        ("vertex", ("CLOUD_ML_REGION", "eu"), on_vertex("aiplatform.eu.rep", "eu")),
        ("vertex", ("GOOGLE_CLOUD_LOCATION", "us-east5"), on_vertex("us-east5-aiplatform", "us-east5")),
    ];
    for (name, variable, address) in cases {
        let variables = [variable, ("GOOGLE_CLOUD_PROJECT", "p"), ("ALL_PROXY", &proxy.url)];
        let listed = run_with(&project(), &["models", "--json", name], &variables).await;
        assert_contains(listed.stdout, &[&format!("\"https://{address}\"")]);
    }
    assert!(proxy.requests().is_empty());
}
