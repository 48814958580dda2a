//! `broodline resume`: finishing the trees that no process runs.

use std::collections::{BTreeMap, HashSet};

use broodline::app::{App, find_session, wait_for_expired_leases};
use broodline::{Handle, Row};

use crate::error::CliError;
use crate::ui::follow::{Follower, Watched};
use crate::ui::terminal;

pub(crate) async fn resume(app: &App, target: Option<&str>, json: bool) -> Result<(), CliError> {
    if let Some(store) = app.connect().await? {
        let explain =
            || terminal::eprint("Waiting to see whether the owners of unfinished trees are still running.");
        wait_for_expired_leases(&store, explain).await?;
    }
    let reader = app.open_read_only().await?;
    let mut roots = reader.orphans().await?;
    let mut why_none = String::from("No tree is unfinished, other than any that a live process runs.");
    if let Some(hint) = app.missing_store_hint()? {
        why_none += &format!(" {hint}");
    }
    if let Some(target) = target {
        let tree = find_session(&reader, target).await?.row().await?.spec.tree;
        roots.retain(|root| root.spec.id == tree);
        why_none = if reader.row(tree).await?.status.is_settled() {
            let log = app.command_line(&format!("log {}", tree.short()));
            format!("That tree has finished; `{log}` shows it.")
        } else {
            "Another process is running that tree.".into()
        };
    }
    if roots.is_empty() {
        terminal::eprint(&why_none);
        return Ok(());
    }

    let mut by_config = BTreeMap::<_, Vec<Row>>::new();
    for root in roots {
        by_config.entry(app.config_source_for(&root)).or_default().push(root);
    }
    let mut follower = Follower::new(app, json)?;
    let mut errors = Vec::new();
    for roots in by_config.into_values() {
        match finish(app, roots, &mut follower, &mut errors).await {
            Err(error @ CliError::Interrupted(_)) => return Err(error),
            result => errors.extend(result.err()),
        }
    }
    let last = errors.pop();
    for error in errors {
        terminal::report(error);
    }
    last.map_or(Ok(()), Err)
}

/// Finishes trees that share a config. One that cannot be run goes into `errors`, and does not hold up the others.
async fn finish(
    app: &App,
    roots: Vec<Row>,
    follower: &mut Follower<'_>,
    errors: &mut Vec<CliError>,
) -> Result<(), CliError> {
    let instance = terminal::start(app, app.load_config_for(&roots[0])?).await?;
    let supervisor = instance.supervisor();
    let mut watched = Vec::new();
    for root in &roots {
        watched.push((root.spec.id, Watched::from_now(supervisor.handle(root.clone())).await?));
    }
    let adoption = instance.adopt(roots).await;
    errors.extend(adoption.skipped.into_iter().map(|(_, error)| error.into()));
    let resumed: HashSet<_> = adoption.resumed.iter().map(Handle::id).collect();
    let watched = watched.into_iter().filter(|(id, _)| resumed.contains(id)).map(|(_, watched)| watched);
    follower.follow(supervisor, watched.collect()).await
}
