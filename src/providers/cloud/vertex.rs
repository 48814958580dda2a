//! The addresses of Google Vertex. A base URL ends with the project, the location and the publisher of the models.

use std::path::PathBuf;

use reqwest::Url;
use serde_json::Value;

use crate::Error;
use crate::providers::environment::{first_variable, url_part, variable};

const GOOGLE: &str = "/publishers/google";
const ANTHROPIC: &str = "/publishers/anthropic";

pub(super) fn location_of(host: &str) -> Option<&str> {
    match host.strip_suffix(".googleapis.com")? {
        "aiplatform" => Some("global"),
        name => name
            .strip_suffix("-aiplatform")
            .or_else(|| name.strip_prefix("aiplatform.")?.strip_suffix(".rep")),
    }
}

/// Vertex's API that is compatible with OpenAI is below `/endpoints`.
pub(super) fn is_path(path: &str) -> bool {
    let is_in_project = path.contains("/projects/") && !path.contains("/endpoints/");
    path.is_empty() || path.ends_with(GOOGLE) || is_in_project
}

pub(super) fn url_in_environment(is_for_claude: bool) -> Result<String, Error> {
    let location = location(is_for_claude)?;
    let own = variable("ANTHROPIC_VERTEX_BASE_URL").filter(|_| is_for_claude);
    let of_google = variable("GOOGLE_VERTEX_BASE_URL").map(|url| format!("{}/v1", url.trim_end_matches('/')));
    let base = own.or(of_google).unwrap_or_else(|| match location.as_str() {
        "global" => "https://aiplatform.googleapis.com/v1".into(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com/v1"),
        _ => format!("https://{location}-aiplatform.googleapis.com/v1"),
    });
    let project = project(is_for_claude)?;
    Ok(format!("{}/projects/{project}/locations/{location}{GOOGLE}", base.trim_end_matches('/')))
}

pub(super) fn complete(url: &mut Url) -> Result<(), Error> {
    let mut path = url.path().trim_end_matches('/').to_owned();
    if path.ends_with(GOOGLE) {
        return Ok(());
    }
    if path.is_empty() {
        path += "/v1";
    }
    if !path.contains("/projects/") {
        path += &format!("/projects/{}", project(false)?);
    }
    if !path.contains("/locations/") {
        let of_host = url.host_str().and_then(location_of).map(String::from);
        path += &format!("/locations/{}", of_host.map_or_else(|| location(false), Ok)?);
    }
    url.set_path(&(path + GOOGLE));
    Ok(())
}

/// Turns the base URL of Google's models into that of Anthropic's.
pub(crate) fn switch_to_anthropic(url: &mut Url) {
    let path = url.path().trim_end_matches('/').trim_end_matches(GOOGLE).to_owned();
    url.set_path(&(path + ANTHROPIC));
}

fn location(is_for_claude: bool) -> Result<String, Error> {
    let location = setting("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION", is_for_claude);
    url_part("a Google Cloud location", location.unwrap_or_else(|| "global".into()), "-")
}

fn project(is_for_claude: bool) -> Result<String, Error> {
    let project = setting("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", is_for_claude)
        .or_else(|| variable("GCLOUD_PROJECT"))
        .or_else(|| in_credentials("project_id"))
        .or_else(|| in_credentials("quota_project_id"))
        .ok_or_else(|| Error::Invalid("`vertex` needs a project: set GOOGLE_CLOUD_PROJECT".into()))?;
    // The id of a project in a domain looks like `example.com:name`.
    url_part("a Google Cloud project", project, "-.:")
}

/// Each vendor's variable comes first for its own models, and stands in for the other's.
fn setting(of_google: &str, of_anthropic: &str, is_for_claude: bool) -> Option<String> {
    first_variable(&if is_for_claude { [of_anthropic, of_google] } else { [of_google, of_anthropic] })
}

/// The project whose quota a user's own credentials draw on.
pub(crate) fn quota_project() -> Option<String> {
    variable("GOOGLE_CLOUD_QUOTA_PROJECT").or_else(|| in_credentials("quota_project_id"))
}

/// The file of application default credentials. One that a variable names is returned even if it is missing.
pub(super) fn credentials_file() -> Option<PathBuf> {
    variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or_else(|| {
        let dir = variable("CLOUDSDK_CONFIG").map(PathBuf::from);
        let dir = dir.or_else(|| Some(std::env::home_dir()?.join(".config/gcloud")))?;
        Some(dir.join("application_default_credentials.json")).filter(|file| file.exists())
    })
}

fn in_credentials(field: &str) -> Option<String> {
    let file: Value = serde_json::from_slice(&std::fs::read(credentials_file()?).ok()?).ok()?;
    file[field].as_str().filter(|value| !value.is_empty()).map(String::from)
}
