//! One tree of workers that count themselves: a thousand to a parent, with sixteen under way at a time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use broodline::store::Sqlite;
use broodline::{BoxError, Context, Limits, Supervisor};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::gauges::{cpu_seconds, peak_mib};

const FAN_OUT: u64 = 1_000;
const AT_A_TIME: usize = 16;
const EARLY: u64 = 100_000;

static LEAVES: AtomicU64 = AtomicU64::new(0);
static EARLY_PEAK: OnceLock<f64> = OnceLock::new();

pub(crate) async fn count(cx: Context, (first, length): (u64, u64)) -> Result<u64, BoxError> {
    if length == 1 {
        if LEAVES.fetch_add(1, Ordering::Relaxed) == EARLY {
            let _ = EARLY_PEAK.set(peak_mib()?);
        }
        return Ok(1);
    }
    let (part, end) = (if length > FAN_OUT { FAN_OUT } else { 1 }, first + length);
    let spawns = (first..end)
        .step_by(part as usize)
        .map(|start| cx.spawn_worker("count", (start, part.min(end - start))));
    let counts = stream::iter(spawns).map(|spawn| async move { spawn.await?.output::<u64>().await });
    Ok(counts
        .buffer_unordered(AT_A_TIME)
        .boxed()
        .try_fold(0, |sum, count| async move { Ok(sum + count) })
        .await?)
}

pub(crate) async fn measure(leaves: u64) -> Result<Value, BoxError> {
    let supervisor = Supervisor::builder(Sqlite::open(crate::STORE)?)
        .limits(Limits::default().max_spawn_depth(2).max_children(AT_A_TIME as u32).max_agents(u32::MAX))
        .lane("subagent", 64)
        .worker("count", count)
        .start()
        .await?;
    let start = Instant::now();
    let counted: u64 = supervisor.spawn_worker("count", (0, leaves)).await?.output().await?;
    Ok(json!({
        "counted": counted,
        "seconds": start.elapsed().as_secs_f64(),
        "cpu_s": cpu_seconds()?,
        "early_mib": EARLY_PEAK.get(),
        "peak_mib": peak_mib()?,
    }))
}
