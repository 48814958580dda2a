//! One suite, run on each wire API.

use std::time::Duration;

use broodline::{ErrorClass, EventKind, Image, Thinking};
use serde_json::json;

use super::stage::{agent, change, play, play_with, two_tool_turns};
use crate::support::assert_contains;
use crate::support::model_server::strict::{End, Mock, MockAction, MockReply, Wire};
use crate::support::model_server::{Answer, Piece};
use crate::support::rig::probe;

macro_rules! on_every_api {
    ($($test:ident,)+) => {$(
        mod $test {
            on_every_api!($test: chat Chat, responses Responses, socket Socket, anthropic Anthropic, gemini Gemini);
        }
    )+};
    ($test:ident: $($name:ident $wire:ident),+) => {$(
        #[tokio::test]
        async fn $name() {
            super::$test(super::Wire::$wire).await;
        }
    )+};
}

on_every_api! {
    text_is_streamed_and_its_tokens_are_counted,
    calls_survive_a_stream_that_is_split_at_every_byte,
    a_failed_call_and_blank_text_leave_a_valid_history,
    images_of_the_task_and_of_a_tool_are_shown,
    a_tool_image_that_the_model_refuses_is_left_out,
    thinking_is_streamed_and_its_signatures_go_back,
    thinking_that_no_longer_verifies_is_left_out,
    think_tags_become_thinking_except_in_code,
    a_call_in_a_cut_off_reply_does_not_run,
    a_reply_that_fails_or_breaks_off_is_asked_for_again,
    a_filtered_reply_ends_the_session,
    a_stalled_primary_gives_way_to_the_fallback,
    an_error_about_money_or_rate_causes_no_compaction,
    a_hint_in_a_refusal_is_obeyed,
}

async fn text_is_streamed_and_its_tokens_are_counted(wire: Wire) {
    let mock = Mock::start(wire, |_| MockReply::text("Grüße, 世界")).await;
    let played = play(agent(mock.model())).await;
    assert_eq!((played.answer(), played.streamed().0.as_str()), ("Grüße, 世界", "Grüße, 世界"));
    let (usage, written) = (played.usage, if wire == Wire::Gemini { 0 } else { 25 });
    assert_eq!(
        (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens),
        (100, 30, 60, written)
    );
    let asked = mock.last();
    assert_eq!(asked.is_by_socket(), wire == Wire::Socket);
    assert_eq!([asked.key, asked.model, asked.system], ["sk-mock-key", wire.model(), "Be brief."]);
    assert_eq!(asked.told, ["task"]);
    assert_eq!(asked.tools[..2], ["change", "camera"]);
}

async fn calls_survive_a_stream_that_is_split_at_every_byte(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => change("añb")
            .and_call("change", probe("日本\n\"語", 0))
            .and_call("change", probe("🦀", 0))
            .thinking("Süß")
            .split(),
        _ => MockReply::text("dône").split(),
    })
    .await;
    let played = play(agent(mock.model())).await;
    assert_eq!((played.answer(), played.failures()), ("dône", vec![]));
    assert_eq!(played.ran, ["añb", "日本\n\"語", "🦀"]);
    assert_eq!(mock.last().results, ["did añb", "did 日本\n\"語", "did 🦀"]);
}

async fn a_failed_call_and_blank_text_leave_a_valid_history(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => MockReply::text("\n\n").and_call("no_such_tool", json!({})),
        1 => MockReply::text(" \n").and_call("change", json!({"id": 7})).thinking("Hm."),
        2 => MockReply::default().thinking("Nothing to say."),
        _ => MockReply::text("done"),
    })
    .await;
    assert_eq!(play(agent(mock.model())).await.answer(), "done");
    assert_contains(mock.last().results.join("\n"), &["no_such_tool", "Bad arguments"]);
}

async fn images_of_the_task_and_of_a_tool_are_shown(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => MockReply::call("camera", json!({})).and_call("change", probe("a", 0)),
        _ => MockReply::text("done"),
    })
    .await;
    let image = Image::new(b"\x89PNG").unwrap();
    assert_eq!(play_with(agent(mock.model()), |spawn| spawn.image(image)).await.answer(), "done");
    assert_eq!(mock.last().images, ["data:image/png;base64,iVBORw==", "data:image/gif;base64,R0lGODlh"]);
}

async fn a_tool_image_that_the_model_refuses_is_left_out(wire: Wire) {
    let mock = Mock::start(wire, |asked| match (asked.number, asked.images.len()) {
        (0, _) => MockReply::call("camera", json!({})).into(),
        (_, 0) => MockReply::text("done").into(),
        _ => MockAction::Refuse(400, "", "This model cannot look at an image"),
    })
    .await;
    assert_eq!(play(agent(mock.model())).await.answer(), "done");
    assert_contains(&mock.last().results[0], &["cannot be shown"]);
}

