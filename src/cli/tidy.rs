//! `reset`, `delete` and `gc`.

use std::time::Duration;

use broodline::{Error, Status, Timestamp};
use futures_util::{StreamExt, TryStreamExt};

use super::places::Places;
use super::stop::Stop;
use super::{control, target, terminal};

/// Deletions that go together share a commit.
const DELETED_TOGETHER: usize = 64;

pub(super) enum How {
    Reset,
    Delete,
}

pub(super) async fn end(places: &Places, target: &str, how: How) -> Result<(), Stop> {
    let row = target::find(&places.onlooker().await?, target).await?.row().await?;
    let (supervisor, tree) = (places.messenger(&row).await?, row.spec.tree);
    let (root, session) = (supervisor.find(&tree.to_string()).await?, supervisor.handle(row));
    let ended = match how {
        How::Reset => session.reset().await,
        How::Delete => session.delete().await,
    };
    match ended {
        // A messenger can see sessions out, but has no agents for a tree that has other work.
        Err(Error::UnknownAgent { .. }) => {
            let ended = control::while_run(places, &supervisor, tree, session.wait()).await.transpose()?;
            if ended.is_some() && matches!(how, How::Delete) {
                match session.delete().await {
                    // Its tree's owner was first.
                    Err(Error::UnknownTarget { .. }) => {}
                    deleted => deleted?,
                }
            }
        }
        ended => ended?,
    }
    if root.is_local() {
        root.wait().await?;
    }
    Ok(supervisor.shutdown().await?)
}

pub(super) async fn collect(places: &Places, older_than: Duration, dry_run: bool) -> Result<(), Stop> {
    let (supervisor, now) = (places.onlooker().await?, Timestamp::now());
    let mut roots = supervisor.roots().await?;
    roots.retain(|root| {
        root.status == Status::Ended && root.progress.ended_at.is_some_and(|at| now.since(at) >= older_than)
    });
    let count = roots.len();
    if dry_run {
        roots.iter().try_for_each(|root| {
            terminal::print(&format!("{} {}", root.spec.id.short(), root.spec.title()))
        })?;
    } else {
        let trees = futures_util::stream::iter(roots).map(|root| Ok(supervisor.handle(root)));
        trees.try_for_each_concurrent(DELETED_TOGETHER, async |tree| tree.delete().await).await?;
        supervisor.forget_unused_prompts().await?;
    }
    terminal::note(&format!("{} {count} tree(s).", if dry_run { "This would remove" } else { "Removed" }));
    Ok(())
}
