//! The streamable HTTP transport.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use rmcp::transport::common::client_side_sse::FixedInterval;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::settings::Settings;
use crate::BoxError;
use crate::http::root_cause;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CONCURRENT_CALLS: usize = 256;
const MAX_REDIRECTS: usize = 3;
/// How many times a broken stream is resumed, a second apart. The call itself is never sent again.
const MAX_RESUMPTIONS: usize = 3;

pub(super) fn transport(
    url: &str,
    settings: &Settings,
) -> Result<StreamableHttpClientTransport<Client>, BoxError> {
    let url = crate::http::web_url(url);
    let url = url.ok_or("its URL must look like https://host/mcp")?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .max_concurrent_requests(MAX_CONCURRENT_CALLS);
    for (name, value) in &settings.headers {
        let header =
            HeaderName::try_from(name).ok().zip(HeaderValue::from_str(value.expose_secret().trim()).ok());
        let (name, mut value) =
            header.ok_or(format!("the header `{name}` holds a character that cannot be sent"))?;
        value.set_sensitive(true);
        config.custom_headers.insert(name, value);
    }
    let mut resumption = FixedInterval::default();
    resumption.max_times = Some(MAX_RESUMPTIONS);
    config.retry_config = Arc::new(resumption);
    Ok(StreamableHttpClientTransport::with_client(client(&url)?, config))
}

fn client(url: &Url) -> reqwest::Result<Client> {
    // Many servers redirect `/mcp` to `/mcp/`. Other origins are refused, since they must not get the headers.
    let origin = url.origin();
    let redirects = Policy::custom(move |to| {
        if to.url().origin() == origin && to.previous().len() <= MAX_REDIRECTS {
            to.follow()
        } else {
            to.stop()
        }
    });
    // Connections are not reused, since a call that fails on a stale one cannot be told from one that ran.
    let client = crate::http::client_only_for(url)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_max_idle_per_host(0)
        .redirect(redirects);
    client.build()
}

/// What went wrong with a request.
pub(super) struct RequestError {
    /// This leaves out the URL, which may contain a key.
    pub(super) cause: String,
    pub(super) may_have_run: bool,
}

impl From<&DynamicTransportError> for RequestError {
    fn from(error: &DynamicTransportError) -> Self {
        let (cause, may_have_run) = match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
            Some(StreamableHttpError::Client(error)) => {
                let first = error.source().map(root_cause);
                let cause =
                    first.map(ToString::to_string).or(error.status().map(|status| status.to_string()));
                (cause.unwrap_or("the request failed".into()), !error.is_connect())
            }
            Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
                ("it refused access; check the key in its `headers`".into(), false)
            }
            _ => (error.error.to_string(), true),
        };
        Self { cause, may_have_run }
    }
}
