//! Creating the tables, and migrating them from an older format.

use tokio_postgres::{Client, IsolationLevel, Row};

use super::error::Error;

/// `MIGRATIONS[n]` takes a store from format `n` to `n + 1`. A released one is never edited.
const MIGRATIONS: [&str; 2] = [include_str!("format_1.sql"), include_str!("format_2.sql")];
pub(super) const SELECT_FORMAT: &str = "SELECT coalesce(max(number), 0) FROM formats";

/// Nodes that start together take turns, and all but the first find nothing to do.
pub(super) async fn migrate(client: &mut Client, schema: &str) -> Result<(), Error> {
    if format_of(client).await? == MIGRATIONS.len() {
        return Ok(());
    }
    let transaction =
        client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    transaction
        .execute("SELECT pg_advisory_xact_lock(hashtextextended('broodline ' || $1, 0))", &[&schema])
        .await?;
    let facts =
        "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1), current_setting('server_encoding')";
    let facts = transaction.query_one(facts, &[&schema]).await?;
    if !["UTF8", "SQL_ASCII"].contains(&facts.try_get(1)?) {
        return Err(Error::Encoding);
    }
    if !facts.try_get::<_, bool>(0)? {
        transaction.batch_execute(&format!(r#"CREATE SCHEMA "{schema}""#)).await?;
    }
    // Taking a table's lock makes this session see what another has just created.
    transaction.batch_execute("LOCK TABLE pg_catalog.pg_namespace IN ACCESS SHARE MODE; CREATE TABLE IF NOT EXISTS formats (number integer PRIMARY KEY)").await?;
    for (number, migration) in (1..).zip(MIGRATIONS).skip(format_of(transaction.client()).await?) {
        transaction.batch_execute(&format!("{migration}; INSERT INTO formats VALUES ({number})")).await?;
    }
    Ok(transaction.commit().await?)
}

async fn format_of(client: &Client) -> Result<usize, Error> {
    if !client.query_one("SELECT to_regclass('formats') IS NOT NULL", &[]).await?.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    known_format(&client.query_one(SELECT_FORMAT, &[]).await?)
}

/// Reads the answer to [`SELECT_FORMAT`].
pub(super) fn known_format(row: &Row) -> Result<usize, Error> {
    let format: i32 = row.try_get(0)?;
    let known = usize::try_from(format).ok().filter(|format| *format <= MIGRATIONS.len());
    known.ok_or(Error::NewerFormat(format))
}
