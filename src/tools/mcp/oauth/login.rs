//! One login by the authorization code flow: discovery, the client's registration, and the exchange of the code.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use reqwest::Url;
use rmcp::transport::auth::{AuthError, AuthorizationManager, AuthorizationMetadata, OAuthClientConfig};
use serde_json::Value;

use super::redirect::RedirectListener;
use super::stored::{Grant, LoginFile, StoredLogin, Tokens, http_client};
use super::{McpLoginError, McpOAuth, secure_url};
use crate::tools::mcp::listing;
use crate::tools::mcp::settings::Settings;

const CLIENT_NAME: &str = "Broodline";
/// Some authorization servers give a refresh token only for this scope.
const OFFLINE_ACCESS: &str = "offline_access";

/// A login that waits for the user's consent.
///
/// Have the user open its [`url`](Self::url). Their browser ends at a loopback address, which [`finish`](Self::finish) takes.
/// Get that address from [`redirected`](Self::redirected), or from the user if the browser is on another machine.
pub struct McpLogin {
    settings: Arc<Settings>,
    file: LoginFile,
    manager: AuthorizationManager,
    listener: RedirectListener,
    url: Url,
    grant: Grant,
}

impl McpLogin {
    pub(in crate::tools::mcp) async fn begin(settings: Arc<Settings>) -> Result<Self, McpLoginError> {
        let file = LoginFile::in_use(&settings).ok_or(McpLoginError::NotApplicable)?;
        let server = secure_url(file.server.as_str(), &file.server, "the server's URL")?;
        let listener = RedirectListener::bind(&file.oauth.redirect_url).await?;
        let failed = |error| protocol_error(&error, &settings);

        // A company's own server and its identity provider often have private addresses. Link-local ones stay refused.
        let mut manager =
            AuthorizationManager::new_allowing_private_addresses(server.clone()).await.map_err(failed)?;
        if crate::http::is_loopback(&server) {
            // `rmcp`'s own client would send these requests to the proxy.
            manager.with_client(http_client(&server)?).map_err(failed)?;
        }
        let discovered = manager.resolve_metadata().await.map_err(failed)?;
        let metadata = discovered.metadata;
        secure_url(&metadata.authorization_endpoint, &server, "the authorization endpoint")?;
        let token_url = secure_url(&metadata.token_endpoint, &server, "the token endpoint")?;
        manager.set_metadata(metadata.clone());

        let scopes = scopes(&file.oauth, &manager, &metadata).await;
        let scope_names: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = match (&file.oauth.client_id, &metadata.registration_endpoint) {
            (Some(id), _) => {
                let mut client = OAuthClientConfig::new(id, listener.url.as_str());
                client.client_secret =
                    file.oauth.client_secret.as_ref().map(|secret| secret.expose_secret().into());
                manager.configure_client(client.clone()).map_err(failed)?;
                client
            }
            (None, Some(endpoint)) => {
                secure_url(endpoint, &server, "the registration endpoint")?;
                match manager.register_client(CLIENT_NAME, listener.url.as_str(), &scope_names).await {
                    Ok(client) => client,
                    // Without metadata, the endpoints are only the defaults of protocol 2025-03-26.
                    Err(_) if !discovered.source.is_discovered() => return Err(McpLoginError::NoOAuth),
                    Err(error) => return Err(failed(error)),
                }
            }
            (None, None) => return Err(McpLoginError::NoRegistration),
        };
        let url = manager.get_authorization_url(&scope_names).await.map_err(failed)?;
        let url = secure_url(&url, &server, "the authorization endpoint")?;

        let revocation_url = metadata.additional_fields.get("revocation_endpoint").and_then(Value::as_str);
        let revocation_url = revocation_url.and_then(crate::http::web_url);
        let grant = Grant {
            resource: parameter(&url, "resource").unwrap_or_else(|| server.to_string()),
            revocation_url: revocation_url.filter(|url| url.origin() == token_url.origin()).map(Into::into),
            token_url: token_url.into(),
            client_id: client.client_id,
            client_secret: client.client_secret,
            is_secret_in_body: takes_secret_in_body(&metadata),
            scopes,
        };
        Ok(Self { settings, file, manager, listener, url, grant })
    }

    /// The page at which the user gives consent.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Waits until a browser on this machine returns, and gives the address that it asked for. It has no time limit.
    pub async fn redirected(&self) -> Result<String, McpLoginError> {
        Ok(self.listener.receive(|url| self.has_our_state(url)).await?.into())
    }

    /// Exchanges the code in this address for tokens, and stores them. After
    /// [`WrongRedirect`](McpLoginError::WrongRedirect), it may be called again.
    pub async fn finish(&self, redirect: &str) -> Result<(), McpLoginError> {
        let redirect = Url::parse(redirect.trim()).ok().filter(|url| self.has_our_state(url));
        let redirect = redirect.ok_or(McpLoginError::WrongRedirect)?;
        let given = |name| parameter(&redirect, name);
        if let Some(error) = given("error") {
            let reason = given("error_description").unwrap_or(error);
            return Err(McpLoginError::Denied(self.settings.excerpt(&reason)));
        }
        let (code, state) = given("code").zip(given("state")).ok_or(McpLoginError::WrongRedirect)?;
        self.settings.tokens.add(&code);
        let issuer = given("iss");
        let response =
            self.manager.exchange_code_for_token_with_issuer(&code, &state, issuer.as_deref()).await;
        let response = response.map_err(|error| protocol_error(&error, &self.settings))?;
        let tokens = Tokens::from_response(&serde_json::to_value(response).unwrap_or_default())?;
        let login = StoredLogin { server: self.file.server.to_string(), grant: self.grant.clone(), tokens };
        self.file.replace(login).await?;
        // Another account may see other tools.
        listing::forget(&self.settings).await;
        Ok(())
    }

    fn has_our_state(&self, redirect: &Url) -> bool {
        let has_outcome = parameter(redirect, "code").or_else(|| parameter(redirect, "error")).is_some();
        has_outcome && parameter(redirect, "state") == parameter(&self.url, "state")
    }
}

async fn scopes(
    oauth: &McpOAuth,
    manager: &AuthorizationManager,
    metadata: &AuthorizationMetadata,
) -> Vec<String> {
    if oauth.scopes.is_empty() {
        return manager.select_initial_scopes(&[]).await;
    }
    let mut scopes = oauth.scopes.clone();
    let has_offline_access = |scopes: &[String]| scopes.iter().any(|scope| scope == OFFLINE_ACCESS);
    if metadata.scopes_supported.as_deref().is_some_and(has_offline_access) && !has_offline_access(&scopes) {
        scopes.push(OFFLINE_ACCESS.into());
    }
    scopes
}

/// This is the rule by which `rmcp` exchanges the code, so a renewal authenticates in the same way.
fn takes_secret_in_body(metadata: &AuthorizationMetadata) -> bool {
    let methods =
        metadata.additional_fields.get("token_endpoint_auth_methods_supported").and_then(Value::as_array);
    let supports = |name: &str| methods.into_iter().flatten().any(|method| method == name);
    supports("client_secret_post") && !supports("client_secret_basic")
}

/// The last value counts, since an authorization endpoint may have a query of its own.
fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
}

fn protocol_error(error: &AuthError, settings: &Settings) -> McpLoginError {
    let message = match error.source() {
        Some(source) => format!("{error}: {}", crate::http::root_cause(source)),
        None => error.to_string(),
    };
    McpLoginError::Protocol(settings.excerpt(&message))
}

impl fmt::Debug for McpLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpLogin").field("server", &self.settings.name).finish_non_exhaustive()
    }
}
