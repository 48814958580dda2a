//! `broodline reset` and `delete`.

use broodline::app::{App, Effect, Ending, find_session};

use crate::commands::control;
use crate::error::CliError;

pub(crate) async fn end(app: &App, target: &str, ending: Ending) -> Result<(), CliError> {
    let session = find_session(&app.open_read_only().await?, target).await?.row().await?;
    let tree = session.spec.tree;
    if app.end_session(session, ending).await? == Effect::Pending {
        control::mention_pending(app, tree);
    }
    Ok(())
}
