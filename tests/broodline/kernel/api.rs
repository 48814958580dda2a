//! Spawning roots, finding sessions, and bad input.

use broodline::limits::{MAX_TEXT_BYTES, MAX_UNREAD};
use broodline::store::Memory;
use broodline::testing::ScriptedModel;
use broodline::{Agent, Builder, EndReason, Error, FailureKind, Limits, Reply, Status, Supervisor};

use crate::support::assert_contains;
use crate::support::rig::*;

fn echo() -> Rig {
    Rig::timed(|turn| (1, Reply::text(format!("{} after {}", turn.last(), turn.replies()))))
}

async fn a_key_makes_a_spawn_idempotent_before_and_after_the_end() {
    let rig = echo();
    let process = rig.start().await;
    let spawn = || process.spawn("main", "job").key("ticket-42").into_future();
    let (first, second) = tokio::try_join!(spawn(), spawn()).unwrap();
    answer(&first).await;
    let third = spawn().await.unwrap();
    assert_eq!([second.id(), third.id()], [first.id(); 2]);
    assert_eq!((answer(&third).await.as_str(), rig.model.turns().len()), ("job after 0", 1));
    assert_eq!(third.row().await.unwrap().spec.key, "agent:main:ticket-42");
    assert_contains(
        process.spawn("main", "job").session("ticket-42").await.unwrap_err(),
        &["another kind of session"],
    );
}

async fn a_named_session_goes_idle_and_each_task_has_its_own_turns() {
    for restores in [true, false] {
        let rig = echo().limits(|limits| limits.max_turns(1)).tuned(move |builder| builder.restore(restores));
        let chat = rig.start().await.spawn("main", "one").session("chat").await.unwrap();
        assert_eq!(
            (answer(&chat).await.as_str(), chat.row().await.unwrap().status),
            ("one after 0", Status::Idle)
        );

        let chat = rig.start().await.spawn("main", "two").session("chat").await.unwrap();
        assert_eq!(answer(&chat).await, "two after 1");
        chat.send("three").await.unwrap();
        assert_eq!(answer(&chat).await, "three after 2");
        chat.kill().await.unwrap();
        assert_eq!(ended(&chat).await.end_reason, EndReason::Killed);
        assert!(matches!(chat.send("four").await, Err(Error::TooLate { .. })));
    }
}

async fn a_named_session_survives_a_failure_and_can_change_its_model() {
    let rig = Rig::timed(|_| (0, Reply::default())).tuned(|builder| {
        builder.agent(
            "other",
            Agent::new(ScriptedModel::new(|_| async { Ok(Reply::text("better")) }).named("better")),
        )
    });
    let process = rig.start().await;
    let chat = process.spawn("main", "one").session("chat").setting("kept", "yes").await.unwrap();
    assert_eq!(kind(&ended(&chat).await), Some(FailureKind::NoAnswer));
    assert_eq!(
        answer(&process.spawn("main", "two").session("chat").model("better").await.unwrap()).await,
        "better"
    );
    assert_eq!(answer(&process.spawn("main", "three").session("chat").await.unwrap()).await, "better");
    let spec = chat.row().await.unwrap().spec;
    assert_eq!((spec.model.as_str(), spec.settings["kept"].as_str()), ("better", "yes"));
}

async fn a_target_is_a_key_an_id_or_a_label_and_the_start_of_an_id_only_on_request() {
    let rig = echo();
    let process = rig.start().await;
    let old = process.spawn("main", "old").label("twin").key("k").await.unwrap();
    answer(&old).await;
    let id = old.id().to_string();
    for target in ["agent:main:k", "twin", &id, &id.to_uppercase()] {
        assert_eq!(process.session(target).await.id(), old.id());
    }
    assert_eq!(process.find_by_id_prefix(&id[..8]).await.unwrap().id(), old.id());
    assert!(matches!(process.find(&id[..8]).await, Err(Error::UnknownTarget { .. })));
    let new = process.spawn("main", "new").label("twin").await.unwrap();
    assert_eq!(process.session("twin").await.id(), new.id());
    answer(&new).await;
    assert_contains(
        process.find("twin").await.unwrap_err(),
        &["names 2 sessions", &id, &new.id().to_string()],
    );
    for target in ["", "nobody", "%"] {
        assert!(matches!(process.find(target).await, Err(Error::UnknownTarget { .. })));
    }
}

async fn input_past_a_limit_is_refused_by_name_and_a_steer_or_kill_still_gets_through() {
    let rig = Rig::timed(|_| (FOR_EVER, Reply::default()));
    let (process, root) = rig.begin().await;
    let huge = "x".repeat(MAX_TEXT_BYTES + 1);
    assert_contains(
        process.spawn("main", &huge).await.unwrap_err(),
        &["task is over the limit of 4194304 bytes"],
    );
    assert_contains(process.spawn("main", "\n").await.unwrap_err(), &["task is empty"]);
    assert_contains(process.spawn("nobody", "t").await.unwrap_err(), &["`nobody`", "main"]);
    assert_contains(process.spawn("main", "t").model("none").await.unwrap_err(), &["`none`", "scripted"]);
    assert_contains(root.steer(huge).await.unwrap_err(), &["message is over the limit"]);
    pass(1).await;
    for _ in 0..MAX_UNREAD {
        root.send("more").await.unwrap();
    }
    assert_contains(root.send("more").await.unwrap_err(), &["inbox", "limit of 1000"]);
    root.steer("enough").await.unwrap();
    root.kill().await.unwrap();
    assert_eq!(
        (ended(&root).await.end_reason, process.sessions().await.unwrap().len()),
        (EndReason::Killed, 1)
    );
}

async fn a_builder_that_makes_no_sense_is_refused() {
    let rig = echo();
    let builder = || Supervisor::builder(Memory::new());
    let cases: [(Builder, &str); 5] = [
        (builder().lane("main", 0), "lane `main`"),
        (builder().limits(Limits::default().max_turns(0)), "max_turns"),
        (builder().agent("a:b", Agent::default()), "the name `a:b`"),
        (builder().agent("a", rig.agent().tool(rig.probe("look", true))), "two tools named `look`"),
        (builder().agent("a", Agent::default().tool(rig.probe("two words", true))), "tool name `two words`"),
    ];
    for (builder, cause) in cases {
        assert_contains(builder.start().await.unwrap_err(), &[cause]);
    }
}

on_both_runtimes!(
    a_key_makes_a_spawn_idempotent_before_and_after_the_end,
    a_named_session_goes_idle_and_each_task_has_its_own_turns,
    a_named_session_survives_a_failure_and_can_change_its_model,
    a_target_is_a_key_an_id_or_a_label_and_the_start_of_an_id_only_on_request,
    input_past_a_limit_is_refused_by_name_and_a_steer_or_kill_still_gets_through,
    a_builder_that_makes_no_sense_is_refused,
);
