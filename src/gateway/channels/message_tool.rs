use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::directives::Content;
use super::{Party, outbox};
use crate::gateway::Link;
use crate::{Arguments, BoxError, Refused, Tool, ToolContext, ToolDefinition, async_trait};

/// `message {message, target, channel, replyTo}`: puts a message in the outbox.
pub(in crate::gateway) struct MessageTool(pub(in crate::gateway) Link);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    #[schemars(skip)]
    action: Option<String>,
    #[serde(alias = "text")]
    message: String,
    /// Default: whoever wrote to you
    #[serde(alias = "to")]
    target: Option<String>,
    channel: Option<String>,
    reply_to: Option<String>,
}

#[async_trait]
impl Tool for MessageTool {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "message",
            "Send a message by a chat channel now, apart from your answer.",
        )
    }

    /// The message's id is the call's, so a second run is a second delivery of the same message.
    fn replay_safe(&self) -> bool {
        true
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(5)
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { action, message, target, channel, reply_to } = arguments.parse()?;
        if action.is_some_and(|action| action != "send") {
            return Err("The only action is `send`.".into());
        }
        let (gateway, own) = (self.0.gateway()?, Party::of(cx.session()));
        let (engine, given) = (gateway.engine(), |text: Option<String>| text.filter(|text| !text.is_empty()));
        let names: Vec<_> = engine.lines.keys().cloned().collect();
        let usual = own.as_ref().map(|own| &own.channel).or(names.first().filter(|_| names.len() == 1));
        let channel = given(channel)
            .map(|name| name.to_lowercase())
            .or(usual.cloned())
            .filter(|name| names.contains(name));
        let channel = channel.ok_or_else(|| format!("Give a `channel`, one of: {}.", names.join(", ")))?;
        let writer = own.as_ref().filter(|own| own.channel == channel).map(|own| own.person.clone());
        let party = Party { person: given(target).or(writer).ok_or("Give a `target`.")?, channel };
        party.check().map_err(|rule| format!("A `target` must be {rule}."))?;
        if cx.session().is_guest && own.as_ref() != Some(&party) {
            return Err(Refused::new("In a guest's task you can write only to that guest.").into());
        }
        let Some(mut content) = Content::read(&message, None) else {
            return Ok("There was nothing to send.".into());
        };
        content.reply_to = given(reply_to).or(content.reply_to);
        gateway.switchboard.outbox.check_room()?;
        outbox::post(&gateway, &party, format!("{}-call-{}", cx.session().id, cx.call()), content).await?;
        Ok("Stored for delivery.".into())
    }
}
