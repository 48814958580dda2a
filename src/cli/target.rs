//! From a TARGET to its session.

use broodline::{Error, Handle, Spec, Supervisor};

use crate::config::MAIN_AGENT;

/// Like [`Supervisor::find`], and also by the name that was given to `--session`. The main agent's
/// names come before the start of an id, and other agents' after.
pub(super) async fn find(supervisor: &Supervisor, target: &str) -> Result<Handle, Error> {
    for key in [&Spec::key_of(MAIN_AGENT, target), target] {
        match supervisor.find(key).await {
            Err(Error::UnknownTarget { .. }) => {}
            found => return found,
        }
    }
    let mut named = supervisor.roots().await?;
    named.retain(|root| root.spec.key == Spec::key_of(&root.spec.agent, target));
    supervisor.find_among(target, named)
}
