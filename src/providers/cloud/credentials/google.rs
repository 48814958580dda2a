//! Google's application default credentials: a file, or else the service account of the machine.

use reqsign_core::{Context, Error, ProvideCredential};
use reqsign_google::{
    AuthorizedUserCredentialProvider, Credential, ServiceAccountTokenCredentialProvider,
    StaticCredentialProvider, VmMetadataCredentialProvider,
};
use serde::Deserialize;
use serde_json::Value;

use super::context::context;
use super::{Chain, Missing, time_until};
use crate::Token;
use crate::providers::cloud::vertex::credentials_file;
use crate::providers::environment::variable;

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

pub(crate) struct Google;

impl Chain for Google {
    const NAME: &str = "Google credentials";
    const ADVICE: &str = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS";

    fn identity(&self) -> String {
        credentials_file().unwrap_or_default().display().to_string()
    }

    async fn token(&self) -> Result<Token, Missing> {
        let context = context();
        let credential = match credentials_file() {
            Some(path) => from_file(&context, &path.to_string_lossy()).await?,
            None if variable("NO_GCE_CHECK").is_some_and(|value| value.eq_ignore_ascii_case("true")) => None,
            None => {
                let asked = VmMetadataCredentialProvider::new().provide_credential(&context).await;
                let no_token = || Error::unexpected("the metadata server gave no token").set_retryable(true);
                let found = asked.and_then(|found| found.ok_or_else(no_token));
                Some(found.map_err(|error| Missing::NotFound(Some(error)))?)
            }
        };
        let token = credential.and_then(|credential| credential.token).ok_or(Missing::NotFound(None))?;
        Ok(Token::new(token.access_token, token.expires_at.map(time_until)))
    }
}

async fn from_file(context: &Context, path: &str) -> Result<Option<Credential>, Error> {
    let text = context.file_read_as_string(path).await?;
    // The parser's own message may quote the file.
    let malformed = |_| Error::config_invalid(format!("{path} is not a file of Google credentials"));
    let file: Value = serde_json::from_str(&text).map_err(malformed)?;
    let token_url = file["token_uri"].as_str().unwrap_or(TOKEN_URL);
    match file["type"].as_str() {
        Some("service_account") => {
            let source = ServiceAccountTokenCredentialProvider::new(
                Deserialize::deserialize(&file).map_err(malformed)?,
            );
            source.with_token_uri(token_url)?.provide_credential(context).await
        }
        Some("authorized_user") => {
            let source =
                AuthorizedUserCredentialProvider::new(Deserialize::deserialize(&file).map_err(malformed)?);
            source.with_token_uri(token_url)?.provide_credential(context).await
        }
        // These are workload identity federation and impersonation.
        _ => StaticCredentialProvider::new(text).provide_credential(context).await,
    }
}
