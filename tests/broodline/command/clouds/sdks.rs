//! The vendors' own SDKs read our mocks' streams, and their requests are compared with ours, for each API and cloud.

use axum::body::Body;
use axum::http::Response;
use serde_json::json;

use super::{bedrock, event_response, has_read_note, project, run_with};
use crate::support::model_server::recorder::{Recorded, Recorder, ollama_response};
use crate::support::model_server::strict::Wire;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{KEY, Running};
use crate::support::skip;

fn any_api(asked: &Recorded) -> Response<Body> {
    // The ids in a reply come from this number, and must be the same for each client.
    let asked = &Recorded { number: has_read_note(asked).into(), ..asked.clone() };
    let call = json!({"function": {"name": "read", "arguments": {"path": "note.txt"}}});
    match asked.path.split('?').next().unwrap().rsplit(['/', ':']).next().unwrap() {
        "completions" => event_response(Wire::Chat, asked),
        "responses" => event_response(Wire::Responses, asked),
        "messages" | "streamRawPredict" => event_response(Wire::Anthropic, asked),
        "streamGenerateContent" => event_response(Wire::Gemini, asked),
        "chat" if has_read_note(asked) => ollama_response(&[json!({"content": "done"})]),
        "chat" => {
            ollama_response(&[json!({"thinking": "It is in the note."}), json!({"tool_calls": [call]})])
        }
        _ => bedrock::answer(asked),
    }
}

#[tokio::test]
async fn our_requests_differ_from_those_of_the_vendors_sdks_only_for_a_recorded_reason() {
    let Ok(python) = std::env::var("BROODLINE_TEST_PYTHON") else {
        return skip("set BROODLINE_TEST_PYTHON to a Python with tests/clients/requirements.txt");
    };
    let (mocks, project) = (Recorder::start(any_api).await, project());
    let plain = ModelServer::start(|_| Answer::calls(&[("read", json!({"path": "note.txt"}))])).await;
    let mut command = project.program(&python);
    command.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/vendors/compare.py")]);
    command.envs([
        ("MOCKS", &*mocks.url),
        ("PLAIN_MOCK", &plain.url),
        ("BROODLINE", env!("CARGO_BIN_EXE_broodline")),
    ]);
    let finished = Running::from(&mut command).finish().await;
    assert_eq!(finished.stdout, "passed\n", "{}", finished.stderr);
}

/// The betas are those that Claude Code asks for.
#[tokio::test]
async fn claude_4_is_asked_to_think_between_tool_calls_in_each_hosts_own_way() {
    const BETA: &str = "interleaved-thinking-2025-05-14";
    let (server, project) = (Recorder::start(any_api).await, project());
    let table = |name: &str| format!("[providers.{name}]\nbase_url = '{}'\nkeys = ['{KEY}']\n", server.url);
    project.write("broodline.toml", ["anthropic", "bedrock", "vertex"].map(table).concat());
    let variables = [("AWS_REGION", "eu-west-1"), ("GOOGLE_CLOUD_PROJECT", "mine")];
    for (model, level, expected) in [
        ("anthropic/claude-sonnet-4-5", "high", json!([BETA, null])),
        ("vertex/claude-opus-4-5@20251101", "high", json!([BETA, null])),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", "high", json!(["", [BETA]])),
        ("bedrock/global.anthropic.claude-haiku-4-5-20251001-v1:0", "high", json!(["", null])),
        ("anthropic/claude-sonnet-4-6", "high", json!(["", null])),
        ("anthropic/claude-sonnet-4-5", "off", json!(["", null])),
    ] {
        run_with(&project, &["run", "--model", model, "--thinking", level, "task"], &variables)
            .await
            .succeeded();
        let asked = server.last();
        assert_eq!(
            json!([asked.header("anthropic-beta"), asked.body["anthropic_beta"]]),
            expected,
            "{model}"
        );
    }
}
