//! `broodline doctor`. It changes nothing, and asks no model.

use std::collections::BTreeMap;
use std::path::Path;

use broodline::config::{Config, FILE_NAME, Providers};
use broodline::providers::{HttpModel, Listed, ListingError};
use broodline::sandbox::Sandbox;
use broodline::store::Sqlite;
use broodline::{Model, Settings, Supervisor, Timestamp};
use futures_util::future::join_all;

use crate::commands::survey::Survey;
use crate::places::Places;
use crate::stop::Stop;
use crate::ui::terminal;

enum Finding {
    Ok(String),
    Note(String),
    Problem(String),
}

pub(crate) async fn doctor(places: &Places) -> Result<(), Stop> {
    let config = places.load_config(None);
    let mut findings = match &config {
        Ok(config) => check_config(config),
        Err(error) => vec![Finding::Problem(error.to_string())],
    };
    let store = check_store(places, &mut findings).await;
    if let Ok(config) = &config {
        findings.extend(check_sandboxes(config, places).await);
        let (providers, names) = (Providers::new(config), config.providers_in_use());
        let checks = names.iter().map(|name| check_provider(name, config, &providers, store.as_ref()));
        findings.extend(join_all(checks).await.into_iter().flatten());
    }
    for finding in &findings {
        let (verdict, text) = match finding {
            Finding::Ok(text) => ("ok", text),
            Finding::Note(text) => ("note", text),
            Finding::Problem(text) => ("problem", text),
        };
        terminal::print(&format!("{verdict:8}{}", text.replace('\n', " ")))?;
    }
    let problems = findings.iter().filter(|finding| matches!(finding, Finding::Problem(_))).count();
    let summary = format!("{problems} problem(s) to mend");
    match problems {
        0 => Ok(()),
        _ if config.is_err() => Err(Stop::Usage(summary)),
        _ => Err(Stop::Failed(summary)),
    }
}

fn check_config(config: &Config) -> Vec<Finding> {
    let mut findings = vec![match config.source.file() {
        Some(path) => Finding::Ok(format!("config {}", path.display())),
        None => Finding::Note(format!("there is no {FILE_NAME}; the defaults apply")),
    }];
    if config.model.is_none() {
        findings.push(Finding::Note("no `model` is set, so each run needs --model".into()));
    }
    let faults: std::collections::BTreeSet<_> =
        config.agent_names().filter_map(|agent| config.workspace_of(agent).err()).collect();
    findings.extend(faults.into_iter().map(Finding::Problem));
    findings.extend(config.missing_openings().chain(config.missing_programs()).map(Finding::Problem));
    let channels = config.channels().and_then(broodline::gateway::check_channels);
    findings.extend(channels.err().into_iter().chain(config.heartbeat().err()).map(Finding::Problem));
    let misnamed = config
        .named_models()
        .into_iter()
        .filter_map(|(name, _)| Some((name, config.split_model(name).err()?)));
    findings.extend(misnamed.map(|(name, cause)| Finding::Problem(format!("model `{name}`: {cause}"))));
    findings
}

async fn check_sandboxes(config: &Config, places: &Places) -> Vec<Finding> {
    let (sandboxes, workspace) = match config.sandboxes() {
        Ok(sandboxes) => (sandboxes, config.workspace_of(broodline::config::MAIN_AGENT).unwrap_or_default()),
        Err(fault) => return vec![Finding::Problem(fault)],
    };
    let mut findings = Vec::new();
    for (sandbox, is_auto) in sandboxes {
        let probe = match sandbox.probe(&workspace).await {
            Ok(probe) => probe,
            Err(cause) => {
                findings.push(Finding::Problem(format!(
                    "sandbox {}: {cause}",
                    sandbox.name().unwrap_or_default()
                )));
                continue;
            }
        };
        if is_auto && !probe.can_mask {
            findings.extend(why_no_namespaces(&workspace).await);
        }
        if sandbox.name().is_none() {
            let asking =
                if config.commands_may_ask() { "need approval" } else { "run unasked, with all your rights" };
            findings.push(Finding::Note(format!("sandbox none: commands {asking}")));
            continue;
        }
        findings.push(Finding::Ok(format!("sandbox {}", probe.backend)));
        findings.push(Finding::Note(format!("{} does not enforce {}", probe.backend, probe.gaps)));
        let guarded = config.with_hidden(config.guarded_workspace(&places.store_file()));
        if let Ok(guarded) = guarded
            && let Ok(Some(path)) = guarded.sandbox(sandbox).exposed(&workspace).await
        {
            let consequence =
                if config.commands_may_ask() { "need approval" } else { "can read and change it" };
            let path = path.display();
            findings.push(Finding::Note(format!(
                "{} cannot hide {path}, so commands {consequence}",
                probe.backend
            )));
        }
    }
    findings
}

