//! The tools of the servers in `[mcp.NAME]`.

use std::path::Path;

use futures_util::future::try_join_all;

use super::SetIfSome;
use crate::BoxError;
use crate::config::env::expand;
use crate::config::tables::programs::McpTable;
use crate::config::{Config, ConfigDuration, SettingError, Source};
use crate::tools::{McpServer, McpTool};

/// A server is started now only if the state directory has no list of its tools.
pub(super) async fn tools(config: &Config, state_dir: &Path) -> Result<Vec<McpTool>, SettingError> {
    let mut listings = Vec::new();
    for (name, table) in config.mcp.iter().filter(|(_, table)| table.is_enabled()) {
        listings.push(list_tools(name, table, &config.source, state_dir));
    }
    Ok(try_join_all(listings).await?.concat())
}

async fn list_tools(
    name: &str,
    table: &McpTable,
    source: &Source,
    state_dir: &Path,
) -> Result<Vec<McpTool>, SettingError> {
    let mut server =
        server(name, table, source).map_err(|cause| SettingError::table(&format!("mcp.{name}"), cause))?;
    if state_dir.is_dir() {
        let file_name = format!("mcp-{}.json", name.replace(|c: char| !c.is_alphanumeric(), "_"));
        server = server.remember_in(state_dir.join(file_name));
    }
    server.tools().await.map_err(|cause| SettingError::McpServer { name: name.into(), cause: cause.into() })
}

fn server(name: &str, table: &McpTable, source: &Source) -> Result<McpServer, BoxError> {
    let mut server = match (table.program(), &table.url) {
        (Some(program), None) if table.headers.0.is_empty() => {
            let words = program.words(source);
            let dir = source.resolve(table.folder.as_deref().unwrap_or("."));
            McpServer::stdio(name, &words[0], &words[1..]).folder(dir)
        }
        (None, Some(url)) if table.env.0.is_empty() && table.args.is_empty() => {
            McpServer::http(name, expand(url)?)
        }
        _ => {
            return Err(
                "needs either `command`, with any `args` and `env`, or `url`, with any `headers`".into()
            );
        }
    };
    for (variable, value) in &table.env.0 {
        server = server.env(variable, expand(value.expose_secret())?);
    }
    for (header, value) in &table.headers.0 {
        server = server.header(header, expand(value.expose_secret())?);
    }
    Ok(server.set_if_some(table.timeout.and_then(ConfigDuration::non_zero), McpServer::timeout))
}
