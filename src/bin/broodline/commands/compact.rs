//! `broodline compact`: shortening a session's history on request.

use broodline::app::{App, find_session};
use broodline::report::wording;
use broodline::{CompactionResult, EventKind, Events, Status};

use crate::commands::control;
use crate::error::CliError;
use crate::signals::Interrupts;
use crate::ui::terminal;

/// An idle session is compacted by this process, since no other runs it. Any other session is left to its owner.
pub(crate) async fn compact(app: &App, target: &str) -> Result<(), CliError> {
    let reader = app.open_read_only().await?;
    let session = find_session(&reader, target).await?;
    let row = session.row().await?;
    if row.status != Status::Idle || row.spec.parent.is_some() {
        session.compact().await?;
        terminal::eprint("It will be compacted before its next request.");
        control::mention_if_orphaned(app, &reader, row.spec.tree).await;
        return Ok(());
    }

    let mut interrupts = Interrupts::catch()?;
    let instance = terminal::start(app, app.load_config_for(&row)?).await?;
    let supervisor = instance.supervisor();
    let session = supervisor.handle(row.clone());
    session.compact().await?;
    let events = session.events(row.seq);
    if let Some((_, error)) = instance.adopt(vec![row]).await.skipped.pop() {
        return Err(error.into());
    }
    let compacted = tokio::select! {
        compacted = await_compaction(events) => compacted,
        () = interrupts.next() => {
            Err(CliError::Interrupted(format!("Interrupted. `{}` finishes the compaction.", app.command_line("resume"))))
        }
    };
    supervisor.shutdown().await?;
    compacted
}

async fn await_compaction(mut events: Events) -> Result<(), CliError> {
    while let Some(event) = events.next().await? {
        match event.kind {
            EventKind::Waiting(wait) => terminal::eprint(&wording::status(Status::Waiting, Some(wait), None)),
            EventKind::CompactionEnd { result, tokens_before, tokens_after, failure, .. }
                if result != CompactionResult::Aborted =>
            {
                let message = wording::compaction(result, tokens_before, tokens_after, failure.as_deref());
                return if failure.is_some() {
                    Err(CliError::Failed(message))
                } else {
                    Ok(terminal::print(&message)?)
                };
            }
            _ => {}
        }
    }
    Ok(())
}
