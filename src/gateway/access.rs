//! Who may call: the bearer of the token, and no other site's page.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use super::Gateway;
use super::refusal::Refusal;
use crate::SecretString;

#[derive(Clone)]
pub struct Token(SecretString);

impl Token {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        match crate::text::decode(text).text.trim() {
            "" => Err("it is empty"),
            text if !text.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err("it must be ASCII, with no spaces")
            }
            text => Ok(Self(text.into())),
        }
    }

    pub fn random() -> Self {
        Self(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into())
    }

    /// Makes the file if there is none. Only the user can read it afterwards.
    pub fn kept_in(path: &Path) -> io::Result<Self> {
        if !path.exists() {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            writeln!(file, "{}", Self::random().expose())?;
            file.as_file().sync_all()?;
            // Another server may have been first, and its token is then ours too.
            if let Err(failed) = file.persist_noclobber(path)
                && !path.exists()
            {
                return Err(failed.error);
            }
        }
        if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
        }
        Self::new(&fs::read_to_string(path)?).map_err(io::Error::other)
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

pub(super) fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

pub(super) async fn require_token(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let given = text_of(request.headers(), "authorization").and_then(|value| value.split_once(' '));
    match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        None => Err(Refusal::unauthorized("send the gateway's token as `Authorization: Bearer TOKEN`")),
        Some((_, given)) if !bool::from(given.trim().as_bytes().ct_eq(gateway.token.expose().as_bytes())) => {
            Err(Refusal::unauthorized("the token is wrong"))
        }
        Some(_) if is_from_another_site(request.headers()) => {
            Err(Refusal::forbidden("a page of another site may not use the gateway"))
        }
        Some(_) => Ok(next.run(request).await),
    }
}

/// No cookie stands for the token, and no response allows another origin, so this is a second lock.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (text_of(headers, "sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
            host.is_none() || host != text_of(headers, "host")
        }
        (None, None) => false,
    }
}
