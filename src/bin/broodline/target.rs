//! From a TARGET to its session.

use broodline::config::MAIN_AGENT;
use broodline::{Error, Handle, Spec, Supervisor};

/// Like [`Supervisor::find`], and also by the name that was given to `--session`, and last by the start of an id.
pub(crate) async fn find(supervisor: &Supervisor, target: &str) -> Result<Handle, Error> {
    let is_unknown = |found: &Result<Handle, Error>| matches!(found, Err(Error::UnknownTarget { .. }));
    for key in [&Spec::key_of(MAIN_AGENT, target), target] {
        let found = supervisor.find(key).await;
        if !is_unknown(&found) {
            return found;
        }
    }
    let mut named = supervisor.roots().await?;
    named.retain(|root| root.spec.key == Spec::key_of(&root.spec.agent, target));
    let found = supervisor.find_among(target, named);
    if is_unknown(&found) { supervisor.find_by_id_prefix(target).await } else { found }
}
