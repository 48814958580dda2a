//! From the flags and the config to the spawn of a root.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use broodline::config::{Config, FILE_NAME, Providers, RULES_SETTING, Rules, base_url_setting};
use broodline::limits::MAX_SCHEMA_BYTES;
use broodline::tools::Workspace;
use broodline::{BoxError, Model, OutsideAgent, Row, Settings, Spawn, Supervisor, Thinking};
use serde_json::Value;

use crate::args::TaskOptions;
use crate::stop::Stop;
use crate::ui::terminal;

pub(crate) struct Launch {
    pub(crate) agent: String,
    pub(crate) model: String,
    pub(crate) settings: Settings,
    pub(crate) schema: Option<Value>,
    pub(crate) is_priced: bool,
    pub(crate) may_ask: bool,
    pub(crate) window: Option<u64>,
    thinking: Option<Thinking>,
    /// Not among the settings, so that a change of rules does not make another batch.
    rules: Rules,
}

impl Launch {
    /// A session that is continued keeps its workspace, and its model unless another is given.
    pub(crate) fn new(config: &Config, options: &TaskOptions, earlier: Option<&Row>) -> Result<Self, Stop> {
        let outside = config.outside_of(&options.agent);
        if outside.is_some()
            && (options.model.is_some() || options.base_url.is_some() || options.thinking.is_some())
        {
            let agent = &options.agent;
            return Err(Stop::Usage(format!(
                "`{agent}` is an outside agent; set its model in [agents.{agent}.outside]"
            )));
        }
        // The kernel gives an outside agent's name for its model.
        let stored_model =
            outside.as_ref().map(|_| options.agent.clone()).or(earlier.map(|row| row.spec.model.clone()));
        let model = options.model.clone().or(stored_model.filter(|name| !name.is_empty())).or(config.model_of(&options.agent)).ok_or_else(|| {
            Stop::Usage(format!("no model is set; give --model PROVIDER/MODEL, or `model` in {FILE_NAME}. `broodline demo` needs none"))
        })?;
        let (model, mut settings) = locate_model(config, model, options.base_url.clone())?;
        if outside.is_none() {
            warn_of_unusable_models(config, &options.agent, &model, &settings);
        }
        if config
            .sandboxes()
            .is_ok_and(|all| all.iter().any(|(sandbox, is_auto)| *is_auto && sandbox.name().is_none()))
        {
            terminal::note(
                "warning: no sandbox works here, so commands have none; `broodline doctor` says why",
            );
        }
        config.missing_openings().for_each(|fault| terminal::note(&format!("warning: {fault}")));
        let (source, path) = config.source.setting();
        settings.insert(source.into(), as_text(path)?.into());
        if earlier.is_none() {
            settings.insert(
                Workspace::SETTING.into(),
                as_text(&config.workspace_of(&options.agent).map_err(Stop::Usage)?)?.into(),
            );
        }
        let schema = options.schema.as_deref().map(read_schema).transpose()?;
        let found = Providers::new(config).model(&model, &settings).ok().filter(|_| outside.is_none());
        Ok(Self {
            is_priced: found.as_ref().is_none_or(|model| model.price().is_some())
                && outside.is_none_or(|outside| outside.reports_cost()),
            window: found.and_then(|model| model.context_window()),
            may_ask: config.may_ask(),
            agent: options.agent.clone(),
            model,
            settings,
            schema,
            thinking: options.thinking,
            rules: config.rules.clone(),
        })
    }

    /// Without the schema, which is not for every root.
    pub(crate) fn spawn(&self, supervisor: &Supervisor, task: String) -> Spawn {
        let spawn =
            supervisor.spawn(&self.agent, task).model(&self.model).setting(RULES_SETTING, &self.rules.0);
        let spawn = self.settings.iter().fold(spawn, |spawn, (name, value)| spawn.setting(name, value));
        self.thinking.into_iter().fold(spawn, Spawn::thinking)
    }
}

fn read_schema(given: &str) -> Result<Value, Stop> {
    let is_inline = given.trim_start().starts_with('{');
    let read = || -> Result<Value, BoxError> {
        // Room for a file's indentation, which the kernel's limit does not count.
        let most = 10 * MAX_SCHEMA_BYTES as u64;
        let text =
            if is_inline { given.into() } else { io::read_to_string(File::open(given)?.take(most + 1))? };
        if text.len() as u64 > most {
            return Err(format!("a schema may have at most {MAX_SCHEMA_BYTES} bytes").into());
        }
        Ok(serde_json::from_str(&broodline::text::decode(&text).text)?)
    };
    read().map_err(|cause| {
        Stop::Usage(format!("cannot use the schema {}: {cause}", if is_inline { "given" } else { given }))
    })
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
fn warn_of_unusable_models(config: &Config, agent: &str, model: &str, settings: &Settings) {
    let providers = Providers::new(config);
    for name in config.fallbacks().filter(|name| *name != model) {
        if let Err(cause) = providers.model(name, settings) {
            terminal::note(&format!("warning: cannot fall back to `{name}`: {cause}"));
        }
    }
    if let Some(name) = config.subagent_model_of(agent)
        && let Err(cause) = providers.model(name, settings)
    {
        terminal::note(&format!("warning: subagents cannot use `{name}`: {cause}"));
    }
}

fn as_text(path: &Path) -> Result<&str, Stop> {
    path.to_str().ok_or_else(|| Stop::Usage(format!("the path {} is not UTF-8; rename it", path.display())))
}
