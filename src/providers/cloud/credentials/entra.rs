//! Microsoft Entra ID, in the order of `DefaultAzureCredential`: a client secret, a workload identity, a managed
//! identity, and the Azure CLI.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error};
use serde_json::Value;
use url::form_urlencoded::Serializer;

use super::context::{Programs, context};
use super::{Chain, Missing, time_until};
use crate::Token;
use crate::providers::cloud::azure::TOKEN_VARIABLE;
use crate::providers::environment::variable;

const AUTHORITY: &str = "https://login.microsoftonline.com";
const INSTANCE_METADATA: &str = "http://169.254.169.254";
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(crate) struct Entra {
    /// What the token is for. Each sovereign cloud has its own.
    resource: String,
    programs: Programs,
}

impl Chain for Entra {
    const NAME: &str = "Entra ID credentials";
    const ADVICE: &str = "set AZURE_OPENAI_API_KEY, run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET";

    fn advice_after_failure() -> &'static str {
        let is_in_use = |name, source| variable(name).is_some() && is_allowed(source, "prod");
        if is_in_use("AZURE_CLIENT_SECRET", "EnvironmentCredential") {
            "check that AZURE_CLIENT_SECRET is the value of an unexpired secret of AZURE_CLIENT_ID in AZURE_TENANT_ID"
        } else if is_in_use("AZURE_FEDERATED_TOKEN_FILE", "WorkloadIdentityCredential") {
            "check that AZURE_CLIENT_ID in AZURE_TENANT_ID trusts the token in AZURE_FEDERATED_TOKEN_FILE"
        } else {
            Self::ADVICE
        }
    }

    fn identity(&self) -> String {
        format!("{:?}", [TOKEN_VARIABLE, "AZURE_TENANT_ID", "AZURE_CLIENT_ID"].map(variable))
    }

    async fn token(&self) -> Result<Token, Missing> {
        if let Some(token) = variable(TOKEN_VARIABLE) {
            return Ok(Token::new(token, None));
        }
        let context = context().with_command_execute(self.programs.clone());
        if is_allowed("EnvironmentCredential", "prod") {
            if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
                return Ok(self.of_client(&context, &[("client_secret", &secret)]).await?);
            }
            if variable("AZURE_CLIENT_CERTIFICATE_PATH").is_some() {
                return Err(Error::config_invalid("AZURE_CLIENT_CERTIFICATE_PATH is not supported").into());
            }
        }
        if is_allowed("WorkloadIdentityCredential", "prod")
            && let Some(file) = variable("AZURE_FEDERATED_TOKEN_FILE")
        {
            let assertion = context.file_read_as_string(&file).await?;
            let proof = [("client_assertion_type", JWT_ASSERTION), ("client_assertion", assertion.trim())];
            return Ok(self.of_client(&context, &proof).await?.and_secret(assertion.trim()));
        }
        let mut of_metadata = None;
        if is_allowed("ManagedIdentityCredential", "prod") {
            match self.of_managed_identity(&context).await {
                Ok(token) => return Ok(token),
                Err(error) if variable("IDENTITY_ENDPOINT").is_some() => return Err(error.into()),
                Err(error) => of_metadata = Some(error),
            }
        }
        if is_allowed("AzureCliCredential", "dev") {
            match self.of_cli(&context).await {
                Err(error) if error.is_command_unavailable() => {}
                result => return Ok(result?),
            }
        }
        Err(Missing::NotFound(of_metadata))
    }
}

impl Entra {
    pub(crate) fn for_address(address: &str, workspaces: Vec<PathBuf>) -> Self {
        let domain = ["us", "cn"].into_iter().find(|domain| address.contains(&format!(".azure.{domain}/")));
        Self {
            resource: format!("https://cognitiveservices.azure.{}", domain.unwrap_or("com")),
            programs: Programs { workspaces },
        }
    }

