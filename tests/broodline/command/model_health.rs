//! `models`, `doctor`, and `resume` when no server is there.

use serde_json::{Value, json};

use super::model_config::{KEYED, project};
use crate::support::assert_contains;
use crate::support::model_server::Answer;
use crate::support::model_server::strict::{Mock, MockAction, MockReply, Wire};
use crate::support::project::KEY;

/// A provider's table, and the port that it names: ours, with nothing listening on it.
fn unreachable(name: &str) -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (format!("[providers.{name}]\nbase_url = \"http://{}/v1\"\n", socket.local_addr().unwrap()), socket)
}

#[tokio::test]
async fn models_lists_the_configs_and_the_servers_and_an_unknown_price_as_unknown() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::default()).await;
    let tables = "[aliases]\nmine = \"p/own\"\n[models.\"p/big\"]\ncontext_window = 9000\nprice = { input = 1.5, output = 6 }\n";
    let project = project(&["model = \"p/big\"\n", &mock.table("p"), KEYED, tables]);
    let listed: Value = serde_json::from_str(project.run(&["models", "--json"]).await.succeeded()).unwrap();
    let price = json!({"input": 1.5, "output": 6.0, "cache_read": null, "cache_write": null});
    let expected = json!([
        {"name": "p/big", "context_window": 9_000, "price": price, "roles": ["default"]},
        {"name": "p/extra", "context_window": 4_000, "price": null, "roles": []},
        {"name": "p/own", "context_window": null, "price": null, "roles": ["alias mine"]},
    ]);
    assert_eq!((&listed[0]["models"], &listed[0]["address"]), (&expected, &json!(mock.url)));
    assert_contains(
        project.run(&["models"]).await.succeeded(),
        &["key TEST_KEY: ok", "price 1.5 in, 6 out", "window unknown  price unknown  alias mine"],
    );
    project
        .run(&["models", "nobody"])
        .await
        .failed(2, &["no provider is named `nobody`", "one of: anthropic, azure,"]);
    assert!(mock.requests().is_empty() && !project.has_state());
}

#[tokio::test]
async fn the_health_of_each_key_is_shown_after_a_failure_and_no_key_is() {
    let mock = Mock::start(Wire::Anthropic, |asked| match asked.key.as_str() {
        KEY => MockReply::text("done").into(),
        "sk-spent-0001" => MockAction::Raw(Answer::error(402, "Nothing is left on sk-spent-0001")),
        _ => MockAction::Raw(Answer::error(429, "Try again in 50 minutes")),
    })
    .await;
    let keys = r#"keys = ["sk-spent-0001", "sk-busy-0002", "${TEST_KEY}", "sk-revoked-0004"]"#;
    let project = project(&["model = \"p/extra\"\n", &mock.table("p"), keys]);
    project.run(&["run", "task"]).await.succeeded();
    let (text, json) = (project.run(&["models"]).await, project.run(&["models", "--json"]).await);
    assert_contains(
        text.succeeded(),
        &[
            "key 1: rests for",
            "after billing",
            "after a rate limit on p/extra",
            "key TEST_KEY: ok",
            "key 4: refused",
        ],
    );
    let listed: Value = serde_json::from_str(json.succeeded()).unwrap();
    assert_eq!(listed[0]["keys"][0]["refusal"]["class"], "billing");
    assert_eq!(listed[0]["keys"][1]["limits"]["p/extra"]["strikes"], 1);
    let doctor = project.run(&["doctor"]).await;
    assert_contains(
        &doctor.stdout,
        &[
            "problem provider p, key 1: rests",
            "note    provider p, key 2: rests",
            "problem provider p, key 4",
        ],
    );
    assert_eq!(doctor.code, Some(1));
    for shown in [text, json, doctor] {
        assert!(!format!("{shown:?}").contains("sk-"), "{shown:?}");
    }
}

#[tokio::test]
async fn doctor_passes_a_sound_setup_on_every_api_and_changes_nothing() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, |_| MockReply::default()).await;
        let project = project(&["model = \"p/extro\"\n", &mock.table("p"), KEYED]);
        assert_contains(
            project.run(&["doctor"]).await.succeeded(),
            &["ok      config", "key TEST_KEY: lists 2 model(s)", "the nearest there is extra"],
        );
        assert!(mock.requests().is_empty() && !project.has_state());
    }
}

