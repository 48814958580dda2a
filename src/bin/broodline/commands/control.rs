//! `steer`, `send`, `answer` and `kill`, which only store mail. Whoever runs the tree acts on it.

use broodline::app::{App, find_session, is_orphaned, while_owned};
use broodline::{Delivery, Error, SessionId, Supervisor};

use crate::args::Words;
use crate::stop::Stop;
use crate::ui::terminal;

pub(crate) enum Order {
    Steer,
    Send,
    Answer,
}

pub(crate) async fn tell(app: &App, order: Order, words: Words) -> Result<(), Stop> {
    let row = find_session(&app.open_read_only().await?, &words.target).await?.row().await?;
    let (supervisor, tree) = (app.open_control(&row).await?, row.spec.tree);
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
        let delivery = while_owned(&supervisor, tree, receipt.wait()).await.transpose()?;
        if delivery.is_none() {
            mention_pending(app, tree);
        }
        delivery
    } else {
        mention_if_orphaned(app, &supervisor, tree).await;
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

pub(crate) async fn receipt(app: &App, target: &str, number: u64) -> Result<(), Stop> {
    match find_session(&app.open_read_only().await?, target).await?.receipt(number).delivery().await {
        Err(Error::Invalid(unknown)) => Err(Stop::Failed(unknown)),
        delivery => show(number, delivery?),
    }
}

fn show(number: u64, delivery: Delivery) -> Result<(), Stop> {
    Ok(terminal::print(&format!("receipt {number}: {}", delivery.to_string().replace('_', " ")))?)
}

pub(crate) async fn kill(app: &App, target: &str) -> Result<(), Stop> {
    let supervisor = app.open_read_only().await?;
    let session = find_session(&supervisor, target).await?;
    let tree = session.row().await?.spec.tree;
    session.kill().await?;
    mention_if_orphaned(app, &supervisor, tree).await;
    Ok(())
}

/// The request is stored by now, so a failure to look is no failure of the command.
pub(crate) async fn mention_if_orphaned(app: &App, supervisor: &Supervisor, tree: SessionId) {
    if is_orphaned(supervisor, tree).await {
        mention_pending(app, tree);
    }
}

pub(crate) fn mention_pending(app: &App, tree: SessionId) {
    let resume = app.command_line(&format!("resume {}", tree.short()));
    terminal::note(&format!("Stored. No process runs this tree, so it takes effect with `{resume}`."));
}
