//! Connects to an MCP server, and reconnects after it dies.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, Implementation, JsonObject,
    ProtocolVersion,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::{RoleClient, ServiceError};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::task::JoinError;
use tokio::time::timeout;

use super::call::{self, CallError};
use super::http::{Client, HttpError, RequestError};
use super::listing::{self, Listing};
use super::process::Process;
use super::settings::{Address, Settings};
use super::sse::SseTransport;
use crate::BoxError;

/// A first start may have to fetch a package.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(60);
const MAY_HAVE_RUN: &str = "It may have done all, part or none of its work. Check before you repeat it.";

/// Why a server gave no list of tools. It holds none of the server's variables or headers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct McpError {
    message: String,
    needs_login: bool,
}

impl McpError {
    /// Whether a [login](super::McpServer::begin_login) may help.
    pub fn needs_login(&self) -> bool {
        self.needs_login
    }
}

type Service = RunningService<RoleClient, ClientConfig>;
type PendingConnection = Shared<BoxFuture<'static, Result<Arc<Connection>, McpError>>>;

/// The latest connection to a server. Callers that arrive while it is starting share its result.
#[derive(Default)]
pub(super) struct SharedConnection(Mutex<Option<PendingConnection>>);

pub(super) struct Connection {
    service: Service,
    process: Option<Process>,
    /// This is set after a transport error, since an HTTP server may come back without the session.
    is_broken: AtomicBool,
    pub(super) listing: Listing,
}

impl SharedConnection {
    pub(super) fn connection(&self, settings: &Arc<Settings>) -> PendingConnection {
        let mut latest = self.0.lock();
        latest.take_if(|start| {
            start.clone().now_or_never().is_some_and(|started| !started.is_ok_and(|it| it.is_alive()))
        });
        // It starts in its own task, so that it continues if its first caller is cancelled.
        let start = || {
            let task = tokio::spawn(Connection::start(Arc::clone(settings)));
            let panicked =
                |error: JoinError| Err(McpError { message: error.to_string(), needs_login: false });
            task.map(move |joined| joined.unwrap_or_else(panicked)).boxed().shared()
        };
        latest.get_or_insert_with(start).clone()
    }
}

impl Connection {
    async fn start(settings: Arc<Settings>) -> Result<Arc<Self>, McpError> {
        let mut process = None;
        let limit = settings.timeout.max(MIN_START_TIMEOUT);
        let started = async {
            let service = connect(&settings, &mut process).await?;
            Ok::<_, BoxError>((listing::ask(&service, &settings).await?, service))
        };
        let error = match timeout(limit, started).await {
            Ok(Ok((listing, service))) => {
                listing::save(&settings, &listing).await;
                return Ok(Arc::new(Self { service, process, is_broken: false.into(), listing }));
            }
            Ok(Err(error)) => start_error(&*error),
            Err(_) => RequestError::after_sending(format!(
                "it did not answer within {limit:?}; if it is only slow, raise its `timeout`"
            )),
        };
        let failure = format!("{} did not start: {}.", subject(&settings), settings.excerpt(&error.cause));
        Err(McpError {
            message: with_exit_reason(failure, process.as_ref()).await,
            needs_login: error.needs_login,
        })
    }

    fn is_alive(&self) -> bool {
        !(self.is_broken.load(Ordering::Relaxed)
            || self.service.is_transport_closed()
            || self.process.as_ref().is_some_and(Process::has_ended))
    }

