//! A Model Context Protocol (MCP) client, which offers a server's tools to agents.

mod connection;
mod content;
mod http;
mod listing;
mod names;
mod process;
mod settings;

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::connection::McpError;
use self::connection::SharedConnection;
use self::settings::{Address, Settings};
use crate::{Arguments, BoxError, NotStarted, SecretString, Tool, ToolContext, ToolDefinition, async_trait};

/// An MCP server, whose [`tools`](Self::tools) any agent can be given.
///
/// All its tools, in all sessions, share one process or connection, which ends when this and the last of
/// them are dropped. If it dies, the next call starts it again.
///
/// ```no_run
/// # async fn example(agent: broodline::Agent) -> Result<(), broodline::BoxError> {
/// use broodline::tools::McpServer;
///
/// let server = McpServer::stdio("notes", "notes-server", ["--read-only"]).remember_in("notes.json");
/// let agent = server.tools().await?.into_iter().fold(agent, broodline::Agent::tool);
/// # Ok(())
/// # }
/// ```
pub struct McpServer {
    settings: Settings,
    shared: Arc<SharedConnection>,
}

/// One tool of an [`McpServer`], named `SERVER__TOOL`. It is never replay-safe, whatever the server claims.
#[derive(Clone)]
pub struct McpTool {
    definition: ToolDefinition,
    /// The tool's name on the server.
    name: String,
    settings: Arc<Settings>,
    shared: Arc<SharedConnection>,
}

impl McpServer {
    /// A server that is a program, speaking on stdin and stdout. It runs with all the rights of this process, and
    /// cannot outlive it. It inherits the same variables as a command of [`Exec`](super::Exec).
    pub fn stdio(
        name: impl Into<String>,
        program: impl Into<OsString>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self::new(name.into(), Address::Program(program.into(), arguments))
    }

    /// A server that speaks streamable HTTP at this URL.
    pub fn http(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self::new(name.into(), Address::Url(url.into()))
    }

    fn new(name: String, address: Address) -> Self {
        Self { settings: Settings::new(name, address), shared: Arc::default() }
    }

    /// Sets a variable for a [`stdio`](Self::stdio) server.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<SecretString>) -> Self {
        self.settings.env.insert(name.into(), value.into());
        self
    }

    /// Sets where a [`stdio`](Self::stdio) server runs. Default: the current directory.
    #[doc(alias = "cwd")]
    pub fn folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.dir = Some(path.into());
        self
    }

    /// Adds a header to each request to an [`http`](Self::http) server.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<SecretString>) -> Self {
        self.settings.headers.insert(name.into().to_lowercase(), value.into());
        self
    }

    /// Sets the time limit of a call. Default: 60 s. Starting the server has the same limit, but at least 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Caches the list of tools in this file, so that the server need not start until one is called. Each start
    /// rewrites the file. A cache that is damaged, or from other settings, is ignored.
    pub fn remember_in(mut self, file: impl Into<PathBuf>) -> Self {
        self.settings.file = Some(file.into());
        self
    }

    /// Returns the server's tools. This starts the server, unless they are [cached](Self::remember_in).
    pub async fn tools(&self) -> Result<Vec<McpTool>, McpError> {
        let settings = Arc::new(self.settings.clone());
        let listing = match listing::load_cached(&settings).await {
            Some(listing) => listing,
            None => self.shared.connection(&settings).await?.listing.clone(),
        };
        let names = names::tool_names(&settings.name, &listing);
        let tools = listing.into_iter().zip(names).map(|(listed, name)| McpTool {
            definition: ToolDefinition::with_schema(name, listed.description, listed.schema.into()),
            name: listed.name,
            settings: Arc::clone(&settings),
            shared: Arc::clone(&self.shared),
        });
        Ok(tools.collect())
    }
}

#[async_trait]
impl Tool for McpTool {
    fn definition(&self) -> ToolDefinition {
        self.definition.clone()
    }

    /// A cancelled call returns at once. The grace period only lets it report whether the request was sent.
    fn grace(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let arguments = arguments.parse()?;
        let connection = tokio::select! {
            biased;
            () = cx.cancelled() => return Err(NotStarted.into()),
            connection = self.shared.connection(&self.settings) => connection?,
        };
        let result = tokio::select! {
            biased;
            result = connection.call(&self.name, arguments, &self.settings) => result?,
            () = cx.cancelled() => return Err("The server was asked to stop it.".into()),
        };
        let text = content::show(&result, cx);
        match result.is_error {
            Some(true) => Err(content::bounded(self.settings.redacted(&text)).into()),
            _ => Ok(content::bounded(text)),
        }
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("name", &self.settings.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for McpTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpTool").field("name", &self.definition.name).finish_non_exhaustive()
    }
}
