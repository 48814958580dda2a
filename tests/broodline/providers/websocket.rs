//! Responses over a WebSocket: continuing from the previous response, and falling back to SSE.

use broodline::{ErrorClass, Thinking};

use super::stage::{Played, agent, play, two_tool_turns};
use crate::support::model_server::Answer;
use crate::support::model_server::strict::{End, Mock, MockAction, MockRequest, Wire};

/// How each request came, and with how many items.
fn routes(mock: &Mock) -> Vec<(&'static str, usize)> {
    let how = |asked: &MockRequest| match asked.body.get("previous_response_id") {
        Some(_) => "chain",
        None if asked.is_by_socket() => "socket",
        None => "sse",
    };
    mock.requests().iter().map(|asked| (how(asked), asked.body["input"].as_array().unwrap().len())).collect()
}

async fn second_request_meets(
    act: impl Fn(&MockRequest) -> MockAction + Send + Sync + 'static,
) -> (Mock, Played) {
    let script =
        move |asked: &MockRequest| if asked.number == 1 { act(asked) } else { two_tool_turns(asked).into() };
    let mock = Mock::start(Wire::Socket, script).await;
    let model = mock.provider("p").keys(["sk-first", "sk-second"]).model("gpt-5.2");
    let played = play(agent(model).thinking(Thinking::Low)).await;
    assert_eq!(played.answer(), "done");
    assert_eq!(played.ran, ["a", "b", "c"]);
    (mock, played)
}

#[tokio::test]
async fn a_tool_loop_sends_only_its_new_items_on_one_socket() {
    let (mock, _) = second_request_meets(|asked| two_tool_turns(asked).into()).await;
    assert_eq!((routes(&mock), mock.upgrades()), (vec![("socket", 1), ("chain", 2), ("chain", 1)], 1));
}

#[tokio::test]
async fn a_stale_chain_or_a_closed_socket_is_replaced_without_a_failure() {
    let acts: [fn(&MockRequest) -> MockAction; 3] = [
        |_| MockAction::Refuse(400, "previous_response_not_found", "Forgotten"),
        |_| MockAction::Refuse(400, "websocket_connection_limit_reached", "Too old"),
        |_| MockAction::Raw(Answer::Stream(Vec::new())),
    ];
    for act in acts {
        let (mock, played) = second_request_meets(act).await;
        assert_eq!(routes(&mock), [("socket", 1), ("chain", 2), ("socket", 7), ("chain", 1)]);
        assert_eq!(played.failures(), []);
    }
}

#[tokio::test]
async fn another_key_starts_another_chain() {
    let (mock, played) = second_request_meets(|_| MockAction::Refuse(402, "", "Pay first")).await;
    assert_eq!(routes(&mock), [("socket", 1), ("chain", 2), ("socket", 7), ("chain", 1)]);
    assert_eq!((mock.last().key.as_str(), played.failures()), ("sk-second", vec![ErrorClass::Billing]));
}

#[tokio::test]
async fn after_a_socket_breaks_in_mid_reply_calls_go_by_sse() {
    let (mock, played) =
        second_request_meets(|asked| two_tool_turns(asked).ending(End::Dropped).into()).await;
    assert_eq!(routes(&mock), [("socket", 1), ("chain", 2), ("sse", 7), ("sse", 10)]);
    assert_eq!(played.failures(), [ErrorClass::Server]);
}

#[tokio::test]
async fn a_server_without_sockets_is_asked_for_one_only_once() {
    let mock = Mock::start(Wire::Socket, two_tool_turns).await;
    mock.refuse_upgrades();
    let played = play(agent(mock.model())).await;
    assert_eq!((played.answer(), played.failures()), ("done", vec![]));
    assert_eq!((routes(&mock), mock.upgrades()), (vec![("sse", 1), ("sse", 7), ("sse", 10)], 1));
}
