//! The addresses of Amazon Bedrock.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::aws_region::{NO_REGION, region};
use crate::providers::environment::{first_variable, url_part, variable};
use crate::{Error, ErrorClass, ModelError};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The compatible APIs, which Bedrock has too, are below `/v1`.
pub(super) fn is_path(path: &str) -> bool {
    !path.ends_with("/v1") && !path.ends_with("/anthropic")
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
