//! The addresses of Amazon Bedrock.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::providers::environment::{first_variable, url_part, variable};
use crate::{Error, ErrorClass, ModelError};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub(super) const NO_REGION: &str =
    "`bedrock` needs a region: set AWS_REGION, or `region` in your AWS profile";

/// The region in a host such as `bedrock-runtime.eu-west-1.amazonaws.com`, or in that of a VPC endpoint.
pub(super) fn region_of(host: &str) -> Option<&str> {
    let is_aws = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws"];
    let is_service = |label: &&str| matches!(*label, "bedrock-runtime" | "bedrock-runtime-fips");
    let region = host.split('.').skip_while(|label| !is_service(label)).nth(1)?;
    is_aws.iter().any(|suffix| host.ends_with(suffix)).then_some(region)
}

/// The compatible APIs, which Bedrock has too, are below `/v1`.
pub(super) fn is_path(path: &str) -> bool {
    !path.ends_with("/v1") && !path.ends_with("/anthropic")
}

pub(super) fn region() -> Option<String> {
    let region = first_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    #[cfg(feature = "clouds")]
    if region.is_none() {
        return super::credentials::aws::region_of_profile();
    }
    region
}

pub(super) fn url_in_environment(is_for_claude: bool) -> Result<String, Error> {
    let of_claude = variable("ANTHROPIC_BEDROCK_BASE_URL").filter(|_| is_for_claude);
    if let Some(url) =
        of_claude.or_else(|| first_variable(&["AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"]))
    {
        return Ok(url);
    }
    let region = url_part("an AWS region", region().ok_or_else(|| Error::Invalid(NO_REGION.into()))?, "-")?;
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    let is_fips = variable("AWS_USE_FIPS_ENDPOINT").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    Ok(format!("https://bedrock-runtime{}.{region}.{domain}", if is_fips { "-fips" } else { "" }))
}

/// The id is one segment of the path, even if it is an ARN. It may have come from a model.
pub(crate) fn path(id: &str, operation: &str) -> Result<String, ModelError> {
    if matches!(id, "" | "." | "..") {
        return Err(ModelError::new(ErrorClass::ModelNotFound, format!("`{id}` is not the id of a model")));
    }
    Ok(format!("model/{}/{operation}", utf8_percent_encode(id, ESCAPED_IN_PATH)))
}
