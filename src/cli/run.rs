use std::fs::File;
use std::io::Read;
use std::path::Path;

use broodline::limits::MAX_IMAGE_BYTES;
use broodline::tools::Workspace;
use broodline::{BoxError, Error, Image, Row, Settings, Spawn, Status};

use super::arguments::{Places, RunOptions};
use super::follow::{Follower, Watched};
use super::state::session_key;
use super::stop::Stop;
use super::terminal;
use crate::config::{AGENT, Config, FILE_NAME, Providers, base_url_setting};

pub(super) async fn run(places: &Places, options: RunOptions) -> Result<(), Stop> {
    let task = terminal::text_or_stdin(options.task.clone(), "task")?;
    let images = options.image.iter().map(|path| read_image(path)).collect::<Result<Vec<_>, _>>()?;
    let earlier = match &options.session {
        Some(name) => earlier_session(places, name).await?,
        None => None,
    };
    let config = Config::load(&places.config_source(earlier.as_ref()))?;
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

    let (model, settings) = locate_model(&config, model, options.base_url)?;
    warn_of_unusable_fallbacks(&config, &model, &settings);
    let (source, path) = config.source.setting();
    let spawn = supervisor.spawn(AGENT, task).model(model).setting(source, as_text(path)?);
    let spawn = settings.into_iter().fold(spawn, |spawn, (name, value)| spawn.setting(name, value));
    let spawn = options.thinking.into_iter().fold(spawn, Spawn::thinking);
    let mut spawn = images.into_iter().fold(spawn, Spawn::image);
    if earlier.is_none() {
        spawn = spawn.setting(Workspace::SETTING, as_text(&config.workspace_folder().map_err(Stop::Usage)?)?);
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

/// The model's name, and the setting that `--base-url` comes to.
fn locate_model(
    config: &Config,
    model: String,
    base_url: Option<String>,
) -> Result<(String, Settings), Stop> {
    let Some(base_url) = base_url else { return Ok((model, Settings::new())) };
    if base_url.contains(['@', '?']) {
        let fault = "--base-url is stored with the tree, so it cannot hold a password or a query; put that URL in the config";
        return Err(Stop::Usage(fault.into()));
    }
    // A bare id at an address of the user's own must not take its maker's key there.
    let model =
        if model.contains('/') || config.is_alias(&model) { model } else { format!("custom/{model}") };
    let (provider, _) = config.split_model(&model).map_err(Stop::Usage)?;
    Ok((model, [(base_url_setting(&provider), base_url)].into()))
}

/// Now, and not on the bad day when one is needed.
fn warn_of_unusable_fallbacks(config: &Config, model: &str, settings: &Settings) {
    let providers = Providers::new(config);
    for name in config.fallbacks().filter(|name| *name != model) {
        if let Err(cause) = providers.model(name, settings) {
            terminal::note(&format!("warning: cannot fall back to `{name}`: {cause}"));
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

fn as_text(path: &Path) -> Result<&str, Stop> {
    path.to_str().ok_or_else(|| Stop::Usage(format!("the path {} is not UTF-8; rename it", path.display())))
}
