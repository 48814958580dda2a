//! Ten thousand trees, each with a deadline, wait for their users to answer.

use std::time::Duration;

use broodline::store::Sqlite;
use broodline::{Agent, BoxError, Reply, Supervisor};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::gauges::cpu_seconds;
use crate::model::model;

const SESSIONS: usize = 10_000;
const SPAN: Duration = Duration::from_secs(20);

pub(crate) async fn measure() -> Result<Value, BoxError> {
    let asker = model(|_| Box::pin(async { Reply::call("ask", r#"{"question": "Go on?"}"#) }));
    let builder = Supervisor::builder(Sqlite::open(crate::STORE)?).lane("main", 64);
    let supervisor = builder.agent("main", Agent::new(asker)).start().await?;
    let start = async |_| {
        let root = supervisor.spawn("main", "task").attended().timeout(Duration::from_secs(3_600)).await?;
        root.next_question().await?.map(drop).ok_or(BoxError::from("a session did not wait"))
    };
    stream::iter(0..SESSIONS).map(Ok).try_for_each_concurrent(64, start).await?;

    let before = cpu_seconds()?;
    tokio::time::sleep(SPAN).await;
    let share = (cpu_seconds()? - before) / SPAN.as_secs_f64();
    Ok(json!({"core_percent": 100.0 * share, "resident": supervisor.resident_sessions()}))
}
