use broodline::{Budget, FailureKind, Retry};

use crate::args::RetryOptions;
use crate::places::Places;
use crate::stop::Stop;
use crate::target;
use crate::ui::follow::{Follower, Watched};
use crate::ui::terminal;

/// Then follows the whole tree, since it is the root's answer that the retry is for.
pub(crate) async fn retry(places: &Places, options: RetryOptions) -> Result<(), Stop> {
    let message = options.message.map(|message| terminal::text_or_stdin(message, "message")).transpose()?;
    let onlooker = places.onlooker().await?;
    let row = target::find(&onlooker, &options.target).await?.row().await?;
    let root = onlooker.find(&row.spec.tree.to_string()).await?.row().await?;

    let is_spent = root
        .progress
        .outcome
        .iter()
        .flat_map(|outcome| &outcome.error)
        .any(|error| error.kind == FailureKind::Budget);
    if is_spent && row.spec.parent.is_some() && root.spec.budget != Budget::default() {
        let retry = places.command(&format!("retry {}", root.spec.id.short()));
        return Err(Stop::Failed(format!(
            "its tree is out of budget; first run `{retry}` with a higher --max-tokens or --max-cost"
        )));
    }

    let mut follower = Follower::new(places, options.json)?;
    let supervisor = places.runner(&places.load_config(Some(&root))?).await?;
    let watched = Watched::from_now(supervisor.handle(root)).await?;
    let budget = options.budget.over(Budget::default());
    let retry = message.into_iter().fold(supervisor.handle(row).retry().budget(budget), Retry::message);
    let retry = options.model.into_iter().fold(retry, Retry::model);
    options.timeout.into_iter().map(|span| span.0).fold(retry, Retry::timeout).await?;
    follower.follow(&supervisor, vec![watched]).await
}
