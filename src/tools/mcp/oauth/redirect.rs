//! The loopback listener to which the browser returns at the end of a login (RFC 8252).

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::McpLoginError;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct RedirectListener {
    socket: TcpListener,
    /// The URL with the port that was bound.
    pub(super) url: Url,
}

impl RedirectListener {
    pub(super) async fn bind(url: &str) -> Result<Self, McpLoginError> {
        let url = Url::parse(url).ok().filter(|url| url.scheme() == "http" && crate::http::is_loopback(url));
        let mut url = url.ok_or(McpLoginError::BadRedirectUrl)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let address = host.parse().unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let port = url.port_or_known_default().unwrap_or_default();
        let failed = |cause| McpLoginError::Listen { port, cause };
        let socket = TcpListener::bind((address, port)).await.map_err(failed)?;
        let port = socket.local_addr().map_err(failed)?.port();
        url.set_port(Some(port)).map_err(|()| McpLoginError::BadRedirectUrl)?;
        Ok(Self { socket, url })
    }

    /// Returns the first requested URL that `is_expected`. Any page or local program can send a request here, so others get a
    /// 404 and change nothing.
    pub(super) async fn receive(&self, is_expected: impl Fn(&Url) -> bool) -> Result<Url, McpLoginError> {
        // Browsers open spare connections and leave them idle, so connections are served concurrently.
        let mut requests = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.socket.accept() => {
                    let port = self.url.port().unwrap_or_default();
                    let (stream, _) = accepted.map_err(|cause| McpLoginError::Listen { port, cause })?;
                    requests.push(timeout(REQUEST_TIMEOUT, self.serve(stream, &is_expected)));
                }
                Some(served) = requests.next() => {
                    if let Ok(Ok(Some(url))) = served {
                        return Ok(url);
                    }
                }
            }
        }
    }

    async fn serve(
        &self,
        mut stream: TcpStream,
        is_expected: impl Fn(&Url) -> bool,
    ) -> io::Result<Option<Url>> {
        let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
        let request_line = lines.next_line().await?.unwrap_or_default();
        // Closing a socket with unread headers would reset it, and the browser would show an error.
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let target = request_line.strip_prefix("GET ").and_then(|rest| rest.split(' ').next());
        let url = target.and_then(|target| self.url.join(target).ok()).filter(is_expected);
        let (status, body) = match url {
            Some(_) => ("200 OK", "You can close this page and return to the terminal.\n"),
            None => ("404 Not Found", "This is not the login that is in progress.\n"),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\ncache-control: no-store\r\n\
             connection: close\r\n\r\n{body}",
            body.len()
        );
        if let Err(error) = stream.write_all(response.as_bytes()).await {
            tracing::debug!(%error, "the browser was not answered");
        }
        Ok(url)
    }
}
