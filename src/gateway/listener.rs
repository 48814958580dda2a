//! Connections: how many there may be, and how long one may say nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{Gateway, routes};

/// For the head of a request, and so between two requests.
const PATIENCE: Duration = Duration::from_secs(60);
/// For a connection that is being turned away, or that has had its last answer.
const PARTING: Duration = Duration::from_secs(2);
/// So many more than the limit are told why they are refused. The rest are closed.
const MAX_TURNED_AWAY: usize = 128;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Returns once the gateway has closed, and its last answers have gone out.
pub(super) async fn accept(listener: TcpListener, gateway: &Arc<Gateway>) {
    let (routes, crowded) = (routes::all(gateway), routes::crowded(gateway));
    let (served, turned_away) = (TaskTracker::new(), TaskTracker::new());
    while let Some(accepted) = gateway.closed.run_until_cancelled(listener.accept()).await {
        let most = gateway.engine().offer.limits.max_connections;
        match accepted {
            Ok((stream, _)) if served.len() < most => {
                served.spawn(converse(stream, Arc::clone(gateway), routes.clone(), true));
            }
            Ok((stream, _)) if turned_away.len() < MAX_TURNED_AWAY => {
                let refusing = converse(stream, Arc::clone(gateway), crowded.clone(), false);
                turned_away.spawn(timeout(PARTING, refusing));
            }
            Ok(_) => {}
            Err(error) => {
                // Out of files, most likely, which passes as connections close.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
    drop(listener);
    served.close();
    let _ = timeout(PARTING, served.wait()).await;
}

async fn converse(mut stream: TcpStream, gateway: Arc<Gateway>, routes: Router, keep_alive: bool) {
    let _open = gateway.metrics.open_connection();
    let _ = stream.set_nodelay(true);
    {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .keep_alive(keep_alive)
            .max_buf_size(MAX_HEAD_BYTES);
        let mut connection = std::pin::pin!(
            http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes))
        );
        match gateway.closed.run_until_cancelled(connection.as_mut()).await {
            Some(Ok(())) => {}
            Some(Err(_)) => return,
            None => {
                connection.as_mut().graceful_shutdown();
                return drop(connection.await);
            }
        }
    }
    // Closing with a refused body unread would reset the connection, and the client would never see why.
    let _ = timeout(PARTING, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
