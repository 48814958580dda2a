//! A batch is one transaction of two round trips, however many writes it has: one locks and [reads](super::view) all that the
//! batch touches, the [rules](super::rules) are applied in memory, and one stores the [changes](super::changes) and commits.

use deadpool_postgres::ClientWrapper;
use futures_util::future::try_join_all;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use uuid::Uuid;

use super::database::{Database, FORMAT, PATIENCE, known_format};
use super::fault::Fault;
use super::lease::Lease;
use super::view::{Reach, View};
use crate::store::{Ack, Batch, Refusal, StoreError};

type Results = Vec<Result<Ack, Refusal>>;

/// A statement with its values.
pub(super) struct Step<'a>(pub(super) &'static str, pub(super) Vec<&'a (dyn ToSql + Sync)>);

/// Sends them all, in order, before it waits for any answer.
pub(super) async fn pipeline(client: &ClientWrapper, steps: Vec<Step<'_>>) -> Result<Vec<Vec<Row>>, Fault> {
    let mut statements = Vec::new();
    for Step(sql, _) in &steps {
        statements.push(client.prepare_cached(sql).await?);
    }
    let asked =
        statements.iter().zip(&steps).map(|(statement, Step(_, values))| client.query(statement, values));
    Ok(try_join_all(asked).await?)
}

pub(super) struct Writer {
    name: Uuid,
    /// It is out of here while a transaction is open, so that one which is given up is closed.
    connection: Option<ClientWrapper>,
    /// Of the last batch whose commit was sent.
    results: Results,
}

impl Default for Writer {
    fn default() -> Self {
        Self { name: Uuid::new_v4(), connection: None, results: Vec::new() }
    }
}

impl Writer {
    pub(super) async fn write(
        &mut self,
        database: &Database,
        lease: &Lease,
        batch: &Batch,
    ) -> Result<Results, StoreError> {
        let reach = Reach::of(&batch.writes);
        if reach.takes_trees {
            lease.take().await?;
        }
        let written = async {
            let client = match self.connection.take() {
                Some(client) => client,
                None => database.own_connection().await?,
            };
            self.transact(&client, &reach, lease.name(), batch).await?;
            self.connection = Some(client);
            Ok(self.results.clone())
        };
        timeout(PATIENCE, written)
            .await
            .map_err(Fault::from)
            .flatten()
            .map_err(|fault| database.explain(fault))
    }

    async fn transact(
        &mut self,
        client: &ClientWrapper,
        reach: &Reach,
        owner: Option<Uuid>,
        batch: &Batch,
    ) -> Result<(), Fault> {
        let (writer, id) = (self.name, Uuid::from_u128(batch.id));
        // This waits for an earlier attempt that the server has yet to finish, and changes nothing if that was committed.
        let mark =
            "INSERT INTO batches VALUES ($1, $2) ON CONFLICT (writer) DO UPDATE SET batch = $2, at = now()
                    WHERE batches.batch <> $2 RETURNING 1";
        let opening = [Step("BEGIN", Vec::new()), Step(mark, vec![&writer, &id]), Step(FORMAT, Vec::new())];
        let mut answers = pipeline(client, opening.into_iter().chain(reach.steps()).collect()).await?;
        let found = answers.split_off(3);
        if answers[1].is_empty() {
            return Ok(client.batch_execute("ROLLBACK").await?);
        }
        // A newer version may have migrated the store since it was opened.
        answers[2].iter().try_for_each(|row| known_format(row).map(drop))?;
        let (mut view, mut results) = (View::read(found, owner)?, Vec::new());
        for write in &batch.writes {
            results.push(view.apply(write)?);
            view.carry_out_deletions(client).await?;
        }
        self.results = results;
        let changes = view.take_changes();
        pipeline(client, changes.steps().chain([Step("COMMIT", Vec::new())]).collect()).await.map(drop)
    }
}
