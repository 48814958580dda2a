use broodline::app::{App, find_session};
use broodline::{Budget, FailureKind, Retry};

use crate::args::RetryOptions;
use crate::launch;
use crate::stop::Stop;
use crate::ui::follow::{Follower, Watched};
use crate::ui::terminal;

/// Then follows the whole tree, since it is the root's answer that the retry is for.
pub(crate) async fn retry(app: &App, options: RetryOptions) -> Result<(), Stop> {
    let message = options.message.map(|message| terminal::text_or_stdin(message, "message")).transpose()?;
    let reader = app.open_read_only().await?;
    let row = find_session(&reader, &options.target).await?.row().await?;
    let root = reader.find(&row.spec.tree.to_string()).await?.row().await?;

    let is_spent = root
        .progress
        .outcome
        .iter()
        .flat_map(|outcome| &outcome.error)
        .any(|error| error.kind == FailureKind::Budget);
    if is_spent && row.spec.parent.is_some() && root.spec.budget != Budget::default() {
        let retry = app.command_line(&format!("retry {}", root.spec.id.short()));
        return Err(Stop::Failed(format!(
            "its tree is out of budget; first run `{retry}` with a higher --max-tokens or --max-cost"
        )));
    }

    let mut follower = Follower::new(app, options.json)?;
    let supervisor = launch::start(app.instance(app.load_config_for(&root)?)).await?.supervisor().clone();
    let watched = Watched::from_now(supervisor.handle(root)).await?;
    let budget = options.budget.over(Budget::default());
    let retry = message.into_iter().fold(supervisor.handle(row).retry().budget(budget), Retry::message);
    let retry = options.model.into_iter().fold(retry, Retry::model);
    options.timeout.into_iter().map(|span| span.0).fold(retry, Retry::timeout).await?;
    follower.follow(&supervisor, vec![watched]).await
}
