//! `broodline init`: a first config, for the keys in the environment and the servers on this machine.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use broodline::BoxError;
use broodline::app::Options;
use broodline::config::{Config, FILE_NAME};
use broodline::providers::{Api, KNOWN, Known, Provider};
use futures_util::future::join_all;

use crate::error::CliError;
use crate::ui::terminal;

/// A model to begin with, for the providers where one is obvious.
const DEFAULT_MODELS: [&str; 4] = [
    "anthropic/claude-sonnet-5",
    "openai/gpt-5.2",
    "gemini/gemini-3.8-flash",
    "bedrock/global.anthropic.claude-sonnet-5",
];
const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const LOCAL: &str = "local";
const LIMITS: &str = "
[limits]
max_spawn_depth = 1  # with 2, subagents may have subagents
max_children = 5  # live subagents of one agent
max_tokens = 5_000_000  # for one tree; cached tokens count in full
# max_cost = 20  # in US dollars
";

/// No hosted provider is asked anything, and no key is written down.
pub(crate) async fn init(options: &Options, base_url: Option<&str>) -> Result<(), CliError> {
    let path = options.config.as_deref().unwrap_or(Path::new(FILE_NAME));
    let mut models = Vec::new();
    let mut tables = String::new();
    if let Some(url) = base_url {
        let provider =
            Provider::new(LOCAL, Api::OpenAiChat, url).map_err(|error| CliError::Usage(error.to_string()))?;
        let id = chat_model(&provider).await.map_err(|cause| {
            let address = provider.address();
            CliError::Failed(format!(
                "{address}: {cause}\nCheck that the URL ends as the server expects, usually in /v1, and that a model is loaded. \
                 If the server does not list its models, write {FILE_NAME} yourself:\n\n\
                 model = \"{LOCAL}/MODEL\"\n\n[providers.{LOCAL}]\nbase_url = {}",
                quoted(&address.to_string())
            ))
        })?;
        models.push(format!("{LOCAL}/{id}"));
        tables = format!("\n[providers.{LOCAL}]\nbase_url = {}\n", quoted(url));
    }
    let keyed = Config::default().model_names().providers_in_use();
    keyed.iter().for_each(|name| terminal::eprint(&found_key(name)));
    let has_key = |model: &&str| model.split_once('/').is_some_and(|(provider, _)| keyed.contains(provider));
    models.extend(DEFAULT_MODELS.into_iter().filter(has_key).map(String::from));
    if base_url.is_none() {
        let servers = KNOWN.iter().filter(|known| known.is_local());
        models.extend(join_all(servers.map(local_model)).await.into_iter().flatten());
    }

    let (head, next) = match (models.split_first(), keyed.first()) {
        (Some((first, [])), _) => (format!("model = {}\n", quoted(first)), next_steps(options)),
        // Fallbacks are left commented out, because one sends the work, and the bill, elsewhere.
        (Some((first, others)), _) => {
            let others: Vec<_> = others.iter().map(|model| quoted(model)).collect();
            (
                format!("model = {}\n# fallbacks = [{}]\n", quoted(first), others.join(", ")),
                next_steps(options),
            )
        }
        (None, Some(name)) => (
            format!("# model = \"{name}/MODEL\"\n"),
            format!("Set `model` in it; `{}` lists them.", options.command_line(&format!("models {name}"))),
        ),
        (None, None) => {
            let advice = "set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, start a server such as Ollama, or give --base-url.\n\
                          To use a cloud's own sign-in, set `model` to azure/..., bedrock/... or vertex/... yourself";
            return Err(CliError::Failed(format!("found no key and no local server; {advice}")));
        }
    };
    let text = format!("{head}{tables}{LIMITS}");
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|cause| {
        CliError::Failed(match cause.kind() {
            ErrorKind::AlreadyExists => format!("{} is there already, and is left as it is", path.display()),
            _ => format!("cannot write {}: {cause}", path.display()),
        })
    })?;
    terminal::eprint(&format!("Wrote {}:\n\n{text}\n{next}", path.display()));
    Ok(())
}

/// An address from the environment stays there with its key, so that the two change together.
fn found_key(name: &str) -> String {
    let Some(variable) = Known::find(name).and_then(Known::base_url_override) else {
        return format!("Found a key for {name}.");
    };
    match Provider::known(name) {
        Ok(provider) => {
            format!("Found a key for {name}, which is at {}, from {variable}.", provider.address())
        }
        Err(error) => format!("Found a key for {name}, but {error}."),
    }
}

fn next_steps(options: &Options) -> String {
    format!(
        "`{}` checks it, and `{}` tries it.",
        options.command_line("doctor"),
        options.command_line("run 'Say hello'")
    )
}

async fn local_model(known: &Known) -> Option<String> {
    let id = chat_model(&Provider::known(known.name).ok()?).await.ok()?;
    terminal::eprint(&format!("Found {} at {}.", known.name, known.base_url));
    Some(format!("{}/{id}", known.name))
}

async fn chat_model(provider: &Provider) -> Result<String, BoxError> {
    let listing = tokio::time::timeout(LIST_TIMEOUT, provider.list_models(None)).await;
    let listed = listing.map_err(|_| "it does not answer")??;
    let mut ids = listed.into_iter().map(|model| model.id);
    ids.find(|id| !id.to_lowercase().contains("embed")).ok_or("it lists no model to chat with".into())
}

fn quoted(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}
