//! The headers of each request to an HTTP server: fixed ones, expiring ones, and the token of an OAuth login.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};

use super::oauth::{LoginFile, McpLoginError};
use super::settings::{Header, Settings};

const BEARER: &str = "Bearer ";

pub(super) type Headers = HashMap<HeaderName, HeaderValue>;

/// Why a request was not sent, or was refused before it did anything. Each message continues a sentence about the server.
#[derive(Debug, thiserror::Error)]
pub(super) enum AccessError {
    #[error("the header `{0}` holds a character that cannot be sent")]
    BadHeader(String),
    #[error("the header `{name}` has no value: {cause}")]
    NoValue { name: String, cause: String },
    #[error("it refused access ({0}); check the key in its `headers`")]
    Refused(String),
    #[error("it needs a login; {advice}{}", if *has_headers { ", or check the key in its `headers`" } else { "" })]
    NeedsLogin { advice: String, has_headers: bool },
    #[error("its login lacks a scope; set its OAuth `scopes` to {scopes:?}, and {advice}")]
    NeedsScopes { scopes: Vec<String>, advice: String },
    #[error("its login cannot be used: {0}")]
    Login(#[from] McpLoginError),
}

impl AccessError {
    pub(super) fn needs_login(&self) -> bool {
        matches!(self, Self::NeedsLogin { .. } | Self::NeedsScopes { .. })
    }
}

/// Returns the current headers. Any that the server has just `refused` are renewed, if they can be.
pub(super) async fn headers(
    settings: &Arc<Settings>,
    refused: Option<&Headers>,
) -> Result<Headers, AccessError> {
    let refused_value = |name: &str| refused?.get(&HeaderName::try_from(name).ok()?)?.to_str().ok();
    let mut headers = Headers::new();
    for (name, header) in &settings.headers {
        let value = match header {
            Header::Fixed(value) => value.expose_secret().to_owned(),
            Header::Expiring { prefix, key } => {
                if let Some(token) =
                    refused_value(name).and_then(|value| value.strip_prefix(prefix.trim_start()))
                {
                    key.expire(token);
                }
                let token = key.secret().await;
                let token = token
                    .map_err(|error| AccessError::NoValue { name: name.clone(), cause: error.message })?;
                settings.tokens.add(token.expose_secret());
                format!("{prefix}{}", token.expose_secret())
            }
        };
        insert(&mut headers, name, &value)?;
    }
    if let Some(file) = LoginFile::in_use(settings) {
        let refused = refused_value(AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix(BEARER));
        if let Some(token) = file.access_token(refused).await? {
            insert(&mut headers, AUTHORIZATION.as_str(), &format!("{BEARER}{token}"))?;
        }
    }
    Ok(headers)
}

fn insert(headers: &mut Headers, name: &str, value: &str) -> Result<(), AccessError> {
    let (Ok(header), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::from_str(value.trim()))
    else {
        return Err(AccessError::BadHeader(name.into()));
    };
    value.set_sensitive(true);
    headers.insert(header, value);
    Ok(())
}

/// Explains a 401 that renewing the headers did not cure.
pub(super) fn unauthorized(settings: &Arc<Settings>, response: &str) -> AccessError {
    match LoginFile::in_use(settings) {
        Some(file) => {
            AccessError::NeedsLogin { advice: file.advice(), has_headers: !settings.headers.is_empty() }
        }
        None => AccessError::Refused(response.into()),
    }
}

/// Explains a 403, which may name the scopes that are needed.
pub(super) async fn forbidden(settings: &Arc<Settings>, needed: Option<&str>) -> AccessError {
    let (Some(file), Some(needed)) = (LoginFile::in_use(settings), needed) else {
        return AccessError::Refused("HTTP 403".into());
    };
    // A new login replaces the old one, so it must ask for the old scopes too.
    let mut scopes = file.scopes().await;
    scopes.extend(needed.split_whitespace().map(String::from));
    scopes.sort();
    scopes.dedup();
    AccessError::NeedsScopes { scopes, advice: file.advice() }
}
