//! Opens connections: TLS, the password, and finding out whether a pooler is in between.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use futures_util::future::poll_fn;
use tokio_postgres::AsyncMessage;
use tokio_postgres::error::SqlState;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::address::Address;
use super::connection::Connection;
use super::error::ConnectError;
use super::password::Password;
use super::pooler;
use crate::SecretString;

/// The ways in which a password is refused. PgBouncer reports it as a protocol violation.
const REFUSALS: [SqlState; 3] =
    [SqlState::INVALID_PASSWORD, SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::PROTOCOL_VIOLATION];

pub(super) struct Connector {
    pub(super) address: Address,
    pub(super) password: Password,
    lease: Duration,
}

impl Connector {
    pub(super) fn new(mut address: Address, password: Password, lease: Duration) -> Self {
        // Both ends drop the connection to a vanished peer within the lease.
        address
            .config
            .tcp_user_timeout(lease / 2)
            .keepalives_idle((lease / 2).max(Duration::from_secs(1)))
            .keepalives_interval(Duration::from_secs(1));
        Self { address, password, lease }
    }

    /// The connection sets `is_notified` at each notification. If its password has expired, it tries a new one.
    pub(super) async fn connect(&self, is_notified: &Arc<AtomicBool>) -> Result<Connection, ConnectError> {
        let tls = self.address.tls.clone();
        let tls = tokio::task::spawn_blocking(move || tls.connector()).await??;
        let password = self.password.get(&self.address.config).await?;
        match self.log_in(tls.clone(), password.as_ref(), is_notified).await {
            Err(error)
                if error.code().is_some_and(|state| REFUSALS.contains(state))
                    && password.as_ref().is_some_and(|refused| self.password.renew(refused)) =>
            {
                let password = self.password.get(&self.address.config).await?;
                Ok(self.log_in(tls, password.as_ref(), is_notified).await?)
            }
            connected => Ok(connected?),
        }
    }

    async fn log_in(
        &self,
        tls: MakeRustlsConnect,
        password: Option<&SecretString>,
        is_notified: &Arc<AtomicBool>,
    ) -> Result<Connection, tokio_postgres::Error> {
        let mut config = self.address.config.clone();
        if let Some(password) = password {
            config.password(password.expose_secret());
        }
        let (client, mut socket) = config.connect(tls).await?;
        let is_notified = Arc::clone(is_notified);
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| socket.poll_message(cx)).await {
                is_notified.fetch_or(matches!(message, AsyncMessage::Notification(_)), Ordering::Relaxed);
            }
        }));
        let has_own_session = !self.address.is_pooler && pooler::has_own_session(&client).await?;
        Connection::set_up(client, driver, has_own_session, &self.address.schema, self.lease).await
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = ConnectError;

    async fn create(&self) -> Result<Connection, ConnectError> {
        // This future is large and deeply nested, and would otherwise be part of every read's.
        Box::pin(self.connect(&Arc::default())).await
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<ConnectError> {
        if connection.is_reusable() { Ok(()) } else { Err(RecycleError::message("it is closed or busy")) }
    }
}