    async fn of_client(&self, context: &Context, proof: &[(&str, &str)]) -> Result<Token, Error> {
        let needed =
            |name: &str| variable(name).ok_or_else(|| Error::config_invalid(format!("{name} is not set")));
        let (tenant, client) = (needed("AZURE_TENANT_ID")?, needed("AZURE_CLIENT_ID")?);
        if !tenant.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            return Err(Error::config_invalid("AZURE_TENANT_ID is not the id or the domain of a tenant"));
        }
        let authority = variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| AUTHORITY.into());
        let scheme = if authority.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
        let form = Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &client)
            .append_pair("scope", &format!("{}/.default", self.resource))
            .extend_pairs(proof)
            .finish();
        let request = http::Request::post(url).header("content-type", "application/x-www-form-urlencoded");
        exchange(context, request.body(form.into())?).await
    }

    /// App Service, Functions and Container Apps name their token service. A virtual machine has it at a fixed address.
    async fn of_managed_identity(&self, context: &Context) -> Result<Token, Error> {
        let (url, version, header) = match variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER")) {
            Some((url, secret)) => (url, "2019-08-01", ("x-identity-header", secret)),
            None => {
                let host =
                    variable("AZURE_POD_IDENTITY_AUTHORITY_HOST").unwrap_or_else(|| INSTANCE_METADATA.into());
                let url = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
                (url, "2018-02-01", ("metadata", "true".into()))
            }
        };
        let query = Serializer::new(String::new())
            .append_pair("api-version", version)
            .append_pair("resource", &self.resource)
            .extend_pairs(variable("AZURE_CLIENT_ID").map(|id| ("client_id", id)))
            .finish();
        let request = http::Request::get(format!("{url}?{query}")).header(header.0, header.1);
        exchange(context, request.body(Bytes::new())?).await
    }

    async fn of_cli(&self, context: &Context) -> Result<Token, Error> {
        let arguments = ["account", "get-access-token", "--output", "json", "--resource", &self.resource];
        let output = context.command_execute("az", &arguments).await?;
        let answer = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let token = read_token(&answer, "accessToken").filter(|_| output.success());
        token.ok_or_else(|| Error::credential_invalid("`az account get-access-token` gave no token"))
    }
}

/// `AZURE_TOKEN_CREDENTIALS` narrows the chain to one source, or to a group of them.
fn is_allowed(source: &str, group: &str) -> bool {
    variable("AZURE_TOKEN_CREDENTIALS")
        .is_none_or(|only| only.eq_ignore_ascii_case(source) || only.eq_ignore_ascii_case(group))
}

async fn exchange(context: &Context, request: http::Request<Bytes>) -> Result<Token, Error> {
    let response = context.http_send(request).await?;
    let (status, answer) = (response.status(), serde_json::from_slice(response.body()).unwrap_or_default());
    read_token(&answer, "access_token").filter(|_| status.is_success()).ok_or_else(|| {
        // The description may quote the request, but its code can be looked up.
        let code =
            answer["error_codes"][0].as_u64().map(|code| format!(" and AADSTS{code}")).unwrap_or_default();
        let is_passing = status.is_server_error() || matches!(status.as_u16(), 410 | 429);
        Error::credential_invalid(format!("the token service answered {status}{code}"))
            .set_retryable(is_passing)
    })
}

/// The sources give their times as numbers or as strings.
fn read_token(answer: &Value, field: &str) -> Option<Token> {
    let seconds = |name: &str| answer[name].as_i64().or_else(|| answer[name].as_str()?.parse().ok());
    let until_expiry = seconds("expires_on").and_then(|at| Timestamp::from_second(at).ok()).map(time_until);
    let lifetime =
        until_expiry.or_else(|| Some(Duration::from_secs(seconds("expires_in")?.try_into().ok()?)));
    Some(Token::new(answer[field].as_str().filter(|token| !token.is_empty())?, lifetime))
}
