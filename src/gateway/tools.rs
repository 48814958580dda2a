//! The tool by which the owner's agent reaches the gateway itself.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Link;
use super::channels::MessageTool;
use crate::{Agent, Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

impl Link {
    /// Adds `gateway`, and `message` if there is a channel to send by.
    pub fn equip(&self, agent: Agent, has_channels: bool) -> Agent {
        let message = has_channels.then(|| MessageTool(self.clone()));
        message.into_iter().fold(agent.tool(GatewayTool(self.clone())), Agent::tool)
    }
}

struct GatewayTool(Link);

#[derive(Deserialize, JsonSchema)]
struct Parameters {
    action: Action,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Status,
    Reload,
}

#[async_trait]
impl Tool for GatewayTool {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "gateway",
            "Get the status of the server that runs you, or reload its config.",
        )
    }

    async fn call(&self, arguments: Arguments<'_>, _: &ToolContext) -> Result<String, BoxError> {
        let gateway = self.0.gateway()?;
        Ok(match arguments.parse::<Parameters>()?.action {
            Action::Reload => match gateway.reload().await? {
                Some(warning) => format!("The new config runs, but {warning}."),
                None => "The new config runs.".into(),
            },
            Action::Status => {
                let (lanes, keys) = (gateway.lanes(), gateway.keys().await?);
                json!({"gateway": gateway.description(), "lanes": lanes, "keys": keys}).to_string()
            }
        })
    }
}