async fn thinking_is_streamed_and_its_signatures_go_back(wire: Wire) {
    let mock = Mock::start(wire, two_tool_turns).await;
    let played = play(agent(mock.model()).thinking(Thinking::Medium)).await;
    assert_eq!(played.streamed(), ("First these.done".into(), "One.Two.Three.".into()));
    let is_logged =
        |kind: &EventKind| matches!(kind, EventKind::MessageEnd { thinking, .. } if thinking == "Two.");
    assert!(played.events.iter().any(is_logged));
    assert_eq!(mock.requests().iter().map(|asked| asked.signatures).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!(mock.last().said, ["First these."]);
}

async fn thinking_that_no_longer_verifies_is_left_out(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.signatures {
        0 => two_tool_turns(asked).into(),
        _ => MockAction::Refuse(400, "", "A signature does not match what came before it"),
    })
    .await;
    let played = play(agent(mock.model()).thinking(Thinking::Medium)).await;
    assert_eq!((played.answer(), played.failures()), ("done", vec![]));
    assert_eq!(played.ran, ["a", "b", "c"]);
}

async fn think_tags_become_thinking_except_in_code(wire: Wire) {
    let mock = Mock::start(wire, |_| {
        MockReply::text("<think>1 < 2</think>\n\nUse `<think>`.<thinking>é</thinking>").split()
    })
    .await;
    let played = play(agent(mock.model())).await;
    assert_eq!(played.answer(), "Use `<think>`.");
    assert_eq!(played.streamed(), ("Use `<think>`.".into(), "1 < 2é".into()));
}

async fn a_call_in_a_cut_off_reply_does_not_run(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => MockReply::text("So far").and_call("change", probe("a", 0)).thinking("Hm.").ending(End::CutOff),
        _ => MockReply::text("done"),
    })
    .await;
    let played = play(agent(mock.model()).thinking(Thinking::Low)).await;
    assert_contains(played.answer(), &["done"]);
    assert_eq!((played.ran.len(), mock.last().said, mock.last().told.len()), (0, vec!["So far".into()], 2));
}

async fn a_reply_that_fails_or_breaks_off_is_asked_for_again(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => change("a").ending(End::Error("We are overloaded")).split(),
        1 => change("b").ending(End::Dropped),
        _ => MockReply::text("done"),
    })
    .await;
    let played = play(agent(mock.model())).await;
    assert_eq!(
        (played.answer(), played.failures()),
        ("done", vec![ErrorClass::Overloaded, ErrorClass::Server])
    );
    assert_eq!((played.ran.len(), mock.last().results.len()), (0, 0));
}

async fn a_filtered_reply_ends_the_session(wire: Wire) {
    let mock = Mock::start(wire, |_| change("a").ending(End::Filtered)).await;
    let played = play(agent(mock.model())).await;
    assert_eq!((played.failures(), played.ran.len()), (vec![ErrorClass::ContentFilter], 0));
    assert!(!played.outcome.is_complete());
}

async fn a_stalled_primary_gives_way_to_the_fallback(wire: Wire) {
    let keep_alive =
        if wire == Wire::Anthropic { "event: ping\ndata: {\"type\": \"ping\"}\n\n" } else { ": hold on\n\n" };
    for piece in [Piece::Hang, Piece::Repeat(keep_alive)] {
        let primary = Mock::start(wire, move |_| MockAction::Raw(Answer::Stream(vec![piece.clone()]))).await;
        let spare = Mock::start(wire, |_| MockReply::text("from the spare")).await;
        let model = primary.provider("slow").idle_timeout(Duration::from_millis(60)).model(wire.model());
        let played = play(agent(model).fallback(spare.model())).await;
        assert_eq!((played.answer(), played.failures()), ("from the spare", vec![ErrorClass::Timeout; 2]));
    }
}

async fn an_error_about_money_or_rate_causes_no_compaction(wire: Wire) {
    let errors = [
        (402, "Your plan does not cover this max_tokens", ErrorClass::Billing),
        (
            402,
            "Too many tokens for what you have paid: reduce the length, or max_tokens",
            ErrorClass::Billing,
        ),
        (429, "The input tokens exceed your request limit", ErrorClass::RateLimit),
    ];
    for (status, message, class) in errors {
        let mock = Mock::start(wire, move |asked| match asked.number {
            step @ ..5 => change(&step.to_string()).into(),
            5 => MockAction::Refuse(status, "", message),
            _ => MockReply::text("done").into(),
        })
        .await;
        let played =
            play(agent(mock.provider("p").keys(["sk-first", "sk-second"]).model(wire.model()))).await;
        assert_eq!((played.answer(), played.failures()), ("done", vec![class]), "{message}");
        assert!(!played.events.iter().any(|kind| matches!(kind, EventKind::CompactionStart { .. })));
        assert_eq!((mock.requests().len(), mock.last().results.len()), (7, 5));
    }
}

async fn a_hint_in_a_refusal_is_obeyed(wire: Wire) {
    let mock = Mock::start(wire, |asked| match asked.number {
        0 => MockAction::Refuse(503, "", "Not now"),
        _ => MockReply::text("done").into(),
    })
    .await;
    let supervisor = broodline::Supervisor::builder(broodline::store::Memory::new());
    let supervisor = supervisor.agent("main", agent(mock.model())).start().await.unwrap();
    let root = supervisor.spawn("main", "task").await.unwrap();
    root.wait().await.unwrap();
    let wait = |event: broodline::Event| match event.kind {
        EventKind::Waiting(wait) => Some(wait.until?.since(event.at)),
        _ => None,
    };
    let waits: Vec<_> = root.log().await.unwrap().into_iter().filter_map(wait).collect();
    assert!(matches!(waits[..], [wait] if wait < Duration::from_millis(100)), "{waits:?}");
    assert_eq!(mock.requests().len(), 2);
}
