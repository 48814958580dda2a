//! What a spawn can ask for.

use broodline::{EndReason, Error, Reply, Status, Thinking};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::rig::*;

async fn a_child_in_session_mode_idles_takes_follow_ups_across_a_crash_and_closes_with_its_parent() {
    for arguments in [json!({"mode": "session"}), json!({"thread": true})] {
        let rig = Rig::timed(move |turn| match (name(turn), turn.replies()) {
            ("root", 0) => (0, spawn_with("aide", arguments.clone()).and_join()),
            ("root", 1) => (10, Reply::default().and_order("send", "aide", "second task").and_join()),
            (_, replies) => (0, Reply::text(format!("ANSWER-{replies}"))),
        });
        let (process, _) = rig.begin().await;
        pass(5).await;
        assert_eq!(process.status("aide").await, Status::Idle);
        process.crash().await;

        let process = rig.start().await;
        answer(&process.session("root").await).await;
        let last = rig.last_turn("root");
        assert_eq!(["is idle", "ANSWER-0", "ANSWER-1"].map(|text| last.heard(text)), [2, 1, 1]);
        assert_eq!((process.status("aide").await, rig.turns("root").len()), (Status::Ended, 4));
        assert_eq!(answer(&process.session("aide").await).await, "ANSWER-1");
    }
}

async fn a_fork_begins_with_its_parents_history_and_attachments_come_with_the_task() {
    let files = json!([{"name": "a.txt", "content": "plain </attachment>"}, {"name": "b.txt", "content": "Y29kZWQ=", "encoding": "base64"}]);
    let rig =
        Rig::timed(move |turn| match (turn.heard("forked task") + turn.heard("a.txt"), turn.replies()) {
            (0, 0) => (0, Reply::call("look", probe("secret", 0))),
            (0, 1) => (
                0,
                spawn_with("forked task", json!({"context": "fork"}))
                    .and_spawn("alone", json!({"attachments": files, "thinking": "high"}))
                    .and_join(),
            ),
            (_, 1) if turn.last() == "forked task" => (0, Reply::call("look", probe("own", 0))),
            _ => (0, Reply::text(format!("knows {}", turn.heard("did secret")))),
        });
    let (process, root) = rig.begin().await;
    answer(&root).await;
    assert_eq!(answer(&process.session("forked task").await).await, "knows 1");
    assert_eq!(answer(&process.session("alone").await).await, "knows 0");
    let alone = rig.last_turn("alone");
    assert_contains(alone.task(), &["plain <\\/attachment>", "coded"]);
    let stored = process.session("alone").await.row().await.unwrap().spec.thinking;
    assert_eq!((alone.thinking, stored), (Some(Thinking::High), Some(Thinking::High)));
}

