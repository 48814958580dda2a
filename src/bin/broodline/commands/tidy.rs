//! `reset` and `delete`.

use broodline::{Error, Row};

use crate::commands::control;
use crate::places::Places;
use crate::stop::Stop;
use crate::target;

pub(crate) enum How {
    Reset,
    Delete,
}

pub(crate) async fn end(places: &Places, target: &str, how: How) -> Result<(), Stop> {
    let row = target::find(&places.onlooker().await?, target).await?.row().await?;
    end_session(places, row, how).await
}

pub(crate) async fn end_session(places: &Places, row: Row, how: How) -> Result<(), Stop> {
    let (supervisor, tree) = (places.messenger(&row).await?, row.spec.tree);
    let (root, session) = (supervisor.find(&tree.to_string()).await?, supervisor.handle(row));
    let ended = match how {
        How::Reset => session.reset().await,
        How::Delete => session.delete().await,
    };
    match ended {
        // A messenger can see sessions out, but has no agents for a tree that has other work.
        Err(Error::UnknownAgent { .. }) => {
            let ended = control::while_run(places, &supervisor, tree, session.wait()).await.transpose()?;
            if ended.is_some() && matches!(how, How::Delete) {
                match session.delete().await {
                    // Its tree's owner was first.
                    Err(Error::UnknownTarget { .. }) => {}
                    deleted => deleted?,
                }
            }
        }
        ended => ended?,
    }
    if root.is_local() {
        root.wait().await?;
    }
    Ok(supervisor.shutdown().await?)
}
