//! The merge queue, on targets in memory.

mod authors;
mod batching;
mod control;
mod returns;
mod targets;

use broodline::{Handle, MergeStage, Spawn, Supervisor};

use crate::support::rig::*;

/// A root that is labelled with its task's first word, and merges under the check `test`.
fn change(process: &Supervisor, task: &str) -> Spawn {
    unchecked(process, task).check("test")
}

fn unchecked(process: &Supervisor, task: &str) -> Spawn {
    process.spawn("main", task).label(task.split(' ').next().unwrap()).merge()
}

async fn start_all<const N: usize>(process: &Supervisor, tasks: [&str; N]) -> [Handle; N] {
    let mut sessions = Vec::new();
    for task in tasks {
        sessions.push(change(process, task).await.unwrap());
    }
    sessions.try_into().unwrap()
}

async fn all_land(sessions: &[Handle]) {
    for session in sessions {
        let outcome = ended(session).await;
        assert!(
            outcome.is_complete() && outcome.landed.is_some() && outcome.worktree.is_none(),
            "{outcome:?}"
        );
    }
}

async fn stage(session: &Handle) -> Option<MergeStage> {
    session.row().await.unwrap().progress.merge.map(|merge| merge.stage)
}

/// Returns as soon as the session's change is at this stage.
async fn reach(session: &Handle, wanted: MergeStage) {
    let mut events = session.events(0).stored_only();
    while stage(session).await != Some(wanted) {
        events.next().await.unwrap().expect("the session ended first");
    }
}
