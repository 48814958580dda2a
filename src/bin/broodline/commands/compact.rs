use broodline::report::wording;
use broodline::{CompactionResult, EventKind, Events, Status};

use crate::commands::control;
use crate::places::Places;
use crate::stop::{Interrupts, Stop};
use crate::target;
use crate::ui::terminal;

/// No process runs an idle session, so this one does its compaction. Any other's is left to its owner.
pub(crate) async fn compact(places: &Places, target: &str) -> Result<(), Stop> {
    let onlooker = places.onlooker().await?;
    let session = target::find(&onlooker, target).await?;
    let row = session.row().await?;
    if row.status != Status::Idle || row.spec.parent.is_some() {
        session.compact().await?;
        terminal::note("It will be compacted before its next request.");
        control::mention_if_orphaned(places, &onlooker, row.spec.tree).await;
        return Ok(());
    }

    let mut interrupts = Interrupts::catch()?;
    let supervisor = places.runner(&places.load_config(Some(&row))?).await?;
    let session = supervisor.handle(row.clone());
    session.compact().await?;
    let events = session.events(row.seq);
    match supervisor.resume(vec![row]).await.pop() {
        Some(Err(broodline::Error::OwnedElsewhere { .. } | broodline::Error::TooLate { .. }) | Ok(_))
        | None => {}
        Some(Err(error)) => return Err(error.into()),
    }
    let compacted = tokio::select! {
        compacted = see_through(events) => compacted,
        () = interrupts.next() => {
            Err(Stop::Interrupted(format!("Interrupted. `{}` finishes the compaction.", places.command("resume"))))
        }
    };
    supervisor.shutdown().await?;
    compacted
}

async fn see_through(mut events: Events) -> Result<(), Stop> {
    while let Some(event) = events.next().await? {
        match event.kind {
            EventKind::Waiting(wait) => terminal::note(&wording::status(Status::Waiting, Some(wait), None)),
            EventKind::CompactionEnd { result, tokens_before, tokens_after, failure, .. }
                if result != CompactionResult::Aborted =>
            {
                let told = wording::compaction(result, tokens_before, tokens_after, failure.as_deref());
                return if failure.is_some() { Err(Stop::Failed(told)) } else { Ok(terminal::print(&told)?) };
            }
            _ => {}
        }
    }
    Ok(())
}
