//! OAuth for HTTP servers: its settings and errors.
//!
//! `login` is the interactive part, on `rmcp`'s discovery, registration and PKCE. `stored` keeps and renews the result.

mod login;
mod redirect;
mod stored;

use std::io;
use std::path::PathBuf;

use reqwest::Url;

pub use self::login::McpLogin;
pub(super) use self::stored::LoginFile;
use crate::SecretString;

/// How to log in to an [`McpServer`](super::McpServer), and where its tokens are kept.
#[derive(Clone, Debug)]
pub struct McpOAuth {
    dir: PathBuf,
    client_id: Option<String>,
    client_secret: Option<SecretString>,
    scopes: Vec<String>,
    redirect_url: String,
    login_command: Option<String>,
}

impl McpOAuth {
    /// Keeps tokens in this directory, which servers and processes may share. Hide it from your agents' tools.
    pub fn in_folder(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            client_id: None,
            client_secret: None,
            scopes: Vec::new(),
            redirect_url: "http://127.0.0.1:0/callback".into(),
            login_command: None,
        }
    }

    /// Uses a client that is already registered. By default each login registers one.
    pub fn client(self, id: impl Into<String>, secret: Option<SecretString>) -> Self {
        Self { client_id: Some(id.into()), client_secret: secret, ..self }
    }

    /// Sets the scopes to ask for. Default: those that the server names.
    pub fn scopes(self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { scopes: scopes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the loopback URL to which the browser returns. Default: `http://127.0.0.1:0/callback`, where 0 is any free port.
    pub fn redirect_url(self, url: impl Into<String>) -> Self {
        Self { redirect_url: url.into(), ..self }
    }

    /// Sets the command that errors name when a login is needed.
    pub fn login_command(self, command: impl Into<String>) -> Self {
        Self { login_command: Some(command.into()), ..self }
    }
}

/// Why a login could not be made, renewed or removed. It holds no token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains it")]
pub enum McpLoginError {
    #[error("only a server with a URL, OAuth settings and no `authorization` header has a login")]
    NotApplicable,
    #[error("{0} is not an https URL, so tokens would travel unprotected")]
    Insecure(&'static str),
    #[error("the server publishes no OAuth metadata, so it may need no login, or take a key in `headers`")]
    NoOAuth,
    #[error(
        "the server does not let clients register themselves; register one with its provider, and set `client_id`"
    )]
    NoRegistration,
    #[error("`redirect_url` must look like http://127.0.0.1:8765/callback or http://localhost:8765/callback")]
    BadRedirectUrl,
    #[error("cannot listen on port {port} for the browser: {cause}")]
    Listen { port: u16, cause: io::Error },
    #[error("that is not the address at which this login ends")]
    WrongRedirect,
    /// The user or the authorization server said no.
    #[error("access was not granted: {0}")]
    Denied(String),
    /// A request failed, or its answer cannot be used.
    #[error("{0}")]
    Protocol(String),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

/// Plain HTTP is accepted only on loopback, and only for a server that is there too.
fn secure_url(text: &str, server: &Url, what: &'static str) -> Result<Url, McpLoginError> {
    let is_local = |url: &Url| crate::http::is_loopback(url) && crate::http::is_loopback(server);
    let url = crate::http::web_url(text).filter(|url| url.scheme() == "https" || is_local(url));
    url.ok_or(McpLoginError::Insecure(what))
}
