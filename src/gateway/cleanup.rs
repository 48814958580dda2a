//! Removing the gateway's notes that nothing needs any more, for `broodline gc`.

use super::{channels, tasks};
use crate::{Error, Supervisor};

/// Removes what is kept about sessions that are gone, and the notes that cannot be read.
pub async fn remove_unused_notes(supervisor: &Supervisor) -> Result<(), Error> {
    tasks::remove_unused(supervisor).await?;
    channels::remove_unused(supervisor).await
}
