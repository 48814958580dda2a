//! What a long-running process needs: stopping a task, switching a model, draining, and watching the load.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use broodline::testing::ScriptedModel;
use broodline::{Agent, EndReason, Error, ErrorClass, EventKind, ModelError, Reply, Status, ToolStatus};
use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::span;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::support::rig::*;

#[tokio::test(start_paused = true)]
async fn a_stop_ends_the_task_and_the_children_and_keeps_the_conversation() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.last()) {
        ("root", "root") => (0, spawn(["child"]).and_call("change", probe("T", 60))),
        ("child", _) => (FOR_EVER, Reply::default()),
        (_, last) => (0, Reply::text(format!("did {last}"))),
    });
    let (owner, other) = (rig.start().await, rig.passive_supervisor().await);
    let chat = owner.spawn("main", "root").session("chat").await.unwrap();
    pass(10).await;
    let from_afar = other.handle(chat.row().await.unwrap());
    from_afar.send("never mind this").await.unwrap();
    from_afar.stop().await.unwrap();
    assert_eq!(ended(&chat).await.end_reason, EndReason::Killed);
    assert_eq!(chat.row().await.unwrap().status, Status::Idle);
    assert_eq!(owner.outcome("child").await.end_reason, EndReason::Killed);

    chat.stop().await.unwrap();
    chat.send("next").await.unwrap();
    assert_eq!(answer(&chat).await, "did next");
    pass(100).await;
    let turn = rig.last_turn("root");
    assert_eq!((turn.replies(), turn.heard("never mind"), rig.ledger()), (1, 0, vec!["start T".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_survives_a_crash_and_spares_what_was_sent_after_it() {
    let rig = Rig::timed(|turn| {
        if turn.last() == "root" { (FOR_EVER, Reply::default()) } else { (0, Reply::text(turn.last())) }
    });
    let first = rig.start().await;
    let row = first.spawn("main", "root").session("chat").await.unwrap().row().await.unwrap();
    pass(1).await;
    first.crash().await;
    let chat = rig.passive_supervisor().await.handle(row);
    chat.stop().await.unwrap();
    chat.send("after").await.unwrap();
    let _second = rig.start().await;
    assert_eq!(answer(&chat).await, "after");
    let ends = kinds(&chat)
        .await
        .into_iter()
        .filter_map(|kind| if let EventKind::Idle(outcome) = kind { Some(outcome.end_reason) } else { None });
    assert_eq!(ends.collect::<Vec<_>>(), [EndReason::Killed, EndReason::Complete]);
}

async fn a_switch_of_model_aborts_nothing_and_holds_from_the_next_call() {
    let rig = Rig::timed(|_| (0, Reply::call("change", probe("T", 10))));
    let better = ScriptedModel::new(|_| async { Ok(Reply::text("better")) }).named("better");
    let rig = rig.tuned(move |builder| builder.agent("other", Agent::new(better.clone())));
    let process = rig.start().await;
    let chat = process.spawn("main", "root").session("chat").await.unwrap();
    pass(1).await;
    assert!(matches!(chat.switch_model("nothing").await, Err(Error::UnusableModel { .. })));
    let own = chat.row().await.unwrap().spec.model;
    chat.switch_model("better").await.unwrap();
    assert_eq!((answer(&chat).await, statuses(&chat).await), ("better".into(), vec![ToolStatus::Ok]));

    chat.switch_model(&own).await.unwrap();
    assert_eq!((answer(&chat).await, chat.row().await.unwrap().spec.model), ("better".into(), own));
    assert_eq!(rig.turns("root").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_lets_calls_finish_within_its_grace_and_starts_no_others() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("slow", 0) => (0, Reply::call("change", probe("slow", 100))),
        (task, 0) => (0, Reply::call("change", probe(task, 5)).and_call("change", probe("second", 0))),
        _ => (0, Reply::text("done")),
    });
    let rig = rig.tuned(|builder| builder.lane("main", 2));
    let first = rig.start().await;
    for task in ["quick", "slow", "queued"] {
        first.spawn("main", task).label(task).await.unwrap();
    }
    pass(1).await;
    let main = first.lanes().into_iter().find(|lane| lane.name == "main").unwrap();
    assert_eq!((main.width, main.running, main.queued, first.local_trees()), (2, 2, 1, 3));
    assert_eq!(first.session("slow").await.row().await.unwrap().progress.tool.as_deref(), Some("change"));
    first.drain(Duration::from_secs(10)).await.unwrap();
    assert_eq!(rig.ledger(), ["start quick", "start slow", "end quick"]);

    let second = rig.start().await;
    for (label, expected) in [
        ("quick", &[ToolStatus::Ok; 2][..]),
        ("slow", &[ToolStatus::Unknown]),
        ("queued", &[ToolStatus::Ok; 2]),
    ] {
        let session = second.session(label).await;
        assert_eq!((answer(&session).await, statuses(&session).await), ("done".into(), expected.into()));
        assert_eq!(session.row().await.unwrap().progress.tool, None);
    }
}

async fn a_listener_receives_every_stored_event_in_order() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let shared = Arc::clone(&heard);
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_and_join(["a", "b"])),
        _ => (1, Reply::text("done")),
    });
    let rig = rig.tuned(move |builder| {
        let heard = Arc::clone(&shared);
        builder.on_event(move |spec, event| heard.lock().push((spec.id, event.clone())))
    });
    let (_process, root) = rig.begin().await;
    answer(&root).await;
    let (mut events, mut stored) = (root.events(0), Vec::new());
    while let Some(event) = events.next().await.unwrap() {
        stored.push((event.session, event));
    }
    assert_eq!(*heard.lock(), stored);
    let log = root.log().await.unwrap();
    assert_eq!(root.log_after(log[0].seq.unwrap(), usize::MAX).await.unwrap(), log[1..]);
}

