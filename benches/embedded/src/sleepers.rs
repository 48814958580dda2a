//! Workers that each sleep for a day or more, in a tree of their own.

use std::time::Duration;

use broodline::store::Sqlite;
use broodline::{BoxError, Context, Status, Supervisor};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::gauges::{cpu_seconds, peak_mib};

const DAY_SECONDS: u64 = 86_400;
/// Longer than the kernel's slowest periodic check, which is that of the wall clock.
const SPAN: Duration = Duration::from_secs(70);

async fn sleep(cx: Context, seconds: u64) -> Result<(), BoxError> {
    Ok(cx.sleep(Duration::from_secs(seconds)).await?)
}

pub(crate) async fn measure(count: u64) -> Result<Value, BoxError> {
    let builder = Supervisor::builder(Sqlite::open(crate::STORE)?).lane("main", 256);
    let supervisor = builder.worker("sleep", sleep).start().await?;
    let start = async |number: u64| {
        let root = supervisor.spawn_worker("sleep", DAY_SECONDS + number).await?;
        while root.row().await?.status != Status::Waiting {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok::<_, BoxError>(())
    };
    stream::iter(0..count).map(Ok).try_for_each_concurrent(256, start).await?;

    let before = cpu_seconds()?;
    tokio::time::sleep(SPAN).await;
    let share = (cpu_seconds()? - before) / SPAN.as_secs_f64();
    Ok(json!({"core_percent": 100.0 * share, "peak_mib": peak_mib()?}))
}
