use broodline::{CompactionResult, EventKind, Status};

use super::arguments::Places;
use super::stop::Stop;
use super::{control, state, terminal, wording};
use crate::config::Config;

/// No process runs an idle session, so this one does its compaction. Any other's is left to its owner.
pub(super) async fn compact(places: &Places, target: &str) -> Result<(), Stop> {
    let onlooker = places.onlooker().await?;
    let session = state::find(&onlooker, target).await?;
    let row = session.row().await?;
    if row.status != Status::Idle || row.spec.parent.is_some() {
        session.compact().await?;
        terminal::note("It will be compacted before its next request.");
        control::mention_if_orphaned(places, &onlooker, row.spec.tree).await;
        return Ok(());
    }

    let supervisor = places.runner(&Config::load(&places.config_source(Some(&row)))?).await?;
    let session = supervisor.handle(row.clone());
    session.compact().await?;
    let mut events = session.events(row.seq);
    match supervisor.resume(vec![row]).await.pop() {
        Some(Err(broodline::Error::OwnedElsewhere { .. } | broodline::Error::TooLate { .. }) | Ok(_))
        | None => {}
        Some(Err(error)) => return Err(error.into()),
    }
    while let Some(event) = events.next().await? {
        if let EventKind::CompactionEnd { result, tokens_before, tokens_after, .. } = event.kind
            && result != CompactionResult::Aborted
        {
            terminal::print(&wording::compaction(result, tokens_before, tokens_after))?;
            break;
        }
    }
    Ok(supervisor.shutdown().await?)
}
