//! Validating an answer with a schema and with a check command.

use broodline::{BoxError, Error, FailureKind, FnTool, Refused, Reply};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Verdict {
    score: u8,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Command {
    command: String,
}

fn with_exec(rig: Rig) -> Rig {
    rig.shaped(|agent| {
        agent.tool(FnTool::new("exec", "", async |_, Command { command }| match command.as_str() {
            "pass" => Ok("fine"),
            "refused" => Err(BoxError::from(Refused::new("the user said no"))),
            "slow" => std::future::pending().await,
            _ => Err("2 tests failed".into()),
        }))
    })
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_misses_its_schema_goes_back_with_the_reason() {
    let answers = ["It is good.", r#"{"score": "high"}"#, "Here:\n```json\n{\"score\": 7}\n```"];
    let rig = Rig::timed(move |turn| (0, Reply::text(answers[turn.replies()])));
    let root = rig.start().await.spawn("main", "root").returning::<Verdict>().await.unwrap();
    assert_eq!(root.output::<Verdict>().await, Ok(Verdict { score: 7 }));
    assert!(ended(&root).await.checked);
    let turns = rig.turns("root");
    assert_contains(turns[0].task(), &["score"]);
    assert_contains(turns[1].last(), &["must be JSON"]);
    assert_contains(turns[2].last(), &["/score", "integer"]);
}

async fn a_check_that_keeps_failing_ends_as_check_failed_and_the_announcement_says_what_was_checked() {
    let rig = with_exec(Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => {
            let checked = |reply: Reply, command| {
                reply.and_spawn(command, json!({"check": command, "tools": ["look"]}))
            };
            (0, ["pass", "fail", "refused"].into_iter().fold(spawn(["unchecked"]), checked).and_join())
        }
        _ => (3, Reply::text("all done, honestly")),
    }));
    let (process, _) = rig.begin().await;
    pass(7).await;
    process.crash().await;
    let process = rig.start().await;
    answer(&process.session("root").await).await;

    for (label, parts) in [("fail", ["3 times", "2 tests failed"]), ("refused", ["may not run", "said no"])] {
        let outcome = process.outcome(label).await;
        assert_eq!(kind(&outcome), Some(FailureKind::CheckFailed));
        assert_contains(outcome, &parts);
    }
    assert_eq!((rig.last_turn("fail").heard("2 tests failed"), rig.turns("refused").len()), (2, 1));
    let last = rig.last_turn("root");
    assert_eq!(["checked: yes", "checked: no", "This is partial"].map(|text| last.heard(text)), [1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_steer_stops_a_check_and_a_deadline_does_too() {
    let rig = with_exec(Rig::timed(|_| (0, Reply::text("done"))));
    let process = rig.start().await;
    let root = process
        .spawn("main", "root")
        .check("slow")
        .timeout(std::time::Duration::from_secs(60))
        .await
        .unwrap();
    pass(1).await;
    root.steer("think again").await.unwrap();
    assert_eq!((kind(&ended(&root).await), rig.turns("root").len()), (Some(FailureKind::Timeout), 2));
}

#[tokio::test(start_paused = true)]
async fn a_check_cannot_bypass_a_denied_exec_and_a_bad_schema_is_refused_at_the_spawn() {
    let rig = with_exec(Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, spawn_with("middle", json!({"tools": ["sessions_spawn"]})).and_join()),
        ("middle", 0) => (
            0,
            spawn_with("a", json!({"check": "pass"}))
                .and_spawn("b", json!({"outputSchema": {"type": "wrong"}})),
        ),
        _ => (0, Reply::text("done")),
    }));
    let (process, root) = rig.begin().await;
    answer(&root).await;
    let told = outputs(&process.session("middle").await).await;
    assert_contains(&told[0], &["forbidden", "`exec`"]);
    assert_contains(&told[1], &["schema is not valid"]);

    let without_exec = Rig::timed(|_| (0, Reply::default())).start().await;
    assert!(matches!(without_exec.spawn("main", "root").check("pass").await, Err(Error::Forbidden(_))));
}

on_both_runtimes!(a_check_that_keeps_failing_ends_as_check_failed_and_the_announcement_says_what_was_checked,);
