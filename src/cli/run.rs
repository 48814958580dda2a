use std::path::Path;

use broodline::tools::Workspace;
use broodline::{Error, Row, Spawn, Status};

use super::arguments::{Places, RunOptions};
use super::follow::{Follower, Watched};
use super::state::session_key;
use super::stop::Stop;
use super::terminal;
use crate::config::{AGENT, CONFIG_SETTING, Config, FILE_NAME, base_url_setting, split_model};

pub(super) async fn run(places: &Places, options: RunOptions) -> Result<(), Stop> {
    let task = terminal::text_or_stdin(options.task.clone(), "task")?;
    let earlier = match &options.session {
        Some(name) => earlier_session(places, name).await?,
        None => None,
    };
    let config = Config::load(places.config_path(earlier.as_ref()).as_deref())?;
    let stored_model = earlier.as_ref().map(|row| row.spec.model.clone());
    let model = options.model.clone().or(stored_model).or(config.model.clone()).ok_or_else(|| {
        Stop::Usage(format!("no model is set; give --model PROVIDER/MODEL, or `model` in {FILE_NAME}. `broodline demo` needs none"))
    })?;

    let mut follower = Follower::new(places, options.json)?;
    let supervisor = places.runner(&config).await?;
    let others = supervisor.orphans().await?;
    let others =
        others.iter().filter(|other| earlier.as_ref().is_none_or(|own| own.spec.id != other.spec.id)).count();
    if others > 0 {
        terminal::note(&format!(
            "{others} other tree(s) here are unfinished; `{}` finishes them.",
            places.command("resume")
        ));
    }

    let mut spawn = locate_model(supervisor.spawn(AGENT, task), &model, options.base_url.as_deref())?;
    if let Some(path) = &config.path {
        spawn = spawn.setting(CONFIG_SETTING, as_text(path)?);
    }
    if earlier.is_none() {
        let workspace = config.workspace.as_deref().unwrap_or(Path::new("."));
        let found = workspace.canonicalize().ok().filter(|found| found.is_dir());
        let missing = || {
            Stop::Usage(format!(
                "the workspace {} is not a folder; mend `workspace` in the config",
                workspace.display()
            ))
        };
        spawn = spawn.setting(Workspace::SETTING, as_text(&found.ok_or_else(missing)?)?);
    }
    let root = options.session.into_iter().fold(spawn, Spawn::session).await?;
    let watched = Watched::new(root, earlier.as_slice());
    follower.follow(&supervisor, vec![watched]).await
}

async fn earlier_session(places: &Places, name: &str) -> Result<Option<Row>, Stop> {
    let row = match places.onlooker().await?.find(&session_key(name)).await {
        Err(Error::UnknownTarget { .. }) => return Ok(None),
        found => found?.row().await?,
    };
    if row.status == Status::Ended {
        return Err(Stop::Failed(format!("too late: the session `{name}` was killed; choose another name")));
    }
    Ok(Some(row))
}

fn locate_model(spawn: Spawn, model: &str, base_url: Option<&str>) -> Result<Spawn, Stop> {
    let Some(base_url) = base_url else { return Ok(spawn.model(model)) };
    if base_url.contains(['@', '?']) {
        let fault = "--base-url is stored with the tree, so it cannot hold a password or a query; put that URL in the config";
        return Err(Stop::Usage(fault.into()));
    }
    // With the address given, the provider's name says nothing more.
    let model = if model.contains('/') { model.into() } else { format!("custom/{model}") };
    let (provider, _) = split_model(&model).map_err(Stop::Usage)?;
    Ok(spawn.setting(base_url_setting(&provider), base_url).model(model))
}

fn as_text(path: &Path) -> Result<&str, Stop> {
    path.to_str().ok_or_else(|| Stop::Usage(format!("the path {} is not UTF-8; rename it", path.display())))
}
