//! Events: their order, and catching up.

use broodline::{Event, EventKind, Events, Reply};

use crate::support::rig::*;

async fn collect(mut events: Events) -> Vec<Event> {
    let mut all = Vec::new();
    while let Some(event) = events.next().await.unwrap() {
        all.push(event);
    }
    all
}

fn stored(events: &[Event]) -> Vec<Event> {
    events.iter().filter(|event| event.seq.is_some()).cloned().collect()
}

fn family() -> Rig {
    Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (1, spawn_and_join(["a", "b"])),
        ("a", 0) => (1, spawn_and_join(["c"])),
        ("b", 0) => (1, Reply::call("look", probe("x", 1))),
        _ => (1, Reply::text("two words")),
    })
}

#[tokio::test(start_paused = true)]
async fn the_events_of_a_session_come_in_order() {
    let rig = family();
    let (process, root) = rig.begin().await;
    let reader = tokio::spawn(collect(root.events(0)));
    tokio::time::sleep(std::time::Duration::from_millis(3500)).await;
    let leaf = process.session("b").await;
    leaf.steer("again").await.unwrap();
    let events = reader.await.unwrap();
    let types_of = |session| {
        let own = events.iter().filter(|event| event.session == session);
        own.map(|event| serde_json::to_value(event).unwrap()["type"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        types_of(leaf.id()),
        "running received message_start message_end tool_start tool_update tool_end message_start \
         message_aborted steered message_start message_delta message_delta message_end ended"
    );
    assert_eq!(
        types_of(root.id()),
        "running received message_start message_end tool_start spawned tool_end tool_start spawned tool_end tool_start \
         waiting tool_end queued running announced announced message_start message_delta message_delta message_end ended"
    );
    for event in events {
        assert_eq!(serde_json::from_value::<Event>(serde_json::to_value(&event).unwrap()).unwrap(), event);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_stops_reading_slows_nobody_and_catches_up() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (1, spawn_and_join(["child"; 200])),
        ("root", _) => (60, Reply::text("all done")),
        _ => (1, Reply::text("one of many results")),
    });
    let rig = rig.limits(|limits| limits.max_children(200)).tuned(|builder| builder.lane("subagent", 200));
    let (_process, root) = rig.begin().await;
    let mut sleeper = root.events(0);
    let first = sleeper.next().await.unwrap().unwrap();
    pass(10).await;
    assert_eq!(rig.last_turn("root").heard("one of many results"), 200);

    let events = [vec![first], collect(sleeper).await].concat();
    let last = root.row().await.unwrap().seq;
    assert_eq!(
        events.iter().filter_map(|event| event.seq).collect::<Vec<_>>(),
        (1..=last).collect::<Vec<_>>()
    );
    let deltas: Vec<_> =
        events.iter().filter(|event| matches!(event.kind, EventKind::MessageDelta { .. })).collect();
    assert!(
        deltas.len() == 2 && deltas.iter().all(|delta| delta.session == root.id()),
        "it is live again, with nothing stale"
    );
}

#[tokio::test(start_paused = true)]
async fn events_resume_after_any_number_and_read_the_same_from_another_process() {
    let rig = family();
    let (_process, root) = rig.begin().await;
    let from_afar = rig.passive_supervisor().await.find("root").await.unwrap().events(0);
    let (live, from_afar) = tokio::join!(collect(root.events(0)), collect(from_afar));
    let all = stored(&live);
    assert_eq!(from_afar, all);
    for after in 0..=all.len() {
        assert_eq!(collect(root.events(after as u64)).await, all[after..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_childs_handle_follows_only_its_own_subtree() {
    let rig = family();
    let (process, root) = rig.begin().await;
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    let child = process.session("a").await;
    let seen = stored(&collect(child.events(0)).await);
    let subtree = [child.id(), process.session("c").await.id()];
    let mut expected = stored(&collect(root.events(0)).await);
    expected.retain(|event| subtree.contains(&event.session));
    assert_eq!(seen, expected);
}

async fn a_subscriber_gets_all_that_was_stored_and_then_learns_that_the_supervisor_stopped() {
    let rig = Rig::timed(|_| (FOR_EVER, Reply::default()));
    let (process, root) = rig.begin().await;
    let mut events = root.events(0);
    pass(1).await;
    process.shutdown().await.unwrap();
    let mut last = None;
    let error = loop {
        match events.next().await {
            Ok(event) => last = Some(event.unwrap().kind),
            Err(error) => break error,
        }
    };
    assert!(matches!((last, error), (Some(EventKind::Suspended { .. }), broodline::Error::ShutDown)));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_streams_in_pieces_reaches_no_delta() {
    let rig = Rig::timed(|_| (1, Reply::default()));
    struct Leaky;
    #[broodline::async_trait]
    impl broodline::Model for Leaky {
        fn name(&self) -> &str {
            "leaky"
        }

        async fn call(&self, request: broodline::Request<'_>) -> Result<Reply, broodline::ModelError> {
            pass(1).await;
            ["a sk-1", "234", "5678 b sk-1"].into_iter().for_each(|piece| request.stream_text(piece));
            Ok(Reply::text("a sk-12345678 b sk-1"))
        }
    }
    let rig = rig.tuned(|builder| builder.secret("sk-12345678").agent("leaky", broodline::Agent::new(Leaky)));
    let (mut events, mut shown) =
        (rig.start().await.spawn("leaky", "task").await.unwrap().events(0), String::new());
    while let Some(event) = events.next().await.unwrap() {
        if let EventKind::MessageDelta { text, offset, .. } = event.kind {
            assert_eq!(offset, shown.len());
            shown += &text;
        }
    }
    assert_eq!(shown, "a [redacted] b sk-1");
}

on_both_runtimes!(a_subscriber_gets_all_that_was_stored_and_then_learns_that_the_supervisor_stopped,);
