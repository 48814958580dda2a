//! Keys that expire: a command that prints one, and an OAuth refresh token.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use broodline::providers::{OAuthRefresh, TokenCommand};
use broodline::store::Memory;
use broodline::{ErrorClass, Key, Supervisor};
use futures_util::future::join_all;
use serde_json::json;

use super::stage::{agent, play};
use crate::support::assert_contains;
use crate::support::model_server::oauth::{endpoint, rotating};
use crate::support::model_server::strict::{Mock, MockAction, MockReply, Wire};
use crate::support::rig::answer;

/// Twenty sessions at once, on a server that takes only the second token.
async fn crowd(key: Key) {
    let mock = Mock::start(Wire::Chat, |asked| match asked.key.as_str() {
        "access-2" => MockReply::text("done").into(),
        _ => MockAction::Refuse(401, "", "That token has expired"),
    })
    .await;
    let builder = Supervisor::builder(Memory::new()).lane("main", 20);
    let supervisor =
        builder.agent("main", agent(mock.provider("p").keys([key]).model("m"))).start().await.unwrap();
    let run = async |_| answer(&supervisor.spawn("main", "task").await.unwrap()).await;
    assert_eq!(join_all((0..20).map(run)).await, ["done"; 20]);
}

#[tokio::test]
async fn a_command_runs_once_for_each_token_however_many_sessions_wait() {
    let folder = tempfile::tempdir().unwrap();
    crowd(Key::expiring(TokenCommand::new("echo >> runs; echo access-$(grep -c '' runs)", folder.path())))
        .await;
    assert_eq!(fs::read_to_string(folder.path().join("runs")).unwrap(), "\n\n");
}

#[tokio::test]
async fn a_refresh_token_is_spent_once_however_many_sessions_wait_and_its_successor_is_saved() {
    let ((url, forms), folder) = (endpoint(rotating).await, tempfile::tempdir().unwrap());
    let file = folder.path().join("refresh");
    fs::write(&file, "refresh-0\r\n").unwrap();
    crowd(Key::expiring(OAuthRefresh::in_file(&url, &file).unwrap().client("app", None))).await;
    let form = |number| format!("grant_type=refresh_token&refresh_token=refresh-{number}&client_id=app");
    assert_eq!(*forms.lock(), [form(0), form(1)]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "refresh-2\n");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn sources_that_share_a_file_never_spend_the_same_refresh_token() {
    let ((url, forms), folder) = (endpoint(rotating).await, tempfile::tempdir().unwrap());
    let file = folder.path().join("refresh");
    fs::write(&file, "refresh-0").unwrap();
    let fetch = async |_| Key::expiring(OAuthRefresh::in_file(&url, &file).unwrap()).secret().await.unwrap();
    join_all((0..3).map(fetch)).await;
    let form = |number| format!("grant_type=refresh_token&refresh_token=refresh-{number}");
    assert_eq!(*forms.lock(), [0, 1, 2].map(form));
}

#[tokio::test]
async fn a_token_is_renewed_when_its_time_is_up_however_that_is_written() {
    for (lifetime, second) in [
        (json!(0), "access-2"),
        (json!("0"), "access-2"),
        (json!("3599"), "access-1"),
        (json!(3_599.5), "access-1"),
    ] {
        let (url, forms) = endpoint(move |number| {
            let (status, mut grant) = rotating(number);
            grant["expires_in"] = lifetime.clone();
            (status, grant)
        })
        .await;
        let key = Key::expiring(OAuthRefresh::new(&url, "refresh-0").unwrap());
        assert_eq!(key.secret().await.unwrap().expose_secret(), "access-1");
        assert_eq!(key.secret().await.unwrap().expose_secret(), second);
        assert!(forms.lock().iter().skip(1).all(|form| form.ends_with("=refresh-1")));
    }
}

#[tokio::test]
async fn a_blank_refresh_token_is_neither_saved_nor_sent() {
    let (url, forms) = endpoint(|_| (200, json!({"access_token": "access", "refresh_token": ""}))).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let key = Key::expiring(OAuthRefresh::in_file(&url, file.path()).unwrap());
    assert_contains(key.secret().await.unwrap_err(), &["is empty"]);
    fs::write(&file, "refresh-0").unwrap();
    key.secret().await.unwrap();
    assert_eq!((fs::read_to_string(&file).unwrap().as_str(), forms.lock().len()), ("refresh-0", 1));
}

#[tokio::test]
async fn only_a_refusal_of_the_refresh_token_blames_the_key() {
    let cases = [(400, ErrorClass::Auth), (503, ErrorClass::Overloaded), (429, ErrorClass::RateLimit)];
    for (status, class) in cases {
        let body = json!({"error": "no", "error_description": "Not refresh-0; try again in 7s"});
        let (url, _) = endpoint(move |_| (status, body.clone())).await;
        let error = Key::expiring(OAuthRefresh::new(&url, "refresh-0").unwrap()).secret().await.unwrap_err();
        assert_eq!(
            (error.class, error.retry_after.map(|hint| hint.as_secs())),
            (class, (status != 400).then_some(7))
        );
        assert_contains(error, &["Not [redacted]"]);
    }
}

#[tokio::test]
async fn a_command_that_prints_no_token_is_refused_and_not_quoted() {
    let commands = [
        "echo hunter2; exit 3",
        "echo hunter2 and more",
        "true",
        r#"echo '{"error":"hunter2"}'"#,
        r#"echo '{"access_token":""}'"#,
    ];
    for command in commands {
        let error = Key::expiring(TokenCommand::new(command, ".")).secret().await.expect_err(command);
        assert!(error.class == ErrorClass::Auth && !error.message.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_token_goes_as_a_bearer_on_every_api() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, |_| MockReply::text("done")).await;
        let key =
            Key::expiring(TokenCommand::new(r#"echo '{"access_token": "access-1", "expires_in": 60}'"#, "."));
        play(agent(mock.provider("p").keys([key]).model("m"))).await.answer();
        let headers = mock.last().headers;
        assert_eq!(headers["authorization"], "Bearer access-1");
        assert!(!headers.keys().any(|name| name.as_str().ends_with("api-key")), "{wire:?}");
    }
}
