//! Connects to an MCP server, and reconnects after it dies.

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
use tokio::time::timeout;

use super::http::RequestError;
use super::listing::ListedTool;
use super::process::Process;
use super::settings::{Address, Settings};
use super::{http, listing};
use crate::BoxError;

/// A first start may have to fetch a package.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CAUSE_CHARS: usize = 2_000;
const MAY_HAVE_RUN: &str = "It may have done all, part or none of its work. Check before you repeat it.";

/// Why a server gave no list of tools. It holds none of the server's variables or headers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct McpError(String);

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
    pub(super) listing: Vec<ListedTool>,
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
            task.map(|joined| joined.unwrap_or_else(|error| Err(McpError(error.to_string()))))
                .boxed()
                .shared()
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
            Ok::<_, BoxError>((listing::ask(&service).await?, service))
        };
        let cause = match timeout(limit, started).await {
            Ok(Ok((listing, service))) => {
                listing::save(&settings, &listing).await;
                return Ok(Arc::new(Self { service, process, is_broken: false.into(), listing }));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("it did not answer within {limit:?}; if it is only slow, raise its `timeout`"),
        };
        let failure = format!("{} did not start: {}.", subject(&settings), excerpt(&cause, &settings));
        Err(McpError(with_exit_reason(failure, process.as_ref()).await))
    }

    fn is_alive(&self) -> bool {
        !(self.is_broken.load(Ordering::Relaxed)
            || self.service.is_transport_closed()
            || self.process.as_ref().is_some_and(Process::has_ended))
    }

    /// Sends the call once. If this is dropped or times out, `rmcp` sends the protocol's cancellation.
    pub(super) async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        settings: &Settings,
    ) -> Result<CallToolResult, BoxError> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let server = subject(settings);
        let limit = settings.timeout;
        let unknown = |what: String| format!("Outcome unknown. {server} {what}. {MAY_HAVE_RUN}");
        let Ok(answer) = timeout(limit, self.service.peer().call_tool(request)).await else {
            return Err(unknown(format!("did not answer within its `timeout` of {limit:?}")).into());
        };
        let RequestError { cause, may_have_run } = match answer {
            Ok(result) => return Ok(result),
            Err(ServiceError::TransportSend(error)) => RequestError::from(&error),
            Err(ServiceError::TransportClosed) => {
                RequestError { cause: "the connection closed".into(), may_have_run: true }
            }
            // `rmcp` reports a stream that it could not resume as if the server had said this.
            Err(ServiceError::McpError(error)) if error.message.starts_with("Session expired") => {
                RequestError { cause: error.message.into(), may_have_run: true }
            }
            Err(ServiceError::McpError(error)) => {
                return Err(format!("{server} gave an error: {}", excerpt(&error.message, settings)).into());
            }
            Err(ServiceError::ResponseTooLarge { max_line_length }) => {
                return Err(unknown(format!("answered with over {max_line_length} bytes")).into());
            }
            Err(error) => {
                let cause = excerpt(&error.to_string(), settings);
                return Err(unknown(format!("gave an answer that cannot be used: {cause}")).into());
            }
        };
        self.is_broken.store(true, Ordering::Relaxed);
        let cause = excerpt(&cause, settings);
        let failure = if may_have_run {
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
        Address::Url(url) => client.serve_with_lifecycle(http::transport(url, settings)?, newest_first).await,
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
    greeted.map_err(|error| cause_of(&error).into())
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

fn cause_of(error: &ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => cause_of(fallback),
        ClientInitializeError::TransportError { error, .. } => RequestError::from(error).cause,
        ClientInitializeError::ConnectionClosed(_) => "the connection closed".into(),
        error => error.to_string(),
    }
}

fn subject(settings: &Settings) -> String {
    format!("The MCP server `{}`", settings.name)
}

fn excerpt(cause: &str, settings: &Settings) -> String {
    settings.redacted(cause).trim().chars().take(MAX_CAUSE_CHARS).collect()
}

async fn with_exit_reason(failure: String, process: Option<&Process>) -> String {
    match process {
        Some(process) => format!("{failure}\n{}", process.end().await),
        None => failure,
    }
}
