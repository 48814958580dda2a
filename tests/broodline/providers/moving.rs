//! A transcript moves between any two APIs in mid-task.

use broodline::{ErrorClass, Thinking};

use super::stage::{agent, change, play, two_tool_turns};
use crate::support::model_server::strict::{Mock, MockAction, MockReply, MockRequest, Wire};

fn down_after_two_turns(asked: &MockRequest) -> MockAction {
    if asked.results.len() < 3 {
        two_tool_turns(asked).into()
    } else {
        MockAction::Refuse(503, "", "Not now")
    }
}

fn one_more_turn(asked: &MockRequest) -> MockReply {
    if asked.results.len() == 3 { change("d").thinking("Mine.") } else { MockReply::text("done") }
}

#[tokio::test]
async fn every_api_accepts_what_every_other_began_and_no_tool_runs_twice() {
    for (from, to) in Wire::ALL.into_iter().flat_map(|from| Wire::ALL.map(|to| (from, to))) {
        let (first, second) =
            (Mock::start(from, down_after_two_turns).await, Mock::start(to, one_more_turn).await);
        let played = play(agent(first.model()).fallback(second.model()).thinking(Thinking::High)).await;
        let pair = format!("{from:?} to {to:?}");
        assert_eq!(second.take_refusals(), [""; 0], "{pair}");
        assert_eq!((played.answer(), played.failures()), ("done", vec![ErrorClass::Overloaded; 4]), "{pair}");
        assert_eq!(played.ran, ["a", "b", "c", "d"], "{pair}");
        let [moved, next] = &second.requests()[..] else { panic!("{pair}") };
        assert_eq!(moved.results, ["did a", "did b", "did c"], "{pair}");
        assert_eq!(moved.said, ["First these."], "{pair}");
        assert_eq!((moved.signatures, next.signatures), (0, 1), "{pair}");
    }
}

#[tokio::test]
async fn another_model_of_the_same_provider_is_sent_no_signature() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, move |asked| match asked.model == wire.model() {
            true => down_after_two_turns(asked),
            false => one_more_turn(asked).into(),
        })
        .await;
        let provider = mock.provider("p");
        let agent =
            agent(provider.model(wire.model())).fallback(provider.model(format!("{}-b", wire.model())));
        let played = play(agent.thinking(Thinking::High)).await;
        assert_eq!((played.answer(), mock.last().signatures), ("done", 1), "{wire:?}");
    }
}

#[tokio::test]
async fn another_models_calls_have_ids_from_gemini_3_on() {
    for (id, has_ids) in [("gemini-3-pro", true), ("gemini-2.5-pro", false)] {
        let script = |asked: &MockRequest| match asked.number {
            0 => two_tool_turns(asked).into(),
            _ => MockAction::Refuse(404, "model_not_found", "It is gone"),
        };
        let first = Mock::start(Wire::Chat, script).await;
        let gemini = Mock::start(Wire::Gemini, two_tool_turns).await;
        play(agent(first.model()).fallback(gemini.provider("g").model(id))).await.answer();
        let contents = &gemini.last().body["contents"];
        let (call, result) =
            (&contents[1]["parts"][1]["functionCall"], &contents[2]["parts"][0]["functionResponse"]);
        assert_eq!(
            (call["id"].is_string(), &call["name"], &call["id"]),
            (has_ids, &result["name"], &result["id"])
        );
    }
}
