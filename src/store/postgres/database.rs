//! The connection pool, and the settings of each connection.

use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Manager, Object, Pool};
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::address::Address;
use super::error::Error;
use super::schema::migrate;
use crate::store::StoreError;

const MAX_READERS: usize = 6;
/// The time limit of any one read or write.
pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Database {
    pub(super) address: Address,
    /// The statements that set up each connection.
    pub(super) settings: String,
    pool: Pool,
}

impl Database {
    pub(super) async fn open(mut address: Address, lease: Duration) -> Result<Self, StoreError> {
        // Both ends drop the connection to a vanished peer within the lease.
        address
            .config
            .tcp_user_timeout(lease / 2)
            .keepalives_idle((lease / 2).max(Duration::from_secs(1)))
            .keepalives_interval(Duration::from_secs(1));
        // Every statement uses an index. A plan that is made while the tables are small must do so too.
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
            .build()
            .map_err(|error| Error::from(error).explain(&address.redacted))?;
        let database = Self { address, settings, pool };
        let prepared = async {
            let mut client = database.pooled().await?;
            migrate(&mut client, &database.address.schema).await
        };
        prepared.await.map_err(|error| database.explain(error))?;
        Ok(database)
    }

    pub(super) fn explain(&self, error: Error) -> StoreError {
        error.explain(&self.address.redacted)
    }

    /// A connection that has prepared nothing is new, or was dropped before it was set up.
    async fn pooled(&self) -> Result<Object, Error> {
        let connecting = async {
            let client = self.pool.get().await?;
            if client.statement_cache.size() == 0 {
                client.batch_execute(&self.settings).await?;
            }
            Ok(client)
        };
        timeout(QUERY_TIMEOUT / 4, connecting).await?
    }

    /// Takes a connection out of the pool. Dropping it closes it, and aborts any transaction that it has open.
    pub(super) async fn dedicated_connection(&self) -> Result<ClientWrapper, Error> {
        Ok(Object::take(self.pooled().await?))
    }

    pub(super) async fn execute(&self, sql: &str, values: Params<'_>) -> Result<(), StoreError> {
        self.select(sql, values, |_| Ok(())).await.map(drop)
    }

    pub(super) async fn select<T>(
        &self,
        sql: &str,
        values: Params<'_>,
        read: impl Fn(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, StoreError> {
        let selected = async {
            let client = self.pooled().await?;
            let query =
                async { Ok::<_, Error>(client.query(&client.prepare_cached(sql).await?, values).await?) };
            match timeout(QUERY_TIMEOUT, query).await.map_err(Error::from).flatten() {
                Ok(rows) => rows.iter().map(read).collect(),
                Err(error) => {
                    drop(Object::take(client));
                    Err(error)
                }
            }
        };
        selected.await.map_err(|error| self.explain(error))
    }
}
