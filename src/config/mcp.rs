//! `[mcp.NAME]`.

use std::path::Path;

use futures_util::future::try_join_all;
use serde::Deserialize;

use super::Config;
use super::program::Program;
use super::values::{Headers, Span, expand};
use crate::tools::{McpServer, McpTool};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct McpTable {
    command: Option<Program>,
    /// As other clients' configs have it.
    args: Vec<String>,
    pub(super) env: Headers,
    folder: Option<String>,
    url: Option<String>,
    pub(super) headers: Headers,
    timeout: Option<Span>,
    enabled: Option<bool>,
}

impl McpTable {
    fn server(&self, name: &str, config: &Config) -> Result<McpServer, String> {
        let mut server = match (self.program(), &self.url) {
            (Some(program), None) if self.headers.0.is_empty() => {
                let words = program.words(config);
                McpServer::stdio(name, &words[0], &words[1..])
                    .folder(config.path(self.folder.as_deref().unwrap_or(".")))
            }
            (None, Some(url)) if self.env.0.is_empty() && self.args.is_empty() => {
                McpServer::http(name, expand(url)?)
            }
            _ => {
                return Err(
                    "needs either `command`, with any `args` and `env`, or `url`, with any `headers`".into(),
                );
            }
        };
        for (variable, value) in &self.env.0 {
            server = server.env(variable, expand(value.expose_secret())?);
        }
        for (header, value) in &self.headers.0 {
            server = server.header(header, expand(value.expose_secret())?);
        }
        Ok(self.timeout.and_then(Span::positive).into_iter().fold(server, McpServer::timeout))
    }

    pub(super) fn program(&self) -> Option<Program> {
        self.command.as_ref().filter(|_| self.enabled != Some(false)).map(|program| program.with(&self.args))
    }
}

impl Config {
    /// This starts a server only if the state folder has no list of its tools.
    pub(super) async fn mcp_tools(&self, state: &Path) -> Result<Vec<McpTool>, String> {
        let list = async |(name, table): (&String, &McpTable)| {
            let server = table.server(name, self).map_err(|fault| format!("[mcp.{name}] {fault}"))?;
            let file = state.join(format!("mcp-{}.json", name.replace(|c: char| !c.is_alphanumeric(), "_")));
            let server = if state.is_dir() { server.remember_in(file) } else { server };
            server.tools().await.map_err(|cause| {
                format!("{cause}\nTo go on without it, set `enabled = false` in [mcp.{name}].")
            })
        };
        Ok(try_join_all(self.mcp.iter().filter(|(_, table)| table.enabled != Some(false)).map(list))
            .await?
            .concat())
    }

    /// Whether an entry of a list could be for a tool that only a server's own list shows.
    pub(super) fn may_be_of_mcp(&self, entry: &str) -> bool {
        !self.mcp.is_empty() && (entry.contains("__") || entry.contains('*'))
    }
}
