//! Removing the gateway's notes that nothing needs any more, for `broodline gc`.

use broodline::{Error, Supervisor};

use super::{channels, tasks};

/// Removes what is kept about sessions that are gone, and the notes that cannot be read.
pub(crate) async fn remove_unused_notes(supervisor: &Supervisor) -> Result<(), Error> {
    tasks::remove_unused(supervisor).await?;
    channels::remove_unused(supervisor).await
}
