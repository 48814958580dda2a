//! A SOCKS5 proxy (RFC 1928) that carries all of a session's browser traffic. The rule against SSRF is applied here, so
//! that it covers workers and WebSockets too, and checks the address that is really connected to.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::tabs::Tabs;
use crate::BoxError;
use crate::tools::web::ssrf::AddressRule;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const BY_NAME: u8 = 3;
const SUCCEEDED: u8 = 0;
const FAILED: u8 = 1;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Dropping it closes its port and its connections.
pub(super) struct Proxy {
    pub(super) address: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Starts the proxy. It reports a failed connection to `tabs`, since SOCKS cannot carry the reason.
    pub(super) async fn start(rule: AddressRule, tabs: Arc<Tabs>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        connections.spawn(serve(client, rule.clone(), Arc::clone(&tabs)));
                    }
                    Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
                }
                // A finished connection stays in the set until it is joined.
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, _server: AbortOnDropHandle::new(server) })
    }
}

async fn serve(mut client: TcpStream, rule: AddressRule, tabs: Arc<Tabs>) -> io::Result<()> {
    let (host, port) = handshake(&mut client).await?;
    let server = connect(&rule, &host, port).await.inspect_err(|error| tabs.notice(&error.to_string()));
    let status = if server.is_ok() { SUCCEEDED } else { FAILED };
    // The reply ends with the bound address, which Chromium ignores. It is given as IPv4, 0.0.0.0:0.
    client.write_all(&[VERSION, status, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    if let Ok(mut server) = server {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await?;
    }
    Ok(())
}

/// Returns the destination. Chromium sends every host as a name, an IP address too.
async fn handshake(client: &mut TcpStream) -> io::Result<(String, u16)> {
    expect(client, &[VERSION, 1, NO_AUTHENTICATION]).await?;
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    expect(client, &[VERSION, CONNECT, 0, BY_NAME]).await?;
    let mut host = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut host).await?;
    Ok((String::from_utf8_lossy(&host).into(), client.read_u16().await?))
}

async fn expect(client: &mut TcpStream, expected: &[u8]) -> io::Result<()> {
    let mut bytes = vec![0; expected.len()];
    client.read_exact(&mut bytes).await?;
    if bytes == expected { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

async fn connect(rule: &AddressRule, host: &str, port: u16) -> Result<TcpStream, BoxError> {
    let mut failure = io::ErrorKind::NotFound.into();
    for address in rule.resolve(host, port).await? {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(server)) => return Ok(server),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(format!("Cannot connect to {host}:{port}: {failure}.").into())
}
