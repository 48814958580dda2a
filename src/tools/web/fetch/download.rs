//! Sends a GET and follows its redirects, checking each address against the rule.

use std::error::Error;
use std::net::SocketAddr;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode};
use tokio::task::spawn_blocking;
use url::Url;

use crate::BoxError;
use crate::http::root_cause;
use crate::limits::MAX_IMAGE_BYTES;
use crate::tools::web::ssrf::{AddressRule, parse_url};

pub(super) const MAX_BYTES: usize = MAX_IMAGE_BYTES;
const MAX_REDIRECTS: usize = 10;

pub(super) struct Download {
    /// Where the redirects led.
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) content_type: String,
    /// This is longer than [`MAX_BYTES`] if the body was truncated.
    pub(super) body: Vec<u8>,
}

/// A resolver that returns only the checked addresses, which prevents DNS rebinding.
struct Checked(Vec<SocketAddr>);

impl Download {
    /// Returns the media type only if it is well formed, since it is shown outside the fence.
    pub(super) fn media_type(&self) -> Option<String> {
        let name = self.content_type.split(';').next()?.trim();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/+-.".contains(&byte));
        (is_plain && name.contains('/') && name.len() <= 80).then(|| name.to_ascii_lowercase())
    }
}

impl Resolve for Checked {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(std::future::ready(Ok(Box::new(self.0.clone().into_iter()) as Addrs)))
    }
}

pub(super) async fn download(rule: &AddressRule, mut url: Url) -> Result<Download, BoxError> {
    let mut response = get(rule, &url).await?;
    let mut redirects = 0..MAX_REDIRECTS;
    while let Some(location) = redirect(&response) {
        redirects.next().ok_or_else(|| format!("The page redirects more than {MAX_REDIRECTS} times."))?;
        let after_redirect = |error| format!("The page redirects elsewhere. {error}");
        url = parse_url(&location, Some(&url)).map_err(after_redirect)?;
        response = get(rule, &url).await.map_err(after_redirect)?;
    }
    read(url, response).await
}

async fn get(rule: &AddressRule, url: &Url) -> Result<Response, BoxError> {
    let mut client = Client::builder()
        .user_agent(concat!("broodline/", env!("CARGO_PKG_VERSION")))
        .dns_resolver(Checked(rule.resolve_url(url).await?))
        .redirect(Policy::none())
        .no_proxy();
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    // Building it reads the system's roots from disk.
    let client = spawn_blocking(|| client.build()).await?.map_err(|error| failed(url, &error))?;
    let request = client
        .get(url.clone())
        .header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8")
        .header(ACCEPT_ENCODING, "identity");
    request.send().await.map_err(|error| failed(url, &error))
}

fn redirect(response: &Response) -> Option<String> {
    header(response, LOCATION).filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
}

async fn read(url: Url, mut response: Response) -> Result<Download, BoxError> {
    let is_compressed = |coding: String| ["gzip", "deflate", "br", "zstd"].contains(&&*coding.to_lowercase());
    if response.status().is_success() && header(&response, CONTENT_ENCODING).is_some_and(is_compressed) {
        return Err("The server sent the page compressed, though it was asked not to.".into());
    }
    let mut body = Vec::new();
    while body.len() <= MAX_BYTES
        && let Some(chunk) = response.chunk().await.map_err(|error| failed(&url, &error))?
    {
        body.extend_from_slice(&chunk);
    }
    let content_type = header(&response, CONTENT_TYPE).unwrap_or_default();
    Ok(Download { url, status: response.status(), content_type, body })
}

fn header(response: &Response, name: HeaderName) -> Option<String> {
    Some(String::from_utf8_lossy(response.headers().get(name)?.as_bytes()).into())
}

fn failed(url: &Url, error: &(dyn Error + 'static)) -> BoxError {
    let cause = root_cause(error);
    format!("The fetch from {} failed: {cause}.", url.origin().ascii_serialization()).into()
}
