//! Finds the AWS region, for Bedrock's address and for signing.

use crate::providers::environment::first_variable;

pub(super) const NO_REGION: &str =
    "`bedrock` needs a region: set AWS_REGION, or `region` in your AWS profile";

/// The region in a host such as `bedrock-runtime.eu-west-1.amazonaws.com`, or in that of a VPC endpoint.
pub(super) fn region_of(host: &str) -> Option<&str> {
    let is_aws = [".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".api.aws"];
    let is_service = |label: &&str| matches!(*label, "bedrock-runtime" | "bedrock-runtime-fips");
    let region = host.split('.').skip_while(|label| !is_service(label)).nth(1)?;
    is_aws.iter().any(|suffix| host.ends_with(suffix)).then_some(region)
}

pub(super) fn region() -> Option<String> {
    let region = first_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    #[cfg(feature = "clouds")]
    if region.is_none() {
        return region_of_profile();
    }
    region
}

#[cfg(feature = "clouds")]
fn region_of_profile() -> Option<String> {
    use futures_util::FutureExt;

    let context = super::credentials::context::context();
    Some(reqsign_aws_v4::SharedConfig::new().load(&context).now_or_never()?.ok()?.region()?.into())
}