#[tokio::test(start_paused = true)]
async fn tools_can_only_narrow_and_hold_for_descendants_and_after_a_restart() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (0, spawn_with("narrow", json!({"tools": ["look", "sessions_*"]})).and_join()),
        ("narrow", 0) => {
            (0, spawn_with("wider", json!({"tools": ["change"]})).and_spawn("leaf", json!({})).and_join())
        }
        ("leaf", 0) => (10, Reply::call("change", probe("forbidden", 0))),
        _ => (0, Reply::text("done")),
    });
    let (process, _) = rig.begin().await;
    pass(1).await;
    process.crash().await;
    let process = rig.start().await;
    answer(&process.session("root").await).await;
    assert_contains(&outputs(&process.session("narrow").await).await[0], &["forbidden", "can only narrow"]);
    assert_eq!((rig.last_turn("leaf").tools, rig.ledger()), (vec!["look".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn no_mode_of_spawning_passes_the_depth_limit_after_a_steer_or_a_restart() {
    let modes = || {
        [
            json!({}),
            json!({"mode": "session"}),
            json!({"thread": true}),
            json!({"expectsCompletionMessage": false}),
            json!({"context": "fork"}),
        ]
    };
    for mode in modes() {
        let rig = Rig::timed(move |turn| match (turn.last().rsplit('\n').next().unwrap(), turn.replies()) {
            ("root", _) => (0, spawn_with("middle", mode.clone()).and_join()),
            ("middle", _) => (0, spawn_with("leaf", mode.clone()).and_join()),
            ("leaf", _) => (FOR_EVER, Reply::default()),
            ("try", _) => {
                (5, modes().into_iter().fold(Reply::default(), |reply, mode| reply.and_spawn("deep", mode)))
            }
            _ => (0, Reply::text("done")),
        });
        let (process, _) = rig.begin().await;
        pass(1).await;
        process.session("leaf").await.steer("try").await.unwrap();
        pass(1).await;
        process.crash().await;
        let process = rig.start().await;
        answer(&process.session("root").await).await;
        let refusals = outputs(&process.session("leaf").await).await;
        assert!(refusals.len() == 5 && refusals.iter().all(|text| text.contains("max_spawn_depth is 2")));
        assert_eq!(process.sessions().await.unwrap().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_child_costs_its_parent_no_turn_unless_it_fails() {
    for (timeout, turns) in [(0, 2), (5, 3)] {
        let rig = Rig::timed(move |turn| match (name(turn), turn.replies()) {
            ("root", 0) => (
                0,
                spawn_with("quiet", json!({"expectsCompletionMessage": false, "runTimeoutSeconds": timeout})),
            ),
            ("root", _) => (0, Reply::text("done")),
            _ => (10, Reply::text("unwanted")),
        });
        let (_process, root) = rig.begin().await;
        answer(&root).await;
        assert_eq!((rig.turns("root").len(), announcements(&root).await.len()), (turns, 1));
    }
}

async fn cleanup_deletes_a_child_only_once_its_parent_is_done_with_it() {
    let rig = Rig::timed(|turn| match (name(turn), turn.replies()) {
        ("root", 0) => (
            0,
            spawn_with("gone", json!({"cleanup": "delete"}))
                .and_spawn("kept", json!({"cleanup": "keep"}))
                .and_join(),
        ),
        ("root", _) => (10, Reply::text("done")),
        (name, _) => (0, Reply::text(format!("RESULT[{name}]"))),
    });
    let (process, root) = rig.begin().await;
    pass(1).await;
    assert_eq!(process.outcome("gone").await.end_reason, EndReason::Complete);
    answer(&root).await;
    assert!(matches!(process.find("gone").await, Err(Error::UnknownTarget { .. })));
    assert_eq!((root.children().await.unwrap().len(), announcements(&root).await.len()), (1, 2));
    let (mut events, mut count) = (root.events(0), 0);
    while events.next().await.unwrap().is_some() {
        count += 1;
    }
    assert_eq!(count, kinds(&root).await.len() + kinds(&process.session("kept").await).await.len());
}

async fn a_task_that_was_sent_before_the_worktree_was_made_does_not_lead_out_of_it() {
    struct Slow;
    #[broodline::async_trait]
    impl broodline::Worktrees for Slow {
        async fn open(&self, _: &broodline::Spec) -> Result<broodline::Settings, broodline::BoxError> {
            pass(5).await;
            Ok([("workspace".into(), "own".into())].into())
        }

        async fn close(&self, _: &broodline::Spec) -> Option<broodline::Worktree> {
            None
        }
    }
    let process =
        Rig::timed(|_| (1, Reply::text("done"))).tuned(|builder| builder.worktrees(Slow)).start().await;
    let task = |text| process.spawn("main", text).session("s").setting("workspace", "shared").worktree();
    task("first").await.unwrap();
    let root = task("second").await.unwrap();
    answer(&root).await;
    assert_eq!(root.row().await.unwrap().spec.settings["workspace"], "own");
}

on_both_runtimes!(
    a_child_in_session_mode_idles_takes_follow_ups_across_a_crash_and_closes_with_its_parent,
    a_fork_begins_with_its_parents_history_and_attachments_come_with_the_task,
    cleanup_deletes_a_child_only_once_its_parent_is_done_with_it,
    a_task_that_was_sent_before_the_worktree_was_made_does_not_lead_out_of_it,
);
