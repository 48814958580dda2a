//! Workers that run at once, each of which records steps that do nothing.

use std::time::Instant;

use broodline::store::{Postgres, Sqlite};
use broodline::{BoxError, Context, EventKind, Supervisor};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

async fn sum(cx: Context, steps: u64) -> Result<u64, BoxError> {
    let mut sum = 0;
    for number in 0..steps {
        sum += cx.step(format!("step {number}"), |_| async move { Ok(number) }).await?;
    }
    Ok(sum)
}

/// `store` is `sqlite`, or the URL of a PostgreSQL database.
pub(crate) async fn measure(store: &str, workers: usize, steps: u64) -> Result<Value, BoxError> {
    let builder = match store {
        "sqlite" => Supervisor::builder(Sqlite::open(crate::STORE)?),
        url => Supervisor::builder(Postgres::connect(url).await?),
    };
    let supervisor = builder.lane("main", workers).worker("sum", sum).start().await?;
    let start = Instant::now();
    let roots =
        try_join_all((0..workers).map(|_| supervisor.spawn_worker("sum", steps).into_future())).await?;
    let sums = try_join_all(roots.iter().map(|root| root.output::<u64>())).await?;
    let seconds = start.elapsed().as_secs_f64();

    let mut recorded = 0;
    for root in &roots {
        let log = root.log().await?;
        recorded += log.iter().filter(|event| matches!(event.kind, EventKind::OperationEnded { .. })).count();
    }
    if recorded as u64 != workers as u64 * steps || sums != vec![(0..steps).sum::<u64>(); workers] {
        return Err(format!("{recorded} steps were recorded, or a sum is wrong").into());
    }
    Ok(json!({"steps_per_s": recorded as f64 / seconds}))
}
