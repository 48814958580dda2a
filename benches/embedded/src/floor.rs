//! What any durable client of a model must pay, with nothing of Broodline in it.

use std::time::Instant;

use broodline::BoxError;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::gauges::{peak_mib, percentile_ms};

/// The median time to insert one small row and sync it.
pub(crate) fn commit_ms(count: usize) -> Result<f64, BoxError> {
    let sql = rusqlite::Connection::open("bare.db")?;
    sql.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (entry)")?;
    let (mut insert, mut spans) = (sql.prepare("INSERT INTO log VALUES (randomblob(200))")?, Vec::new());
    for _ in 0..count {
        let start = Instant::now();
        insert.execute([])?;
        spans.push(start.elapsed());
    }
    Ok(percentile_ms(&spans, 50))
}

/// Sends a leaf's two requests in turn, ready-made and padded to `bytes`, and reads the replies unparsed.
pub(crate) async fn exchange(
    url: &str,
    count: usize,
    at_once: usize,
    bytes: usize,
) -> Result<Value, BoxError> {
    let call = json!({"id": "1", "function": {"name": "read"}});
    let history = [
        json!({"role": "user", "content": "JOB r;"}),
        json!({"role": "assistant", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "1", "content": "the quick brown fox"}),
    ];
    let bodies = [1, 3].map(|length| {
        json!({"model": "m", "stream": true, "messages": history[..length], "pad": " ".repeat(bytes)})
            .to_string()
    });
    let (client, url) = (
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?,
        format!("{url}/chat/completions"),
    );
    let exchange = async |number: usize| {
        client
            .post(&url)
            .body(bodies[number % 2].clone())
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
            .map(drop)
    };
    stream::iter(0..count).map(Ok).try_for_each_concurrent(at_once, exchange).await?;
    Ok(json!({"peak_mib": peak_mib()?}))
}
