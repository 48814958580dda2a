//! Fetches a skill from ClawHub, or from a registry with the same API.

use std::path::Path;

use reqwest::{Client, Url};
use serde_json::Value;

use super::{Download, InstallError, InstallOptions, TIMEOUT};
use crate::http::root_cause;

const MAX_ANSWER_BYTES: u64 = 4 << 20;

pub(super) struct RegistrySkill {
    owner: Option<String>,
    slug: String,
    version: Option<String>,
}

struct Server {
    client: Client,
    base: Url,
}

impl RegistrySkill {
    /// Parses `[@OWNER/]NAME[@VERSION]`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (owner, rest) = match text.strip_prefix('@') {
            Some(rest) => rest.split_once('/').map(|(owner, rest)| (Some(owner), rest))?,
            None => (None, text),
        };
        let (slug, version) =
            rest.split_once('@').map_or((rest, None), |(slug, version)| (slug, Some(version)));
        let is_word = |word: &str, marks: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let is_valid =
            is_word(slug, "-_") && owner.into_iter().chain(version).all(|word| is_word(word, "-_.+"));
        let version = version.filter(|version| *version != "latest").map(String::from);
        is_valid.then(|| Self { owner: owner.map(str::to_lowercase), slug: slug.to_lowercase(), version })
    }

    pub(super) async fn download(&self, options: &InstallOptions) -> Result<Download, InstallError> {
        let registry = Server::new(&options.registry)?;
        let slug = self.slug.as_str();
        let by_owner = |owner| Vec::from_iter(Option::map(owner, |owner| ("ownerHandle", owner)));
        let about = registry.json(&["api", "v1", "skills", slug], &by_owner(self.owner.as_deref())).await?;
        if about["moderation"]["isMalwareBlocked"] == true {
            return Err(InstallError::fetch(format!("the registry flags {slug} as malware")));
        }
        if about["moderation"]["isSuspicious"] == true && !options.allow_suspicious {
            return Err(InstallError::Suspicious(slug.into()));
        }
        // Several owners may use one name, and the moderation result applies to this owner's skill.
        let mut query = by_owner(self.owner.as_deref().or(about["owner"]["handle"].as_str()));
        let resolution;
        let version = match self.version.as_deref().or(about["latestVersion"]["version"].as_str()) {
            Some(version) => version,
            None => {
                resolution = registry.json(&["api", "v1", "skills", slug, "install"], &query).await?;
                if resolution["installKind"] == "github" {
                    return self.download_from_github(&resolution["github"], options).await;
                }
                text(&resolution["archive"], "version")?
            }
        };
        query.extend([("slug", slug), ("version", version)]);
        let zip = registry.get(&["api", "v1", "download"], &query, options.max_bytes).await?;
        Ok(Download { zip, part: None, name: slug.into(), version: version.into() })
    }

    async fn download_from_github(
        &self,
        place: &Value,
        options: &InstallOptions,
    ) -> Result<Download, InstallError> {
        let repository = text(place, "repo")?;
        let commit = text(place, "commit")?;
        let path: Vec<_> = repository.split('/').chain(["zip", commit]).collect();
        let zip = Server::new(&options.github_archives)?.get(&path, &[], options.max_bytes).await?;
        let part =
            Path::new(text(place, "path")?).iter().filter(|step| *step != "." && *step != "/").collect();
        Ok(Download { zip, part: Some(part), name: self.slug.clone(), version: commit.into() })
    }
}

impl Server {
    fn new(base: &str) -> Result<Self, InstallError> {
        let url = crate::http::web_url(base);
        let base = url.ok_or_else(|| InstallError::fetch(format!("{base:?} is not an HTTP URL")))?;
        let client = crate::http::client_for(&base).https_only(base.scheme() == "https").timeout(TIMEOUT);
        Ok(Self { client: client.build().map_err(InstallError::fetch)?, base })
    }

    async fn json(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value, InstallError> {
        let answer = match self.get(path, query, MAX_ANSWER_BYTES).await {
            Err(InstallError::TooManyBytes(max)) => {
                return Err(self.error(format!("sent over {max} bytes of JSON")));
            }
            answer => answer?,
        };
        serde_json::from_slice(&answer)
            .map_err(|error| self.error(format!("did not answer in JSON: {error}")))
    }

    async fn get(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        max_bytes: u64,
    ) -> Result<Vec<u8>, InstallError> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let unreached = |error: reqwest::Error| self.error(format!("failed: {}", root_cause(&error)));
        let mut response = self.client.get(url).send().await.map_err(unreached)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreached)? {
            if (body.len() + chunk.len()) as u64 > max_bytes {
                return Err(InstallError::TooManyBytes(max_bytes));
            }
            body.extend_from_slice(&chunk);
        }
        match response.status() {
            status if status.is_success() => Ok(body),
            status => {
                Err(self.error(format!("answered {status} for /{}: {}", path.join("/"), reason(&body))))
            }
        }
    }

    /// The URL may hold a password, which its origin does not.
    fn error(&self, what: String) -> InstallError {
        InstallError::fetch(format!("{} {what}", self.base.origin().ascii_serialization()))
    }
}

fn text<'a>(object: &'a Value, field: &str) -> Result<&'a str, InstallError> {
    object[field].as_str().ok_or_else(|| InstallError::fetch(format!("the registry's answer has no {field}")))
}

/// An error body is plain text, or JSON with a message and, for an ambiguous name, the possible matches.
fn reason(body: &[u8]) -> String {
    let error_body: Value = serde_json::from_slice(body).unwrap_or_default();
    let Some(message) = error_body["message"].as_str() else { return String::from_utf8_lossy(body).into() };
    let choices = error_body["matches"].as_array().into_iter().flatten().filter_map(|it| it["ref"].as_str());
    [message].into_iter().chain(choices).collect::<Vec<_>>().join(" ")
}
