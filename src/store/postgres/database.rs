//! Connections, and the tables that they expect.

use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Manager, Object, Pool};
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, IsolationLevel, Row};

use super::address::Address;
use super::fault::Fault;
use crate::store::StoreError;

/// Format N is made by running the first N, each once. A released one is never edited.
const MIGRATIONS: [&str; 2] = [include_str!("format_1.sql"), include_str!("format_2.sql")];
pub(super) const FORMAT: &str = "SELECT coalesce(max(number), 0) FROM formats";
const MAX_READERS: usize = 6;
/// For any one read or write.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    pub(super) address: Address,
    /// The statements that set up each connection.
    pub(super) settings: String,
    pool: Pool,
}

impl Database {
    pub(super) async fn open(mut address: Address, lease: Duration) -> Result<Self, StoreError> {
        // A peer that has vanished is given up at both ends within the lease.
        address
            .config
            .tcp_user_timeout(lease / 2)
            .keepalives_idle((lease / 2).max(Duration::from_secs(1)))
            .keepalives_interval(Duration::from_secs(1));
        // Every statement goes by an index. A plan that is made while the tables are small must do so too.
        let settings = format!(
            r#"SET search_path = "{}"; SET idle_in_transaction_session_timeout = {};
               SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan; SET jit = off;
               SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
               SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"#,
            address.schema,
            lease.as_millis() / 2,
        );
        let pool = Pool::builder(Manager::new(address.config.clone(), address.tls.clone()))
            .max_size(MAX_READERS)
            .build();
        let database =
            Self { pool: pool.map_err(|error| StoreError::Failed(error.to_string()))?, address, settings };
        let prepared = async {
            let mut client = database.pooled().await?;
            migrate(&mut client, &database.address.schema).await
        };
        prepared.await.map_err(|fault| database.explain(fault))?;
        Ok(database)
    }

    pub(super) fn explain(&self, fault: Fault) -> StoreError {
        fault.explain(&self.address.shown)
    }

    /// A connection that has prepared nothing is new, or was dropped before it was set up.
    async fn pooled(&self) -> Result<Object, Fault> {
        let connecting = async {
            let client = self.pool.get().await?;
            if client.statement_cache.size() == 0 {
                client.batch_execute(&self.settings).await?;
            }
            Ok(client)
        };
        timeout(PATIENCE / 4, connecting).await?
    }

    /// One that is not shared, and is closed when dropped, with any transaction that it has open.
    pub(super) async fn own_connection(&self) -> Result<ClientWrapper, Fault> {
        Ok(Object::take(self.pooled().await?))
    }

    pub(super) async fn select<T>(
        &self,
        sql: &str,
        values: Values<'_>,
        read: impl Fn(&Row) -> Result<T, Fault>,
    ) -> Result<Vec<T>, StoreError> {
        let selected = async {
            let client = self.pooled().await?;
            let asked =
                async { Ok::<_, Fault>(client.query(&client.prepare_cached(sql).await?, values).await?) };
            match timeout(PATIENCE, asked).await.map_err(Fault::from).flatten() {
                Ok(rows) => rows.iter().map(read).collect(),
                Err(fault) => {
                    drop(Object::take(client));
                    Err(fault)
                }
            }
        };
        selected.await.map_err(|fault| self.explain(fault))
    }
}

/// Nodes that start together take turns, and all but the first find nothing to do.
async fn migrate(client: &mut Client, schema: &str) -> Result<(), Fault> {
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
        return Err(Fault::Lasting("the database's encoding must be UTF8".into()));
    }
    if !facts.try_get::<_, bool>(0)? {
        transaction.batch_execute(&format!(r#"CREATE SCHEMA "{schema}""#)).await?;
    }
    // Taking a table's lock has this session see what another has just created.
    transaction.batch_execute("LOCK TABLE pg_catalog.pg_namespace IN ACCESS SHARE MODE; CREATE TABLE IF NOT EXISTS formats (number integer PRIMARY KEY)").await?;
    for (number, migration) in (1..).zip(MIGRATIONS).skip(format_of(transaction.client()).await?) {
        transaction.batch_execute(&format!("{migration}; INSERT INTO formats VALUES ({number})")).await?;
    }
    Ok(transaction.commit().await?)
}

async fn format_of(client: &Client) -> Result<usize, Fault> {
    if !client.query_one("SELECT to_regclass('formats') IS NOT NULL", &[]).await?.try_get::<_, bool>(0)? {
        return Ok(0);
    }
    known_format(&client.query_one(FORMAT, &[]).await?)
}

/// Reads the answer to [`FORMAT`].
pub(super) fn known_format(row: &Row) -> Result<usize, Fault> {
    let format: i32 = row.try_get(0)?;
    let newer = || {
        Fault::Lasting(format!("its format is {format}, from a newer version of Broodline; upgrade this one"))
    };
    usize::try_from(format).ok().filter(|format| *format <= MIGRATIONS.len()).ok_or_else(newer)
}
