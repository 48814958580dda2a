//! What every HTTP client here has in common.

use std::error::Error;
use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, Url};

/// `None` unless it is an http or https address.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A server on this machine is reached past any proxy.
pub fn client_for(url: &Url) -> ClientBuilder {
    let client = Client::builder().user_agent(concat!("broodline/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url) { client.no_proxy() } else { client }
}

/// For a client that follows no redirect elsewhere. Reading the system's roots takes a while, and plain HTTP needs none.
#[cfg(any(feature = "providers", feature = "mcp"))]
pub(crate) fn client_only_for(url: &Url) -> ClientBuilder {
    let client = client_for(url);
    if is_loopback(url) && url.scheme() == "http" { client.tls_certs_only([]) } else { client }
}

/// The innermost cause. The outer ones say little, and may quote an address with a secret in it.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
