//! `steer`, `send` and `kill`, which only store mail. Whoever runs the tree acts on it.

use broodline::{SessionId, Supervisor};

use super::arguments::Places;
use super::stop::Stop;
use super::{state, terminal};

pub(super) enum Order {
    Steer(String),
    Send(String),
    Kill,
}

pub(super) async fn order(places: &Places, target: &str, order: Order) -> Result<(), Stop> {
    let supervisor = places.onlooker().await?;
    let row = state::find(&supervisor, target).await?.row().await?;
    let tree = row.spec.tree;
    let session = places.messenger(&row).await?.handle(row);
    match order {
        Order::Steer(message) => session.steer(terminal::text_or_stdin(message, "message")?).await?,
        Order::Send(message) => session.send(terminal::text_or_stdin(message, "message")?).await?,
        Order::Kill => session.kill().await?,
    }
    mention_if_orphaned(places, &supervisor, tree).await;
    Ok(())
}

/// The order is stored by now, so a failure to look is no failure of the command.
pub(super) async fn mention_if_orphaned(places: &Places, supervisor: &Supervisor, tree: SessionId) {
    if supervisor.orphans().await.is_ok_and(|orphans| orphans.iter().any(|root| root.spec.id == tree)) {
        let resume = places.command(&format!("resume {}", tree.short()));
        terminal::note(&format!("Stored. No process runs this tree, so it takes effect with `{resume}`."));
    }
}
