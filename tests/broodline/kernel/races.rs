//! Races between a session that settles and whoever gives it more work, on the multi-thread runtime.

use broodline::{Delivery, Error, EventKind, Handle, Receipt, Reply, SessionId, Supervisor};
use serde_json::json;

use crate::support::faulty_store::Fault;
use crate::support::rig::*;
use crate::support::threads::random;
use crate::support::{Gate, eventually, until};

#[derive(Clone, Copy, Debug)]
enum Command {
    Send,
    Steer,
    Retry,
    Spawn,
}

const COMMANDS: [Command; 4] = [Command::Send, Command::Steer, Command::Retry, Command::Spawn];

async fn issue(command: Command, process: &Process, root: &Handle, text: &str) {
    match command {
        Command::Send => drop(root.send(text).await.unwrap()),
        Command::Steer => drop(root.steer(text).await.unwrap()),
        Command::Retry => root.retry().message(text).await.unwrap(),
        Command::Spawn => drop(process.spawn("main", text).session("desk").await.unwrap()),
    }
}

/// The root's actor is held between its last commit and its exit, until the tree has been claimed again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_root_that_is_woken_before_its_old_actor_has_left_is_run() {
    for command in COMMANDS {
        let [asked, may_reply, may_leave] = [(); 3].map(|()| Gate::default());
        let gates = (asked.clone(), may_reply.clone());
        let rig = Rig::new(move |turn| {
            let (asked, may_reply) = gates.clone();
            async move {
                asked.open();
                may_reply.opened().await;
                Ok(Reply::text(turn.last()))
            }
        });
        let process = rig.start().await;
        let root = process.spawn("main", "first").session("desk").await.unwrap();
        asked.opened().await;
        process.faults.lock().after_commit = Some(may_leave.clone());
        may_reply.open();
        assert_eq!(answer(&root).await, "first");

        issue(command, &process, &root, "second").await;
        process.resume(vec![root.row().await.unwrap()]).await.pop().unwrap().unwrap();
        may_leave.open();
        let heard = eventually(&format!("the {command:?} to be run"), answer(&root)).await;
        assert!(heard.ends_with("second"), "{command:?}: {heard}");
        process.shutdown().await.unwrap();
    }
}

async fn every_command_to_a_root_that_has_just_settled_is_run() {
    let rig = Rig::timed(|turn| (0, Reply::text(turn.last())));
    let process = rig.start().await;
    let root = process.spawn("main", "first").session("desk").await.unwrap();
    answer(&root).await;
    for (round, command) in COMMANDS.into_iter().cycle().take(100).enumerate() {
        let text = format!("round {round}");
        issue(command, &process, &root, &text).await;
        assert!(answer(&root).await.ends_with(&text), "{command:?} in {text}");
    }
}

async fn every_message_to_a_child_that_has_just_settled_is_run_and_announced() {
    let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
        ("root", 0) => (0, spawn_with("child", json!({"mode": "session"})).and_join()),
        ("root", _) => (0, Reply::text("heard")),
        _ => (0, Reply::text(turn.last())),
    });
    let process = rig.start().await;
    let root = process.spawn("main", "root").session("desk").await.unwrap();
    answer(&root).await;
    let child = process.session("child").await;
    for round in 0..50 {
        let text = format!("round {round}");
        child.send(&text).await.unwrap();
        assert_eq!(answer(&child).await, text);
        if round % 2 == 0 {
            answer(&root).await;
        }
    }
    answer(&root).await;
    assert_eq!(announcements(&root).await.len(), 51);
}

/// Sends random commands to random sessions until the supervisor stops, and returns the receipts.
async fn issue_random_commands(
    supervisor: Supervisor,
    sessions: Vec<SessionId>,
    user: u64,
) -> Vec<(SessionId, u64)> {
    let mut receipts = Vec::new();
    for step in 0..20 {
        let id = sessions[random((user, step, "whom")) as usize % sessions.len()];
        let session = supervisor.handle(supervisor.row(id).await.unwrap());
        let result: Result<Option<Receipt>, Error> = match random((user, step, "what")) % 8 {
            0 | 1 => session.send("more").await.map(Some),
            2 => session.steer("other").await.map(Some),
            3 | 4 => session.retry().await.map(|()| None),
            5 => session.stop().await.map(|()| None),
            _ => session.wait().await.map(|_| None),
        };
        match result {
            Ok(receipt) => receipts.extend(receipt.map(|receipt| (id, receipt.id()))),
            Err(Error::TooLate { .. } | Error::Unfinished { .. }) => {}
            Err(Error::Store(_)) => break,
            Err(error) => panic!("{error}"),
        }
    }
    receipts
}

async fn commands_that_race_each_other_and_a_crash_are_all_settled_and_leak_no_slot() {
    for round in 0..8 {
        let rig = Rig::timed(|turn| match (turn.task(), turn.replies()) {
            ("root", 0) => (0, spawn(["once"]).and_spawn("open", json!({"mode": "session"})).and_join()),
            ("open", 0) => (0, spawn_and_join(["leaf"])),
            (task, replies) if replies % 3 == 2 => {
                (0, Reply::call("change", probe(&format!("{task} {replies}"), 0)))
            }
            _ => (0, Reply::text("done")),
        });
        let resting = if round % 2 == 0 { 0 } else { 256 };
        let rig = rig.tuned(move |builder| builder.resting_sessions(resting).lane("subagent", 2));
        let process = rig.start().await;
        answer(&process.spawn("main", "root").session("desk").label("root").await.unwrap()).await;
        let sessions: Vec<_> = process.sessions().await.unwrap().iter().map(|row| row.spec.id).collect();
        if round >= 4 {
            let mut faults = process.faults.lock();
            faults.planned = Some((faults.writes + random(round) as usize % 100, Fault::DieAfter));
        }
        let users = [0, 1, 2].map(|user| {
            tokio::spawn(issue_random_commands(process.clone(), sessions.clone(), 3 * round + user))
        });
        let receipts = futures_util::future::try_join_all(users).await.unwrap().concat();
        let process = match process.session("root").await.wait().await {
            Ok(_) if !process.faults.lock().is_dead => process,
            _ => {
                process.crash().await;
                rig.start().await
            }
        };

        ended(&process.session("root").await).await;
        for (id, receipt) in receipts {
            let session = process.handle(process.row(id).await.unwrap());
            assert_ne!(session.receipt(receipt).delivery().await.unwrap(), Delivery::Stored);
        }
        let (mut ends, mut heard) = (0, 0);
        for row in process.sessions().await.unwrap() {
            assert!(row.status.is_settled(), "{row:?}");
            let session = process.handle(row.clone());
            heard += announcements(&session).await.len();
            if row.spec.parent.is_some() {
                ends += kinds(&session)
                    .await
                    .iter()
                    .filter(|kind| matches!(kind, EventKind::Idle(_) | EventKind::Ended(_)))
                    .count();
            }
        }
        assert_eq!(heard, ends);
        let ledger = rig.ledger();
        assert_eq!(ledger.iter().collect::<std::collections::HashSet<_>>().len(), ledger.len(), "{ledger:?}");
        let is_empty = || {
            process.resident_sessions() == 0
                && process.lanes().iter().all(|lane| lane.running + lane.queued == 0)
        };
        until("the sessions to leave memory and their lanes", async || is_empty().then_some(())).await;
    }
}

on_both_runtimes!(
    every_command_to_a_root_that_has_just_settled_is_run,
    every_message_to_a_child_that_has_just_settled_is_run_and_announced,
    commands_that_race_each_other_and_a_crash_are_all_settled_and_leak_no_slot,
);
