//! A store for `broodline resume` to find: a root and 99 children at work, and ended sessions in the same tree.

use broodline::store::Sqlite;
use broodline::{Agent, BoxError, Limits, Reply, Supervisor};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::model::{model, spawn_and_join};

const CHILDREN: usize = 99;

pub(crate) async fn leave_unfinished(ended: u64) -> Result<Value, BoxError> {
    let (at_work, mut started) = mpsc::unbounded_channel();
    let lead = model(move |request| {
        let at_work = at_work.clone();
        Box::pin(async move {
            match (request.messages[0].text(), request.messages.len()) {
                ("root", 1) if ended > 0 => {
                    let past = json!({"agentId": "count", "task": json!([0, ended]).to_string()});
                    Reply::call("sessions_spawn", past).and_call("sessions_yield", "{}")
                }
                ("root", _) => spawn_and_join(CHILDREN),
                _ => {
                    let _ = at_work.send(());
                    std::future::pending().await
                }
            }
        })
    });
    let supervisor = Supervisor::builder(Sqlite::open(crate::STORE)?)
        .limits(Limits::default().max_spawn_depth(4).max_children(100).max_agents(u32::MAX))
        .lane("subagent", CHILDREN)
        .agent("main", Agent::new(lead).spawns(["main", "count"]))
        .worker("count", crate::workers::count)
        .start()
        .await?;
    let root = supervisor.spawn("main", "root").await?;
    for _ in 0..CHILDREN {
        started.recv().await;
    }
    let sessions = root.descendants().await?.len() + 1;
    std::mem::forget(root);
    Ok(json!({"sessions": sessions}))
}
