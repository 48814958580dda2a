//! Signs a request to Bedrock with AWS Signature Version 4.
//!
//! The kernel hands a call one secret string, which it renews and redacts. So AWS credentials travel packed in one.

use reqsign_aws_v4::{Credential, PercentEncodingMode, RequestSigner};
use reqsign_core::SignRequest;
use reqsign_core::hash::hex_sha256;
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_TYPE, HOST};

use super::aws_region;
use super::credentials::context::{Host, context};
use crate::{ErrorClass, ModelError};

/// No bearer token has a space.
const PACKED_PREFIX: &str = "sigv4 ";

/// The access key, the secret key, the session token, and the region to sign for if the host names none.
type Packed = (String, String, Option<String>, Option<String>);

pub(super) fn pack(credential: &Credential) -> String {
    let Credential { access_key_id, secret_access_key, session_token, .. } = credential;
    let parts = serde_json::json!([access_key_id, secret_access_key, session_token, aws_region::region()]);
    format!("{PACKED_PREFIX}{parts}")
}

pub(crate) fn is_packed(secret: &str) -> bool {
    secret.starts_with(PACKED_PREFIX)
}

/// Signs the request if the secret is packed credentials.
pub(super) async fn sign(request: RequestBuilder, secret: &str) -> Result<RequestBuilder, ModelError> {
    let Some(packed) = secret.strip_prefix(PACKED_PREFIX) else { return Ok(request) };
    let unsigned = |_| ModelError::new(ErrorClass::Auth, "the AWS credentials cannot sign a request");
    let (access_key_id, secret_access_key, session_token, region): Packed =
        serde_json::from_str(packed).map_err(drop).map_err(unsigned)?;
    let credential = Credential { access_key_id, secret_access_key, session_token, expires_in: None };

    let (client, request) = request.build_split();
    let mut request = request.map_err(|error| ModelError::local(error.without_url().to_string()))?;
    let region = request.url().host_str().and_then(aws_region::region_of).or(region.as_deref());
    let region = region.ok_or_else(|| ModelError::new(ErrorClass::Auth, aws_region::NO_REGION))?;
    let signer =
        RequestSigner::new("bedrock", region).with_percent_encoding_mode(PercentEncodingMode::Double);

    let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
    let mut head = http::Request::builder()
        .method(request.method())
        .uri(request.url().as_str())
        .header("x-amz-content-sha256", hex_sha256(&Host, body).map_err(drop).map_err(unsigned)?);
    // A proxy may change or remove any other header.
    for (name, value) in request.headers() {
        if name == CONTENT_TYPE || name.as_str().starts_with("x-amz") {
            head = head.header(name, value);
        }
    }
    let (mut head, ()) = head.body(()).map_err(drop).map_err(unsigned)?.into_parts();
    signer
        .sign_request(&context(), &mut head, Some(&credential), None)
        .await
        .map_err(drop)
        .map_err(unsigned)?;
    // The client sends the host itself, in the form that its version of HTTP needs.
    head.headers.remove(HOST);
    request.headers_mut().extend(head.headers);
    Ok(RequestBuilder::from_parts(client, request))
}
