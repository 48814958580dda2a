//! The variables that Claude Code and Codex inherit, so that they use the account that they would use if run by hand.
//!
//! A cloud's credentials are passed only if the user has chosen that cloud. A workspace's own settings cannot choose one,
//! since agents write there. The functions read the user's settings, so they do blocking I/O.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

/// Looks up a variable as the program would be given it.
pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The base URL is passed along with the keys, so that a gateway's key is never sent elsewhere.
const CLAUDE_CODE: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "CLAUDE_CODE_CERT_STORE",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY*",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_PROXY_RESOLVES_HOSTS",
    "CLAUDE_CODE_SKIP_*",
    "CLAUDE_CODE_USE_*",
    "CLAUDE_CONFIG_DIR",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_TELEMETRY",
];
/// Each cloud has model ids of its own.
const CLAUDE_MODELS: &[&str] = &["ANTHROPIC_DEFAULT_*", "ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL*"];
/// The switches that choose each cloud, and that cloud's variables.
const CLAUDE_CLOUDS: [(&[&str], &[&str]); 3] = [
    (
        &["CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE"],
        &["ANTHROPIC_AWS_*", "ANTHROPIC_BEDROCK_*", AWS],
    ),
    (
        &["CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_USE_VERTEX"],
        &[
            "ANTHROPIC_GOOGLE_CLOUD_*",
            "ANTHROPIC_VERTEX_*",
            "CLOUDSDK_CONFIG",
            "CLOUD_ML_REGION",
            "GCE_METADATA_*",
            "GCLOUD_PROJECT",
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_CLOUD_*",
            "GOOGLE_EXTERNAL_ACCOUNT_*",
            "METADATA_SERVER_DETECTION",
            "VERTEX_REGION_*",
        ],
    ),
    (
        &["CLAUDE_CODE_USE_FOUNDRY"],
        &[
            "ANTHROPIC_FOUNDRY_*",
            "AZURE_AUTHORITY_HOST",
            "AZURE_CLIENT_*",
            "AZURE_CONFIG_DIR",
            "AZURE_FEDERATED_TOKEN_FILE",
            "AZURE_POD_IDENTITY_AUTHORITY_HOST",
            "AZURE_TENANT_ID",
            "AZURE_TOKEN_CREDENTIALS",
            "IDENTITY_ENDPOINT",
            "IDENTITY_HEADER",
            "IDENTITY_SERVER_THUMBPRINT",
            "MSI_ENDPOINT",
            "MSI_SECRET",
        ],
    ),
];
const CODEX: &[&str] =
    &["CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "CODEX_CA_CERTIFICATE", "CODEX_HOME", "CODEX_OSS_*"];
const AWS: &str = "AWS_*";

/// Whether the name fits a pattern from this module, in which a final `*` stands for any ending.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix))
}

pub(super) fn of_claude_code(variable: Lookup<'_>) -> Vec<String> {
    let settings = read(variable, "CLAUDE_CONFIG_DIR", ".claude", "settings.json");
    let settings: Value = serde_json::from_str(&settings).unwrap_or_default();
    let is_on = |switch: &&str| {
        let value = match &settings["env"][*switch] {
            Value::Null => variable(switch).unwrap_or_default(),
            Value::String(value) => value.clone(),
            other => other.to_string(),
        };
        ["1", "on", "true", "yes"].contains(&value.trim().to_lowercase().as_str())
    };
    let mut patterns = CLAUDE_CODE.to_vec();
    for (switches, variables) in CLAUDE_CLOUDS {
        if switches.iter().any(is_on) {
            patterns.extend(variables.iter().chain(CLAUDE_MODELS));
        }
    }
    patterns.into_iter().map(String::from).collect()
}

/// Codex chooses a provider in its config, whose table names the variables that hold the provider's key and headers.
pub(super) fn of_codex(variable: Lookup<'_>, arguments: &[String]) -> Vec<String> {
    let file = |name: &str| read(variable, "CODEX_HOME", ".codex", name);
    // A later layer outranks an earlier one.
    let mut layers = vec![file("config.toml")];
    layers
        .extend(option_values(arguments, "-p", "--profile").map(|name| file(&format!("{name}.config.toml"))));
    let mut layers: Vec<Value> = layers.iter().filter_map(|text| toml::from_str(text).ok()).collect();
    layers.extend(option_values(arguments, "-c", "--config").filter_map(parse_override));

    let mut patterns: Vec<_> = CODEX.iter().copied().map(String::from).collect();
    let Some(provider) = layers.iter().rev().find_map(|layer| layer["model_provider"].as_str()) else {
        return patterns;
    };
    if provider.starts_with("amazon-bedrock") {
        patterns.push(AWS.into());
    }
    for table in layers.iter().map(|layer| &layer["model_providers"][provider]) {
        let headers = table["env_http_headers"].as_object().into_iter().flat_map(|headers| headers.values());
        patterns.extend(headers.chain([&table["env_key"]]).filter_map(Value::as_str).map(String::from));
    }
    patterns
}

/// Reads a file in the program's own directory. One that cannot be read chooses nothing.
fn read(variable: Lookup<'_>, dir_variable: &str, default_dir: &str, name: &str) -> String {
    let in_home = || Some(PathBuf::from(variable("HOME")?).join(default_dir));
    let dir = variable(dir_variable).map(PathBuf::from).or_else(in_home);
    dir.and_then(|dir| fs::read_to_string(dir.join(name)).ok()).unwrap_or_default()
}

/// The values of an option that is written as `-x VALUE`, `-xVALUE`, `--long VALUE` or `--long=VALUE`.
fn option_values<'a>(
    arguments: &'a [String],
    short: &'a str,
    long: &'a str,
) -> impl Iterator<Item = &'a str> {
    arguments.iter().enumerate().filter_map(move |(index, argument)| {
        if argument == short || argument == long {
            return arguments.get(index + 1).map(String::as_str);
        }
        let joined = argument.strip_prefix(long).and_then(|rest| rest.strip_prefix('='));
        joined.or_else(|| argument.strip_prefix(short))
    })
}

/// Parses `key=value` as Codex does: a value that is not TOML is a string.
fn parse_override(text: &str) -> Option<Value> {
    let (key, value) = text.split_once('=')?;
    toml::from_str(text).or_else(|_| toml::from_str(&format!("{key} = {}", Value::from(value.trim())))).ok()
}
