//! The tools that agents have only under a gateway: `gateway` and `message`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::channels::parse_answer;
use super::peer::{ID_RULE, Peer, is_valid_id};
use super::state::WeakGateway;
use crate::{Agent, Arguments, BoxError, FnTool, Refused, Tool, ToolContext, ToolDefinition, async_trait};

/// Adds `gateway`, and `message` if there is a channel to send by.
pub(crate) fn add_tools(agent: Agent, gateway: &WeakGateway, has_channels: bool) -> Agent {
    let weak = gateway.clone();
    let about = "Get the status of the server that runs you, or reload its config.";
    let agent = agent.tool(FnTool::new("gateway", about, move |_, given| manage(weak.clone(), given)));
    if has_channels { agent.tool(MessageTool(gateway.clone())) } else { agent }
}

#[derive(Deserialize, JsonSchema)]
struct GatewayParameters {
    action: Action,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Status,
    Reload,
}

async fn manage(
    gateway: WeakGateway,
    GatewayParameters { action }: GatewayParameters,
) -> Result<String, BoxError> {
    let gateway = gateway.upgrade()?;
    Ok(match action {
        Action::Reload => match gateway.reloader.reload().await?.warning {
            Some(warning) => format!("The new config runs, but {warning}."),
            None => "The new config runs.".into(),
        },
        Action::Status => {
            let reporter = &gateway.status;
            let keys = reporter.keys().await?;
            json!({"gateway": reporter.status(), "lanes": reporter.lanes(), "keys": keys}).to_string()
        }
    })
}

struct MessageTool(WeakGateway);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct MessageParameters {
    #[schemars(skip)]
    action: Option<String>,
    message: String,
    /// Default: whoever wrote to you
    target: Option<String>,
    channel: Option<String>,
    reply_to: Option<String>,
}

#[async_trait]
impl Tool for MessageTool {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<MessageParameters>(
            "message",
            "Send a message by a chat channel now, apart from your answer.",
        )
        .alias("message", &["text"])
        .alias("target", &["to"])
        .ignoring_blanks()
    }

    /// The message's id comes from the call's, so a replay only delivers the same message again.
    fn replay_safe(&self) -> bool {
        true
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let MessageParameters { action, message, target, channel, reply_to } = arguments.parse()?;
        if action.is_some_and(|action| action != "send") {
            return Err("The only action is `send`.".into());
        }
        let channels = self.0.upgrade()?.channels.clone();
        let own = Peer::of(cx.session());
        let peer = recipient(non_empty(channel), non_empty(target), own.as_ref(), &channels.names())?;
        if cx.session().is_guest && own.as_ref() != Some(&peer) {
            return Err(Refused::new("In a guest's task you can write only to that guest.").into());
        }
        let Some(mut content) = parse_answer(&message, None) else {
            return Ok("There was nothing to send.".into());
        };
        content.reply_to = non_empty(reply_to).or(content.reply_to);
        channels.outbox.check_room()?;
        channels.outbox.post(&peer, format!("{}-call-{}", cx.session().id, cx.call()), content).await?;
        Ok("Stored for delivery.".into())
    }
}

/// Models often send an empty string for a parameter that they mean to leave out.
fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

/// Works out whom a message is for. What the model left out defaults to the session's own peer.
fn recipient(
    channel: Option<String>,
    target: Option<String>,
    own: Option<&Peer>,
    channel_names: &[String],
) -> Result<Peer, BoxError> {
    let only_channel = channel_names.first().filter(|_| channel_names.len() == 1);
    let default_channel = own.map(|own| &own.channel).or(only_channel);
    let channel = channel
        .map(|name| name.to_lowercase())
        .or(default_channel.cloned())
        .filter(|name| channel_names.contains(name))
        .ok_or_else(|| format!("Give a `channel`, one of: {}.", channel_names.join(", ")))?;
    if let Some(own) = own
        && own.channel == channel
        && target.as_ref().is_none_or(|id| *id == own.id)
    {
        return Ok(own.clone());
    }
    let id = target.ok_or("Give a `target`.")?;
    if !is_valid_id(&id) {
        return Err(format!("A `target` must be {ID_RULE}.").into());
    }
    Ok(Peer { channel, id, is_group: false })
}
