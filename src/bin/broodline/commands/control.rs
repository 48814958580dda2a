//! `steer`, `send`, `answer` and `kill`, which only store mail. Whoever runs the tree acts on it.

use std::time::Duration;

use broodline::{Delivery, Error, SessionId, Supervisor};

use crate::args::Words;
use crate::places::Places;
use crate::stop::Stop;
use crate::target;
use crate::ui::terminal;

const OWNER_CHECK: Duration = Duration::from_millis(500);

pub(crate) enum Order {
    Steer,
    Send,
    Answer,
}

pub(crate) async fn tell(places: &Places, order: Order, words: Words) -> Result<(), Stop> {
    let row = target::find(&places.onlooker().await?, &words.target).await?.row().await?;
    let (supervisor, tree) = (places.messenger(&row).await?, row.spec.tree);
    let (session, text) = (supervisor.handle(row), terminal::text_or_stdin(words.message, "message")?);
    let receipt = match order {
        Order::Steer => session.steer(text).await?,
        Order::Send => session.send(text).await?,
        Order::Answer if session.question().await?.is_none() => {
            return Err(Stop::Failed(format!("`{}` is not waiting for an answer", words.target)));
        }
        Order::Answer => session.answer(text).await?,
    };
    let delivery = if words.wait {
        while_run(places, &supervisor, tree, receipt.wait()).await.transpose()?
    } else {
        mention_if_orphaned(places, &supervisor, tree).await;
        None
    };
    let delivery = delivery.unwrap_or(Delivery::Stored);
    show(receipt.id(), delivery)?;
    match delivery {
        Delivery::Applied => Ok(()),
        _ if words.wait => Err(Stop::Failed("it has not been applied".into())),
        _ => Ok(()),
    }
}

pub(crate) async fn receipt(places: &Places, target: &str, number: u64) -> Result<(), Stop> {
    match target::find(&places.onlooker().await?, target).await?.receipt(number).delivery().await {
        Err(Error::Invalid(unknown)) => Err(Stop::Failed(unknown)),
        delivery => show(number, delivery?),
    }
}

fn show(number: u64, delivery: Delivery) -> Result<(), Stop> {
    Ok(terminal::print(&format!("receipt {number}: {}", delivery.to_string().replace('_', " ")))?)
}

pub(crate) async fn kill(places: &Places, target: &str) -> Result<(), Stop> {
    let supervisor = places.onlooker().await?;
    let session = target::find(&supervisor, target).await?;
    let tree = session.row().await?.spec.tree;
    session.kill().await?;
    mention_if_orphaned(places, &supervisor, tree).await;
    Ok(())
}

/// Waits for what the tree's owner will do, but only for as long as it has one.
pub(crate) async fn while_run<T>(
    places: &Places,
    supervisor: &Supervisor,
    tree: SessionId,
    effect: impl Future<Output = T>,
) -> Option<T> {
    let orphaned = async {
        while !mention_if_orphaned(places, supervisor, tree).await {
            tokio::time::sleep(OWNER_CHECK).await;
        }
    };
    tokio::select! {
        biased;
        effect = effect => Some(effect),
        () = orphaned => None,
    }
}

/// The order is stored by now, so a failure to look is no failure of the command.
pub(crate) async fn mention_if_orphaned(places: &Places, supervisor: &Supervisor, tree: SessionId) -> bool {
    let is_orphaned =
        supervisor.orphans().await.is_ok_and(|orphans| orphans.iter().any(|root| root.spec.id == tree));
    if is_orphaned {
        let resume = places.command(&format!("resume {}", tree.short()));
        terminal::note(&format!("Stored. No process runs this tree, so it takes effect with `{resume}`."));
    }
    is_orphaned
}
