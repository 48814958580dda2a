//! `broodline compact`: shortening a session's history on request.

use broodline::Status;
use broodline::app::{App, Compacted, find_session};
use broodline::report::wording;

use crate::commands::control;
use crate::error::CliError;
use crate::signals::Interrupts;
use crate::ui::terminal;

pub(crate) async fn compact(app: &App, target: &str) -> Result<(), CliError> {
    let reader = app.open_read_only().await?;
    let session = find_session(&reader, target).await?.row().await?;
    let tree = session.spec.tree;
    let mut interrupts = Interrupts::catch()?;
    let Some(mut compaction) = app.compact(session).await? else {
        terminal::eprint("It will be compacted before its next request.");
        control::mention_if_orphaned(app, &reader, tree).await;
        return Ok(());
    };
    terminal::warn(compaction.instance().warnings());
    let explain = |wait| terminal::eprint(&wording::status(Status::Waiting, Some(wait), None));
    let compacted = tokio::select! {
        compacted = compaction.wait(explain) => compacted.map_err(CliError::from),
        () = interrupts.next() => {
            Err(CliError::Interrupted(format!("Interrupted. `{}` finishes the compaction.", app.command_line("resume"))))
        }
    };
    compaction.instance().supervisor().shutdown().await?;
    let Some(Compacted { result, tokens_before, tokens_after, failure, .. }) = compacted? else {
        return Ok(());
    };
    let message = wording::compaction(result, tokens_before, tokens_after, failure.as_deref());
    if failure.is_some() { Err(CliError::Failed(message)) } else { Ok(terminal::print(&message)?) }
}
