//! Sleeps, signals, steps, a worker's questions and approvals, and an agent's `wait`.

use std::collections::BTreeSet;
use std::future::ready;
use std::time::Duration;

use broodline::{BoxError, Consent, Context, Error, Handle, Reply};
use serde_json::{Value, json};

use crate::support::faulty_store::{Fault, Faults};
use crate::support::rig::*;

/// Long enough for the worker to give up its slot, and short enough that the store is seldom polled.
const MOMENT: Duration = Duration::from_millis(30);

/// Its result is the same whenever it is interrupted.
async fn order(cx: Context, probe: Probe) -> Result<Value, BoxError> {
    let mut items: Vec<u32> = cx.last_checkpoint()?.unwrap_or_default();
    while items.len() < 3 {
        items.push(cx.receive("item").await?);
        cx.checkpoint(&items).await?;
    }
    // Both have come by now, so the loser has a signal to give back.
    let first = tokio::select! {
        left = cx.receive::<u32>("left").key("left") => left?,
        right = cx.receive::<u32>("right").key("right") => right?,
    };
    let second: u32 = cx.receive("right").await?;
    let quote = cx.step("quote", |key| ready(Ok(probe.note(format!("quote {key}")).len()))).await?;
    cx.sleep(MOMENT).await?;
    let ignored = cx.ask("Anyone?").timeout(MOMENT).await?;
    let name = cx.ask("Name?").await?;
    let is_approved = cx.ask_approval("charge", "25").await?;
    match cx.once("charge", |_| async { Ok(probe.note("charge".into())) }).await {
        Err(Error::OutcomeUnknown { .. }) => drop(probe.note("unknown".into())),
        result => drop(result?),
    }
    let agent = cx.spawn("main", "agent").label("agent").await?.text().await?;
    let is_told = agent.ends_with("\"green\"");
    Ok(json!([items, first, second, quote, ignored, name, is_approved, is_told]))
}

/// What the user does. After a restart, they send every signal again under its key.
async fn run_to_end(process: &Process) -> Result<Handle, Error> {
    let root = process.spawn_worker("w", ()).key("job").await?;
    let signals = [
        ("left", json!(8)),
        ("right", json!(9)),
        ("item", json!(1)),
        ("item", json!("two")),
        ("item", json!(2)),
        ("item", json!(2)),
        ("item", json!(3)),
    ];
    let unless_late = |sent| if matches!(sent, Err(Error::TooLate { .. })) { Ok(()) } else { sent };
    for (topic, value) in signals {
        // The worker comes to rest before the last.
        if value == 3 {
            tokio::time::sleep(MOMENT).await;
        }
        unless_late(root.signal(topic, &value).key(value.to_string()).await.map(drop))?;
    }
    for _ in 0..1_000 {
        if process.faults.lock().is_dead {
            return Err(Error::ShutDown);
        } else if root.row().await?.status.is_settled() {
            return Ok(root);
        } else if root.question().await?.is_some_and(|question| question == "Name?") {
            root.answer("Ada").await?;
        } else if let Some(request) = root.approvals().await?.pop() {
            process.answer_approval(&request, Consent::Once).await?;
        } else if let Ok(agent) = process.find("agent").await {
            unless_late(agent.signal("ci", "green").key("run").await.map(drop))?;
        }
        tokio::time::sleep(MOMENT).await;
    }
    panic!("the tree stalled: {:?}", root.row().await?.progress);
}

/// Returns the number of writes of the first process, and the kinds of event that were stored.
async fn run(open: Opener, planned: Option<(usize, Fault)>) -> (usize, BTreeSet<String>) {
    outrun_real_time().await;
    let mut rig = Rig::of_worker(order);
    rig.model = Rig::timed(|turn| match turn.replies() {
        0 => (0, Reply::call("wait", json!({"seconds": 0.03})).and_call("wait", json!({"topic": "ci"}))),
        _ => (0, Reply::text(turn.last())),
    })
    .model;
    rig.open = open;
    let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    let has_ended = run_to_end(&process).await.is_ok();
    // This run may have had fewer writes than the first, and its fault must not hit the checks.
    process.faults.lock().planned = None;
    let survived = has_ended && !process.faults.lock().is_dead;
    let writes = process.faults.lock().writes;
    if !survived {
        assert!(matches!(planned, Some((_, Fault::FailBefore | Fault::DieAfter))), "{planned:?} stopped it");
        process.crash().await;
        process = rig.start().await;
    }
    let root = run_to_end(&process).await.unwrap();
    assert_eq!(answer(&root).await, r#"[[1,2,3],8,9,42,null,"Ada",true,true]"#);

    let types: Vec<_> = kinds(&root).await.iter().map(|kind| json!(kind)["type"].clone()).collect();
    let events = |name: &str| types.iter().filter(|kind| **kind == name).count();
    assert_eq!(["asked", "approval_asked", "signal_rejected"].map(events), [2, 1, 1]);
    let ledger = rig.ledger();
    let times = |entry: &str| ledger.iter().filter(|line| *line == entry).count();
    assert!(matches!((times("charge"), times("unknown")), (1, _) | (0, 1)), "{ledger:?}");
    let quotes: Vec<_> = ledger.iter().filter(|line| line.starts_with("quote")).collect();
    assert!(quotes.len() <= 2 && quotes.iter().all(|quote| *quote == quotes[0]), "{ledger:?}");
    process.shutdown().await.unwrap();
    (writes, types.iter().map(|kind| kind.as_str().unwrap().to_owned()).collect())
}

async fn crash_everywhere(open: impl Fn() -> Opener, faults: &[Fault]) {
    let (writes, types) = run(open(), None).await;
    let expected = "answered approval_answered forgotten listening operation_ended operation_started \
        signal_received signal_rejected signal_returned signalled withdrawn";
    expected.split(' ').for_each(|name| assert!(types.contains(name), "the scenario has no {name}"));
    for write in 0..writes {
        for fault in faults {
            println!("{fault:?} at write {write}");
            run(open(), Some((write, *fault))).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waits_and_steps_survive_a_crash_at_any_commit_in_memory() {
    crash_everywhere(in_memory, &[Fault::FailBefore, Fault::DieAfter, Fault::LoseAcknowledgement]).await;
}

#[tokio::test(start_paused = true)]
async fn waits_and_steps_survive_a_crash_at_any_commit_in_sqlite() {
    crash_everywhere(on_disk, &[Fault::DieAfter]).await;
}

#[cfg(feature = "cli")]
#[tokio::test(start_paused = true)]
async fn waits_and_steps_survive_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(open, &[Fault::DieAfter]).await;
}
