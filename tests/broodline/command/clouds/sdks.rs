//! The vendors' own SDKs read our mocks' streams, and their requests are compared with ours, for each API and cloud.

use axum::body::Body;
use axum::http::Response;
use serde_json::json;

use super::{bedrock, event_response, has_read_note, project};
use crate::support::model_server::recorder::{Recorded, Recorder, ollama_response};
use crate::support::model_server::strict::Wire;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Running;
use crate::support::skip;

fn any_api(asked: &Recorded) -> Response<Body> {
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
#[ignore = "needs the SDKs"]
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
