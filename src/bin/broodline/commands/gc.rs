//! `broodline gc`: removing old trees and conversations, and giving their disk space back.

use std::collections::HashSet;

use broodline::config::Span;
use broodline::schedule::{Schedule, Target};
use broodline::state::reserve;
use broodline::store::Sqlite;
use broodline::{Error, Row, Spec, Status, Supervisor, Timestamp};
use bytesize::ByteSize;
use clap::Args;
use futures_util::{StreamExt, TryStreamExt};

use crate::commands::tidy;
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

/// Deletions that go together share a commit.
const DELETED_TOGETHER: usize = 64;

#[derive(Args)]
pub(crate) struct GcOptions {
    /// Remove what has ended, or been idle, for this long, such as 12h or 7d
    #[arg(long, value_name = "TIME", default_value = "30d")]
    older_than: Span,
    /// Keep idle conversations, however old
    #[arg(long)]
    keep_idle: bool,
    /// Only list them
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn gc(places: &Places, options: &GcOptions) -> Result<(), Stop> {
    if options.dry_run {
        let old = old_roots(&places.onlooker().await?, options).await?;
        for root in &old {
            terminal::print(&format!("{} {}", root.spec.id.short(), root.spec.title()))?;
        }
        terminal::note(&format!("This would remove {} tree(s).", old.len()));
        return Ok(());
    }
    if places.database()?.is_some() || !places.store_file().exists() {
        terminal::note(&format!("Removed {} tree(s).", remove_old(places, options).await?));
        return Ok(());
    }

    let size_before = size_of_store(places);
    reserve::release(places.folder());
    let store = Sqlite::open(places.store_file())?;
    // After a full disk the write-ahead log is at its longest, and emptying it makes room for the deletions.
    if let Err(error) = store.shrink().await {
        tracing::debug!(%error, "the store cannot shrink before anything is removed");
    }
    let removed = remove_old(places, options).await?;
    let shrunk = store.shrink().await;
    drop(store);
    let freed = ByteSize(size_before.saturating_sub(size_of_store(places)));
    terminal::note(&format!("Removed {removed} tree(s), and gave {freed} back."));
    reserve::keep(places.folder());
    Ok(shrunk?)
}

/// Returns how many trees it removed.
async fn remove_old(places: &Places, options: &GcOptions) -> Result<usize, Stop> {
    let supervisor = places.onlooker().await?;
    let (ended, idle): (Vec<_>, Vec<_>) =
        old_roots(&supervisor, options).await?.into_iter().partition(|root| root.status == Status::Ended);
    let mut removed = ended.len();
    futures_util::stream::iter(ended)
        .map(|root| Ok(supervisor.handle(root)))
        .try_for_each_concurrent(DELETED_TOGETHER, async |tree| tree.delete().await)
        .await?;
    for root in idle {
        // Someone may have written to it since it was listed.
        match supervisor.row(root.spec.id).await {
            Ok(now) if now == root => {
                tidy::end_session(places, root, tidy::How::Delete).await?;
                removed += 1;
            }
            Ok(_) | Err(Error::UnknownTarget { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    supervisor.remove_unused_notes().await?;
    broodline::gateway::remove_unused_notes(&supervisor).await?;
    crate::commands::map::forget_removed_items(&supervisor).await?;
    supervisor.shutdown().await?;
    Ok(removed)
}

/// A conversation that a scheduled job continues is in use, however long the job's interval.
async fn old_roots(supervisor: &Supervisor, options: &GcOptions) -> Result<Vec<Row>, Error> {
    let mut scheduled = HashSet::new();
    for entry in Schedule::new(supervisor).list().await? {
        if let Target::Session(name) = &entry.job.target {
            scheduled.insert(Spec::key_of(&entry.job.agent, name));
        }
    }
    let now = Timestamp::now();
    let mut roots = supervisor.roots().await?;
    roots.retain(|root| {
        let is_unused = match root.status {
            Status::Ended => true,
            Status::Idle => !options.keep_idle && !scheduled.contains(&root.spec.key),
            _ => false,
        };
        let last_used = root.progress.ended_at.unwrap_or(root.spec.created_at);
        is_unused && now.since(last_used) >= options.older_than.0
    });
    Ok(roots)
}

fn size_of_store(places: &Places) -> u64 {
    let [database, wal, ..] = Sqlite::files(places.store_file());
    [database, wal].iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}