    /// Makes the call once. Its error tells the model whether the call may have run.
    pub(super) async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        settings: &Settings,
    ) -> Result<CallToolResult, BoxError> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let server = subject(settings);
        let unknown = |what: String| format!("Outcome unknown. {server} {what}. {MAY_HAVE_RUN}");
        let (error, is_continuation) = match call::run(self.service.peer(), request, settings).await {
            Ok(result) => return Ok(result),
            Err(CallError::Request { error, is_continuation }) => (error, is_continuation),
            Err(CallError::TooLong(limit)) => {
                return Err(unknown(format!("did not finish within its `total_timeout` of {limit:?}")).into());
            }
            Err(CallError::NeedsInput) => {
                return Err(
                    unknown("needs input from a user or a model, which it cannot be given".into()).into()
                );
            }
        };
        let error = match error {
            ServiceError::TransportSend(error) => RequestError::from(&error),
            ServiceError::TransportClosed => RequestError::after_sending("the connection closed"),
            ServiceError::Timeout { timeout } => {
                return Err(unknown(format!("did not answer within its `timeout` of {timeout:?}")).into());
            }
            ServiceError::McpError(error) => {
                return Err(format!("{server} gave an error: {}", settings.excerpt(&error.message)).into());
            }
            ServiceError::ResponseTooLarge { max_line_length } => {
                return Err(unknown(format!("answered with over {max_line_length} bytes")).into());
            }
            error => {
                let cause = settings.excerpt(&error.to_string());
                return Err(unknown(format!("gave an answer that cannot be used: {cause}")).into());
            }
        };
        self.is_broken.store(true, Ordering::Relaxed);
        let cause = settings.excerpt(&error.cause);
        if error.needs_login {
            tracing::warn!("{server} did not take a call: {cause}");
        }
        let failure = if error.may_have_run || is_continuation {
            unknown(format!("failed during this call: {cause}"))
        } else {
            format!("{server} did not take this call: {cause}.")
        };
        Err(with_exit_reason(failure, self.process.as_ref()).await.into())
    }
}

/// `process` is set as soon as there is one, so that a failure can quote it.
async fn connect(settings: &Arc<Settings>, process: &mut Option<Process>) -> Result<Service, BoxError> {
    let us = Implementation::new("broodline", env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(ClientCapabilities::default(), us)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    let newest_first =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
    let greeted = match &settings.address {
        Address::Program(..) if !settings.headers.is_empty() => {
            return Err("`headers` are only for a server with a URL".into());
        }
        Address::Url(_) if !settings.env.is_empty() || settings.dir.is_some() => {
            return Err("`env` and `folder` are only for a server that is a program".into());
        }
        Address::Url(url) => {
            let http = Client::new(url, settings).await?;
            match client.clone().serve_with_lifecycle(http.transport(), newest_first).await {
                // The server was reached and did not refuse access, so it may speak only the older transport.
                Err(error) if handshake_error(&error).may_have_run => match SseTransport::open(http).await? {
                    Some(sse) => client.serve_with_lifecycle(sse, ClientLifecycleMode::Initialize).await,
                    None => Err(error),
                },
                greeted => greeted,
            }
        }
        // Older servers crash on the newest handshake, so it is used only if the old one is refused.
        Address::Program(program, arguments) => {
            let pipes = run(program, arguments, settings, process).await?;
            match client.clone().serve_with_lifecycle(pipes, ClientLifecycleMode::Initialize).await {
                Err(ClientInitializeError::JsonRpcError(_)) => {
                    let pipes = run(program, arguments, settings, process).await?;
                    client.serve_with_lifecycle(pipes, newest_first).await
                }
                greeted => greeted,
            }
        }
    };
    Ok(greeted?)
}

async fn run(
    program: &OsStr,
    arguments: &[OsString],
    settings: &Arc<Settings>,
    process: &mut Option<Process>,
) -> Result<(ChildStdout, ChildStdin), BoxError> {
    if let Some(earlier) = process.take() {
        earlier.end().await;
    }
    let (started, pipes) = Process::start(program, arguments, settings).await.map_err(|error| {
        let location = settings.dir.as_ref().map(|dir| format!(" in {}", dir.display()));
        format!("cannot run `{}`{}: {error}", program.display(), location.unwrap_or_default())
    })?;
    *process = Some(started);
    Ok(pipes)
}

fn start_error(error: &(dyn Error + 'static)) -> RequestError {
    if let Some(error) = error.downcast_ref::<ClientInitializeError>() {
        return handshake_error(error);
    }
    if let Some(ServiceError::TransportSend(error)) = error.downcast_ref() {
        return error.into();
    }
    match error.downcast_ref::<HttpError>() {
        Some(error) => error.into(),
        None => RequestError::after_sending(error.to_string()),
    }
}

fn handshake_error(error: &ClientInitializeError) -> RequestError {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => handshake_error(fallback),
        ClientInitializeError::TransportError { error, .. } => error.into(),
        ClientInitializeError::ConnectionClosed(_) => RequestError::after_sending("the connection closed"),
        error => RequestError::after_sending(error.to_string()),
    }
}

fn subject(settings: &Settings) -> String {
    format!("The MCP server `{}`", settings.name)
}

async fn with_exit_reason(failure: String, process: Option<&Process>) -> String {
    match process {
        Some(process) => format!("{failure}\n{}", process.end().await),
        None => failure,
    }
}
