//! The AWS credential chain: variables, a profile (keys, a role, SSO or a process), web identity, a container's role,
//! and an instance's role.

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    SharedConfig,
};
use reqsign_core::{Context, Error, ProvideCredential};

use super::context::context;
use super::{Chain, Missing, time_until};
use crate::Token;
use crate::providers::cloud::sigv4;
use crate::providers::environment::variable;

pub(crate) struct Aws {
    /// A profile's keys, role or SSO session. It is kept, since it holds the session's latest refresh token.
    profile: DefaultCredentialProvider,
}

impl Aws {
    /// The library's own chain passes over a source that fails, so the other sources are asked one by one.
    pub(crate) fn new() -> Self {
        let builder =
            DefaultCredentialProvider::builder().no_env().no_web_identity().no_process().no_ecs().no_imds();
        Self { profile: builder.build() }
    }

    async fn find(&self, context: &Context) -> Result<Credential, Missing> {
        if let Some(found) = EnvCredentialProvider::new().provide_credential(context).await? {
            return Ok(found);
        }
        if variable("AWS_ACCESS_KEY_ID").is_some() {
            return Err(
                Error::config_invalid("AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY").into()
            );
        }
        let profile = SharedConfig::new().load(context).await?;
        if variable("AWS_PROFILE").is_some() && !has_profile(context, profile.name()).await {
            return Err(Error::config_invalid(format!("there is no profile `{}`", profile.name())).into());
        }
        let web_identity = match profile.get("role_arn").zip(profile.get("web_identity_token_file")) {
            Some((role, file)) => WebIdentity::with_config(role.into(), file.into()),
            None => WebIdentity::new(),
        };
        if let Some(found) = web_identity.provide_credential(context).await? {
            return Ok(found);
        }
        if let Some(found) = self.profile.provide_credential(context).await? {
            return Ok(found);
        }
        if let Some(command) = profile.get("credential_process")
            && let Some(found) =
                ProcessCredentialProvider::new().with_command(command).provide_credential(context).await?
        {
            return Ok(found);
        }
        if let Some(found) = ECSCredentialProvider::new().provide_credential(context).await? {
            return Ok(found);
        }
        match IMDSv2CredentialProvider::new().provide_credential(context).await {
            Ok(Some(found)) => Ok(found),
            other => Err(Missing::NotFound(other.err())),
        }
    }
}

async fn has_profile(context: &Context, name: &str) -> bool {
    for (path_variable, usual) in
        [("AWS_CONFIG_FILE", "~/.aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")]
    {
        let path = context.expand_home_dir(&variable(path_variable).unwrap_or_else(|| usual.into()));
        let text = context.file_read_as_string(&path.unwrap_or_default()).await.unwrap_or_default();
        let mut sections =
            text.lines().filter_map(|line| Some(line.trim().strip_prefix('[')?.split_once(']')?.0));
        if sections.any(|section| section.trim().trim_start_matches("profile ").trim() == name) {
            return true;
        }
    }
    false
}

impl Chain for Aws {
    const NAME: &str = "AWS credentials";
    const ADVICE: &str =
        "set AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE, or run `aws configure` or `aws sso login`";

    fn identity(&self) -> String {
        format!("{:?}", ["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN"].map(variable))
    }

    async fn token(&self) -> Result<Token, Missing> {
        let credential = self.find(&context()).await?;
        let token = Token::new(sigv4::pack(&credential), credential.expires_in.map(time_until));
        Ok(credential
            .session_token
            .into_iter()
            .fold(token.and_secret(credential.secret_access_key), Token::and_secret))
    }
}