/// Each span's fields, with `parent` for the name of the span above it.
#[derive(Clone, Default)]
struct Closed(Arc<Mutex<Vec<Fields>>>);

#[derive(Clone, Debug, Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}").replace('"', ""));
    }
}

impl Layer<Registry> for Closed {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, cx: Context<'_, Registry>) {
        let (span, mut fields) = (cx.span(id).unwrap(), Fields::default());
        attributes.record(&mut fields);
        let parent =
            span.parent().and_then(|parent| parent.extensions().get::<Fields>()?.0.get("otel.name").cloned());
        fields.0.insert("parent", parent.unwrap_or_default());
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, cx: Context<'_, Registry>) {
        values.record(cx.span(id).unwrap().extensions_mut().get_mut::<Fields>().unwrap());
    }

    fn on_close(&self, id: span::Id, cx: Context<'_, Registry>) {
        let fields = cx.span(&id).unwrap().extensions().get::<Fields>().cloned();
        self.0.lock().extend(fields.filter(|fields| fields.0.contains_key("otel.name")));
    }
}

#[tokio::test(start_paused = true)]
async fn spans_nest_as_the_tree_does_and_say_what_failed() {
    let closed = Closed::default();
    // With only one subscriber, a span that another test's thread meets first would stay disabled.
    let _other = tracing::Dispatch::new(Registry::default());
    let _guard = tracing::subscriber::set_default(Registry::default().with(closed.clone()));
    let rig = Rig::new(|turn| async move {
        match (turn.task(), turn.replies()) {
            ("root", 0) => Ok(spawn_and_join(["child"]).and_call("look", probe("T", 0))),
            ("root", _) => Ok(Reply::text("done")),
            _ => Err(ModelError::new(ErrorClass::BadRequest, "no")),
        }
    });
    let (_process, root) = rig.begin().await;
    answer(&root).await;
    pass(1).await;
    let summary = |Fields(fields): &Fields| {
        ["parent", "gen_ai.operation.name", "error.type"]
            .map(|name| fields.get(name).map_or("", |value| value))
            .join(" | ")
    };
    let spans: BTreeSet<_> = closed.0.lock().iter().map(summary).collect();
    let expected = [
        " | invoke_agent | ",
        "invoke_agent main | chat | ",
        "invoke_agent main | chat | bad_request",
        "invoke_agent main | execute_tool | ",
        "invoke_agent main | invoke_agent | provider",
    ];
    assert_eq!(spans, expected.map(String::from).into());
}

on_both_runtimes!(
    a_switch_of_model_aborts_nothing_and_holds_from_the_next_call,
    a_listener_receives_every_stored_event_in_order,
);