async fn why_no_namespaces(workspace: &Path) -> Vec<Finding> {
    let sandboxes = [
        #[cfg(target_os = "linux")]
        Sandbox::namespaces(),
        Sandbox::bubblewrap(),
    ];
    let mut findings = Vec::new();
    for sandbox in sandboxes {
        if let Err(cause) = sandbox.probe(workspace).await {
            let name = sandbox.name().unwrap_or_default();
            findings.push(Finding::Note(format!("the sandbox {name} does not work here: {cause}")));
        }
    }
    findings
}

/// Gives a supervisor on the store, if that is sound.
async fn check_store(places: &Places, findings: &mut Vec<Finding>) -> Option<Supervisor> {
    let path = places.store_file();
    if matches!(places.database(), Ok(None)) && !path.exists() {
        findings.push(Finding::Ok(format!("store {} will be made by the first run", path.display())));
        return None;
    }
    let checked = async {
        let place = match places.connect().await? {
            Some(database) => format!("{database}, with {} node(s)", database.nodes().await?.len()),
            None => Sqlite::open(&path)?.check().await.map(|()| path.display().to_string())?,
        };
        let store = places.onlooker().await?;
        Ok((place, store.orphans().await?.len(), store))
    };
    let (place, orphans, store) =
        checked.await.map_err(|stop: Stop| findings.push(Finding::Problem(stop.to_string()))).ok()?;
    findings.push(Finding::Ok(format!("store {place}")));
    if orphans > 0 {
        let resume = places.command("resume");
        findings.push(Finding::Note(format!(
            "no process runs {orphans} unfinished tree(s); `{resume}` finishes them"
        )));
    }
    Some(store)
}

async fn check_provider(
    name: &str,
    config: &Config,
    providers: &Providers,
    store: Option<&Supervisor>,
) -> Vec<Finding> {
    let survey = match Survey::of(name, providers, store).await {
        Ok(survey) => survey,
        Err(error) => return vec![Finding::Problem(error.to_string())],
    };
    let mut findings = Vec::new();
    for key in &survey.keys {
        let subject =
            key.name.as_ref().map_or(format!("provider {name}"), |key| format!("provider {name}, key {key}"));
        findings.push(match &key.listing {
            Ok(models) => Finding::Ok(format!("{subject}: lists {} model(s)", models.len())),
            Err(ListingError::Unreachable(cause)) => {
                return vec![Finding::Problem(format!("provider {name}: {cause}"))];
            }
            Err(ListingError::Unsupported) => {
                Finding::Note(format!("{subject}: it lists no models, so nothing more is checked"))
            }
            Err(error) => Finding::Problem(format!("{subject}: {error}")),
        });
        let is_refused = key.health.refusal.as_ref().is_some_and(|rest| rest.until > Timestamp::now());
        let finding = if is_refused { Finding::Problem } else { Finding::Note };
        findings.extend(key.troubles().into_iter().map(|trouble| finding(format!("{subject}: {trouble}"))));
    }
    let named = config.named_models().into_iter().map(|(named, _)| named);
    let named = named.filter(|named| config.split_model(named).is_ok_and(|(provider, _)| provider == name));
    let models = named.filter_map(|named| providers.model(named, &Settings::new()).ok());
    let models: BTreeMap<_, _> = models.map(|model| (model.id().to_owned(), model)).collect();
    let listed = survey.listed().unwrap_or_default();
    findings.extend(models.values().flat_map(|model| check_model(model, listed)));
    findings
}

/// Only notes, since servers answer to more names than they list.
fn check_model(model: &HttpModel, listed: &[Listed]) -> Vec<Finding> {
    let (name, mut notes) = (model.name(), Vec::new());
    let nearest = listed.iter().min_by_key(|it| strsim::levenshtein(&it.id, model.id()));
    if let Some(Listed { id, .. }) = nearest.filter(|it| it.id != model.id()) {
        notes.push(format!("{name} is not in its server's list; the nearest there is {id}"));
    }
    let remedy = format!("set context_window in [models.\"{name}\"]");
    match (model.context_window(), nearest.filter(|it| it.id == model.id()).and_then(|it| it.context_window))
    {
        (None, None) => {
            notes.push(format!("{name} has no known window, so it is compacted only on overflow; {remedy}"))
        }
        (ours, Some(reported)) if ours.is_none_or(|ours| ours > reported) => {
            notes.push(format!("{name} has a window of {reported}, says its server; {remedy}"));
        }
        _ => {}
    }
    notes.into_iter().map(Finding::Note).collect()
}
