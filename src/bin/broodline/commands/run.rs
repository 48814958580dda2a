use std::fs::File;
use std::io::Read;
use std::path::Path;

use broodline::app::App;
use broodline::limits::MAX_IMAGE_BYTES;
use broodline::report::wording::shell_word;
use broodline::{BoxError, Budget, EndReason, Error, Image, Row, Spawn, Status};

use crate::args::RunOptions;
use crate::launch;
use crate::stop::Stop;
use crate::ui::follow::{Follower, Watched};
use crate::ui::terminal;

pub(crate) async fn run(app: &App, options: RunOptions) -> Result<(), Stop> {
    let (terms, task) = (options.terms, terminal::text_or_stdin(options.task, "task")?);
    let images = options.image.iter().map(|path| read_image(path)).collect::<Result<Vec<_>, _>>()?;
    let earlier = match &options.session {
        Some(name) => earlier_session(app, &terms.agent, name).await?,
        None => None,
    };
    let config =
        earlier.as_ref().map_or_else(|| app.load_config(), |session| app.load_config_for(session))?;
    let launch = launch::prepare(&config, &terms, earlier.as_ref())?;
    let schema = launch::schema(&terms)?;

    let mut follower = Follower::new(app, options.json)?;
    let supervisor = launch::start(app.instance(config)).await?.supervisor().clone();
    let others = supervisor.orphans().await?;
    let others =
        others.iter().filter(|other| earlier.as_ref().is_none_or(|own| own.spec.id != other.spec.id)).count();
    if others > 0 {
        terminal::note(&format!(
            "{others} other tree(s) here are unfinished; `{}` finishes them.",
            app.command_line("resume")
        ));
    }

    let budget = terms.budget.over(Budget::default());
    let spawn = launch.spawn(&supervisor, task).attended().budget(budget);
    let spawn = schema.into_iter().fold(spawn, Spawn::schema);
    let spawn = terms.check.into_iter().fold(spawn, Spawn::check);
    let spawn = images.into_iter().fold(spawn, Spawn::image);
    let root = options.session.into_iter().fold(spawn, Spawn::session).await?;
    let watched = Watched::new(root, earlier.map_or(0, |row| row.seq)).asking(launch.may_ask());
    follower.follow(&supervisor, vec![watched]).await
}

async fn earlier_session(app: &App, agent: &str, name: &str) -> Result<Option<Row>, Stop> {
    let row = match app.open_read_only().await?.find(&broodline::Spec::key_of(agent, name)).await {
        Err(Error::UnknownTarget { .. }) => return Ok(None),
        found => found?.row().await?,
    };
    match row.progress.outcome.as_ref().filter(|_| row.status == Status::Ended) {
        None => Ok(Some(row)),
        Some(outcome) if outcome.end_reason == EndReason::SessionReset => Ok(None),
        Some(_) => {
            let reset = app.command_line(&format!("reset {}", shell_word(name)));
            Err(Stop::Failed(format!(
                "too late: the session `{name}` was killed; choose another name, or free this one with `{reset}`"
            )))
        }
    }
}

fn read_image(path: &Path) -> Result<Image, Stop> {
    let read = || -> Result<Image, BoxError> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(Image::new(&bytes)?)
    };
    read().map_err(|cause| Stop::Usage(format!("cannot use {}: {cause}", path.display())))
}
