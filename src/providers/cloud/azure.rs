//! The addresses of Azure OpenAI. Its `/openai/v1` API takes a deployment's name as the model, and needs no API version.

use reqwest::Url;

use crate::Error;
use crate::providers::api::Api;
use crate::providers::environment::variable;

pub(super) const TOKEN_VARIABLE: &str = "AZURE_OPENAI_AD_TOKEN";
const SERVICES: [&str; 4] = ["openai", "cognitiveservices", "services.ai", "ai"];

pub(super) fn is_host(host: &str) -> bool {
    let Some((resource, "com" | "us" | "cn")) = host.rsplit_once(".azure.") else { return false };
    resource.split_once('.').is_some_and(|(_, service)| SERVICES.contains(&service))
}

pub(super) fn is_path(path: &str) -> bool {
    path.is_empty() || path.split('/').any(|segment| segment == "openai")
}

/// The older URLs, which name one deployment, have only Chat Completions.
pub(super) fn api_at(url: &Url) -> Api {
    let mut url = url.clone();
    complete(&mut url);
    if url.path().trim_end_matches('/').ends_with("/openai/v1") {
        Api::OpenAiResponses
    } else {
        Api::OpenAiChat
    }
}

pub(super) fn url_in_environment() -> Result<String, Error> {
    let endpoint = variable("AZURE_OPENAI_ENDPOINT").and_then(|text| crate::http::web_url(&text));
    let mut url = endpoint.ok_or_else(|| {
        let advice = "set AZURE_OPENAI_ENDPOINT to a URL such as https://NAME.openai.azure.com";
        Error::Invalid(format!("`azure` needs the address of a resource: {advice}"))
    })?;
    // The portal also shows the whole URL of a request, with its API version.
    let before = url.path().split("/openai").next().unwrap_or_default().trim_end_matches('/').to_owned();
    url.set_path(&format!("{before}/openai/v1"));
    url.set_query(None);
    Ok(url.into())
}

pub(super) fn complete(url: &mut Url) {
    if matches!(url.path().trim_end_matches('/'), "" | "/openai") && url.query().is_none() {
        url.set_path("/openai/v1");
    }
}