#[tokio::test]
async fn doctor_points_out_a_window_that_is_unknown_or_larger_than_the_servers() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::default()).await;
    let cases = [
        ("own", "", Some("p/own has no known window")),
        ("big", "", Some("p/big has a window of 4000")),
        ("big", "context_window = 4001", Some("p/big has a window of 4000")),
        ("big", "context_window = 4000", None),
    ];
    for (id, window, note) in cases {
        let project = project(&[&format!("model = \"p/{id}\"\n"), &mock.table("p"), KEYED, window]);
        let doctor = project.run(&["doctor"]).await;
        assert_eq!(doctor.succeeded().contains("set context_window"), note.is_some(), "{doctor:?}");
        assert_contains(&doctor.stdout, note.as_slice());
    }
}

#[tokio::test]
async fn doctor_names_every_problem_at_once() {
    let (down, _port) = unreachable("down");
    let top = "model = \"bare\"\nfallbacks = \"nobody/m\"\nworkspace = \"gone\"\n";
    let project = project(&[top, &down, &down.replace("down", "keyless"), "keys = \"${UNSET}\""]);
    project.write(".broodline/store.db", "no database".repeat(100));
    let doctor = project.run(&["doctor"]).await;
    assert_contains(
        &doctor.stdout,
        &["model `bare`", "workspace", "store.db", "provider down: cannot reach", "UNSET", "named `nobody`"],
    );
    assert_contains(&doctor.stderr, &["6 problem(s)"]);
    assert_eq!(doctor.code, Some(1));

    project.write("broodline.toml", "modle = 1");
    let doctor = project.run(&["doctor"]).await;
    assert_contains(&doctor.stdout, &["line 1", "did you mean `model`"]);
    assert_eq!(doctor.code, Some(2));
}

#[tokio::test]
async fn resume_leaves_a_tree_alone_until_one_of_its_servers_can_be_reached() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.number {
        0 => MockAction::Raw(Answer::hang()),
        _ => MockReply::text("done").into(),
    })
    .await;
    let project = project(&["model = \"p/m\"\n", &mock.table("p"), KEYED]);
    let run = project.start(&["run", "task"]);
    mock.asked(1).await;
    run.kill_9().await;

    let ((down, _port), log) = (unreachable("p"), async || {
        let id = project.rows().await[0]["id"].as_str().unwrap().to_owned();
        project.run(&["log", "--json", &id]).await.events()
    });
    let before = log().await;
    project.write("broodline.toml", &down);
    project.run(&["resume"]).await.failed(1, &["cannot reach", "is left as it is"]);
    assert_eq!(log().await, before);
    assert_contains(
        project.run(&["doctor"]).await.stdout,
        &["1 tree was interrupted; `broodline resume` finishes it"],
    );

    project
        .write("broodline.toml", ["fallbacks = \"spare/m\"\n", &down, &mock.table("spare"), KEYED].concat());
    assert_eq!(project.run(&["resume"]).await.succeeded(), "done");
}

#[tokio::test]
async fn doctor_checks_the_providers_of_pictures_and_embeddings() {
    let project = project(&["[images]\ngenerator = \"painter/g\"\n[memory]\nembeddings = \"indexer/e\"\n"]);
    let found = project.run(&["doctor"]).await;
    assert_contains(found.stdout, &["no provider is named `painter`", "no provider is named `indexer`"]);
}

#[tokio::test]
async fn a_failed_run_gives_the_keys_latest_refusal() {
    let is_first = std::sync::atomic::AtomicBool::new(true);
    let mock = Mock::start(Wire::Anthropic, move |_| {
        MockAction::Raw(if is_first.swap(false, std::sync::atomic::Ordering::SeqCst) {
            Answer::error(401, "Revoked yesterday")
        } else {
            Answer::error(403, "Closed in this region")
        })
    })
    .await;
    let project = project(&["model = \"p/extra\"\n", &mock.table("p"), r#"keys = ["${TEST_KEY}"]"#]);
    project.run(&["run", "task"]).await.failed(1, &["Revoked yesterday"]);
    let second = project.run(&["run", "task"]).await;
    second.failed(1, &["(auth): Closed in this region"]);
    assert!(!second.stderr.contains("Revoked yesterday"), "{second:?}");
}

#[tokio::test]
async fn a_refusal_that_the_server_repeats_is_one_problem() {
    let refuse = || MockAction::Raw(Answer::error(401, "We do not know sk-revoked-0004"));
    let mock = Mock::start(Wire::Anthropic, move |_| refuse()).await;
    let project = project(&["model = \"p/extra\"\n", &mock.table("p"), r#"keys = ["sk-revoked-0004"]"#]);
    project.run(&["run", "task"]).await.failed(1, &["no key left"]);
    let doctor = project.run(&["doctor"]).await;
    assert_eq!(doctor.stdout.matches("problem provider p").count(), 1, "{doctor:?}");
}
