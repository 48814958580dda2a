//! A script whose path depends on the order of its results, crashed at each of its commits.

use std::collections::BTreeSet;

use broodline::Error;
use serde_json::json;

use super::*;
use crate::support::faulty_store::{Fault, Faults};

/// A crash changes which agent is first, so the order in which the script saw them is in every later prompt.
#[derive(Clone, Copy)]
struct Scenario {
    source: &'static str,
    /// The tasks of its agents if it saw these answers. It returns the last of them.
    tasks: fn(&[String]) -> Vec<String>,
}

const LONG: Scenario = Scenario {
    source: "const seen = []
        log('began')
        await pipeline(['3 a', '2 b', '2 b'], (task) => agent(task), (answer) => agent(`after ${seen.push(answer)} ${answer}`))
        const winner = await Promise.race([agent('tool'), agent('1000 never'), sleep('1h')])
        await sleep(1000)
        return {seen, last: await agent(`last ${seen.join('')} ${winner} ${await receive('go')}`)}",
    tasks: |seen| {
        let mut tasks = ["3 a", "2 b", "2 b", "tool", "1000 never"].map(String::from).to_vec();
        tasks.extend(seen.iter().zip(1..).map(|(answer, place)| format!("after {place} {answer}")));
        tasks.push(format!("last {} tool gone", seen.concat()));
        tasks
    },
};

/// It has fewer agents, for a store on which each crash is slow.
const SHORT: Scenario = Scenario {
    source: "const seen = []
        log('began')
        phase('One')
        await pipeline(['3 a', '2 b'], (task) => agent(task), (answer) => seen.push(answer))
        await sleep(1000)
        return {seen, last: await agent(`last ${seen.join('')} ${await receive('go')}`)}",
    tasks: |seen| vec!["3 a".into(), "2 b".into(), format!("last {} gone", seen.concat())],
};

async fn reply(turn: Turn, source: &'static str) -> Result<Reply, ModelError> {
    match (turn.task(), turn.replies()) {
        ("root", 0) => Ok(Reply::call("workflow", json!({"script": source})).and_join()),
        ("tool", 0) => Ok(Reply::call("change", probe("effect", 1))),
        _ => echo(turn).await,
    }
}

/// Returns the script's session. What was not acknowledged is done again after a restart.
async fn run_to_end(process: &Process) -> Result<Handle, Error> {
    let root = process.spawn("main", "root").key("job").await?;
    pass(1).await;
    let run = process.handle(root.children().await?.pop().ok_or(Error::ShutDown)?);
    match run.signal("go", "gone").key("once").await {
        Ok(_) | Err(Error::TooLate { .. }) => {}
        Err(error) => return Err(error),
    }
    tokio::time::timeout(std::time::Duration::from_secs(600), root.wait())
        .await
        .expect("the tree stalled")?;
    Ok(run)
}

/// Returns the number of writes of the first process.
async fn run(scenario: Scenario, open: Opener, planned: Option<(usize, Fault)>) -> usize {
    let mut rig = Rig::new(move |turn| reply(turn, scenario.source))
        .shaped(|agent| agent.tool(Workflows::default().tool()))
        .tuned(with_workflows);
    rig.open = open;
    let mut process = rig.try_start(Faults { planned, ..Faults::default() }).await.unwrap();
    let survived = run_to_end(&process).await.is_ok() && !process.faults.lock().is_dead;
    let writes = process.faults.lock().writes;
    let (mut paid_for, mut requests_before) = (BTreeSet::new(), 0);
    if !survived {
        process.crash().await;
        requests_before = rig.model.turns().len();
        let reader = rig.passive_supervisor().await;
        for row in reader.sessions().await.unwrap() {
            let log = kinds(&reader.handle(row.clone())).await;
            let replies = log.iter().filter(|kind| matches!(kind, EventKind::MessageEnd { .. })).count();
            paid_for.extend((0..replies).map(|reply| (row.spec.id, reply)));
        }
        process = rig.start().await;
    }
    let run = run_to_end(&process).await.unwrap();
    check(scenario, &rig, &process, &run).await;
    for turn in &rig.model.turns()[requests_before..] {
        assert!(!paid_for.contains(&(turn.session, turn.replies())), "{} was asked again", turn.task());
    }
    process.shutdown().await.unwrap();
    writes
}

/// The agents must be exactly those of one order, which is the one that the script returns.
async fn check(scenario: Scenario, rig: &Rig, process: &Process, run: &Handle) {
    let output = returned(run).await;
    let seen: Vec<String> = serde_json::from_value(output["seen"].clone()).unwrap();
    let mut expected = (scenario.tasks)(&seen);
    assert_eq!(output["last"].as_str(), expected.last().map(String::as_str));
    let sessions = expected.len() + 2;
    let mut tasks: Vec<_> = run.children().await.unwrap().into_iter().map(|row| row.spec.task).collect();
    expected.sort();
    tasks.sort();
    assert_eq!((tasks, process.sessions().await.unwrap().len()), (expected, sessions));
    assert!(rig.ledger().iter().filter(|line| *line == "start effect").count() <= 1);
    assert_eq!(logged(run).await[0], "began");
}

async fn crash_everywhere(scenario: Scenario, open: impl Fn() -> Opener, fault: Fault) {
    let writes = run(scenario, open(), None).await;
    assert!(writes > 20, "the scenario has only {writes} writes");
    for write in 0..writes {
        println!("{fault:?} at write {write}");
        run(scenario, open(), Some((write, fault))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_script_goes_on_as_it_began_after_a_crash_at_any_commit_in_memory() {
    crash_everywhere(LONG, in_memory, Fault::FailBefore).await;
}

#[tokio::test(start_paused = true)]
async fn a_script_goes_on_as_it_began_after_a_crash_at_any_commit_in_sqlite() {
    crash_everywhere(LONG, on_disk, Fault::DieAfter).await;
}

#[tokio::test(start_paused = true)]
async fn a_script_goes_on_as_it_began_after_a_crash_at_any_commit_in_postgres() {
    let Some(open) = crate::support::postgres::opener() else { return };
    crash_everywhere(SHORT, open, Fault::DieAfter).await;
}
