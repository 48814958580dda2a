//! `broodline mcp`: spawn, wait, list, steer and kill, for an agent in another program.
//!
//! It offers no way to approve a call: that is the user's to do.

mod reach;
mod tools;

use std::collections::HashSet;
use std::sync::Arc;

use broodline::config::Config;
use broodline::{Row, SessionId, Supervisor};
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::args::McpOptions;
use crate::commands::resume;
use crate::places::Places;
use crate::scope::Scope;
use crate::stop::{Interrupts, Stop};
use crate::ui::terminal;

const CHANNEL: &str = "mcp";
const INSTRUCTIONS: &str = "Broodline runs subagents that go on through crashes and restarts, within budgets. Spawn one for \
    each independent task, and then wait for them. A subagent sees only its task, so put all that it needs there.";

struct Server {
    places: Places,
    config: Config,
    options: McpOptions,
    scope: Scope,
    supervisor: Supervisor,
    /// The requests for approval that the client has been told of.
    reported: Mutex<HashSet<(SessionId, u32)>>,
}

pub(crate) async fn serve(places: &Places, options: McpOptions) -> Result<(), Stop> {
    let config = places.load_config(None)?;
    let (mut interrupts, supervisor) = (Interrupts::catch()?, places.runner(&config).await?);
    let server = Arc::new(Server {
        places: places.clone(),
        scope: Scope::new(&config),
        config,
        options,
        supervisor,
        reported: Mutex::default(),
    });
    let conversation = async {
        let running = Arc::clone(&server).serve(rmcp::transport::stdio()).await;
        running
            .map_err(|error| Stop::Failed(format!("the MCP client did not begin as it should: {error}")))?
            .waiting()
            .await
            .ok();
        Ok(())
    };
    let resuming = async {
        let mut orphans = server.supervisor.orphans().await?;
        orphans.retain(reach::is_ours);
        server
            .take_over(orphans)
            .await
            .iter()
            .for_each(|warning| terminal::note(&format!("warning: {warning}")));
        server.supervisor.stopped().await
    };
    let ended = tokio::select! {
        ended = conversation => ended,
        failed = resuming => Ok(failed?),
        () = interrupts.next() => Ok(()),
    };
    server.supervisor.shutdown().await?;
    ended
}

impl Server {
    /// Gives why some of these trees stay as they are.
    async fn take_over(&self, mut roots: Vec<Row>) -> Vec<String> {
        roots.retain(|root| self.scope.covers(&root.spec.settings));
        let mut stops = Vec::new();
        let roots = resume::within_reach(&self.config, roots, &mut stops).await;
        for resumed in self.supervisor.resume(roots).await {
            match resumed {
                Ok(_) | Err(broodline::Error::OwnedElsewhere { .. } | broodline::Error::TooLate { .. }) => {}
                Err(error) => stops.push(error.into()),
            }
        }
        stops.iter().map(ToString::to_string).collect()
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("broodline", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        cx: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = self.call(&request.name, request.arguments.unwrap_or_default().into());
        Ok(match cx
            .ct
            .run_until_cancelled(call)
            .await
            .unwrap_or_else(|| Some(Err("The call was cancelled.".into())))
        {
            None => {
                return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
            }
            Some(Ok(result)) => CallToolResult::structured(result),
            Some(Err(error)) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
        }
        .into())
    }
}
