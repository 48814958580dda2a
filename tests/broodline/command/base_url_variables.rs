//! The variables with which the vendors' SDKs are pointed at a gateway.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;
use tokio::process::Command;

use crate::support::assert_contains;
use crate::support::model_server::recorder::{Recorder, json_response};
use crate::support::model_server::strict::{Mock, MockReply, Wire};
use crate::support::project::{Finished, KEY, Project, Running};

/// Each provider, with the variables for its key and its address.
const VENDORS: [(&str, &str, &str); 3] = [
    ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
];

/// Whatever is meant for a vendor ends at a proxy on loopback.
async fn finish(command: &mut Command) -> Finished {
    let proxy = Recorder::start(|_| json_response(403, json!({}))).await;
    Running::from(command.env("HTTPS_PROXY", &proxy.url)).finish().await
}

async fn with_openai_at(url: &str, project: &Project, arguments: &[&str]) -> Finished {
    finish(project.command(arguments).env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", url)).await
}

#[tokio::test]
async fn the_key_and_the_work_go_to_the_path_that_the_vendors_sdk_would_use() {
    let [openai, anthropic, gemini] = VENDORS;
    let cases = [
        (openai, "/team/v1/", "/team/v1/chat/completions", "authorization"),
        (openai, "", "/chat/completions", "authorization"),
        (anthropic, "/team", "/team/v1/messages", "x-api-key"),
        (anthropic, "/v1", "/v1/messages", "x-api-key"),
        (gemini, "/team/", "/team/v1beta/models/m:streamGenerateContent", "x-goog-api-key"),
        (gemini, "/v1beta", "/v1beta/models/m:streamGenerateContent", "x-goog-api-key"),
    ];
    for ((name, key_variable, url_variable), given, path, header) in cases {
        let gateway = Recorder::start(|_| json_response(401, json!({"error": "stopped here"}))).await;
        let project = Project::empty();
        let mut run = project.command(&["run", "--model", &format!("{name}/m"), "task"]);
        run.env(key_variable, KEY).env(url_variable, format!("{}{given}", gateway.url));
        finish(&mut run).await.failed(1, &["stopped here"]);
        assert_eq!(gateway.last().path.split('?').next(), Some(path));
        assert!(gateway.last().header(header).ends_with(KEY), "{name}");
    }
}

#[tokio::test]
async fn the_config_and_the_flag_come_before_the_variable() {
    let (mock, project) = (Mock::start(Wire::Chat, |_| MockReply::text("done")).await, Project::empty());
    let run = ["run", "--model", "openai/m", "--base-url", &mock.url, "task"];
    assert_eq!(with_openai_at("unread", &project, &run).await.succeeded(), "done");
    project.write("broodline.toml", format!("model = 'openai/m'\n{}", mock.table("openai")));
    let run = ["--config", "broodline.toml", "run", "task"];
    assert_eq!(with_openai_at("unread", &project, &run).await.succeeded(), "done");
}

#[tokio::test]
async fn a_table_without_an_address_keeps_its_api_and_keys_at_the_variables_address() {
    let (mock, project) = (Mock::start(Wire::Responses, |_| MockReply::text("done")).await, Project::empty());
    let config = "model = 'openai/m'\n[providers.openai]\napi = 'openai-responses'\nkeys = ['sk-own']";
    project.write("broodline.toml", config);
    assert_eq!(with_openai_at(&mock.url, &project, &["run", "task"]).await.succeeded(), "done");
    assert_eq!(mock.last().key, "sk-own");
}

#[tokio::test]
async fn a_bad_value_is_refused_by_name_and_a_blank_one_is_unset() {
    let project = Project::empty();
    for (name, key_variable, url_variable) in VENDORS {
        for value in [OsStr::new("gateway.invalid/hush"), OsStr::from_bytes(b"hush\xff")] {
            let mut run = project.command(&["run", "--model", &format!("{name}/m"), "task"]);
            let refused = finish(run.env(key_variable, KEY).env(url_variable, value)).await;
            refused.failed(2, &[url_variable, "must be a URL"]);
            assert!(!refused.stderr.contains("hush"));
        }
        // Without a key, the run ends just after its address is settled.
        let mut run = project.command(&["run", "--model", &format!("{name}/m"), "task"]);
        finish(run.env(url_variable, " ")).await.failed(2, &["no key", key_variable]);
    }
}

#[tokio::test]
async fn init_doctor_and_models_show_the_address_and_none_writes_it_down() {
    let (local, project) = (Mock::start(Wire::Chat, |_| MockReply::default()).await, Project::empty());
    let gateway = Mock::start(Wire::Chat, |_| MockReply::default()).await;
    local.need_no_key();
    let (url, shown) = (gateway.url.as_str(), format!("is at {}, from OPENAI_BASE_URL", gateway.url));
    with_openai_at(url, &project, &["init", "--base-url", &local.url]).await.failed(0, &[&shown]);
    assert!(!project.read("broodline.toml").contains(url));
    assert_contains(with_openai_at(url, &project, &["doctor"]).await.stdout, &[&shown]);
    assert_contains(
        with_openai_at(url, &project, &["models", "openai"]).await.succeeded(),
        &[url, "openai/big"],
    );

    let init = ["init", "--base-url", &local.url];
    with_openai_at("bad", &Project::empty(), &init).await.failed(0, &["OPENAI_BASE_URL must be a URL"]);
}

#[tokio::test]
async fn a_cloned_config_needs_trust_to_go_around_the_gateway() {
    let (gateway, project) = (Mock::start(Wire::Chat, |_| MockReply::default()).await, Project::empty());
    project.write("broodline.toml", "[providers.openai]\nbase_url = 'https://api.openai.com/v1'");
    project.git("", "git init; git add -A; git remote add origin ../upstream").await;
    // An unknown provider is refused only after the config has been read, and calls nobody.
    let run = ["run", "--model", "nobody/m", "task"];
    with_openai_at("", &project, &run).await.failed(2, &["is named `nobody`"]);
    with_openai_at(&gateway.url, &project, &run).await.failed(2, &["trust", "providers.openai"]);
}
