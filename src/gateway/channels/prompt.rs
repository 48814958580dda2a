//! Tells the root of a conversation how its answers are delivered.

use crate::gateway::peer::Peer;
use crate::{Advice, BoxError, Hook, HookContext, HookPoint, Moment, PromptPart, async_trait};

const GUIDE: &str = "You are in a chat, and your answer is sent to whoever wrote. If none is called for, or you \
    have sent it with the message tool, answer only NO_REPLY. Begin with [[reply_to_current]] to quote their message. \
    A line MEDIA:<url> attaches that file.";
const GROUP_GUIDE: &str = "The chat is a group, and all its members read your answer. Each message is a line of JSON \
    that names its sender. One whose `to_you` is false is only context.";

pub(crate) struct ChannelPromptHook;

#[async_trait]
impl Hook for ChannelPromptHook {
    fn name(&self) -> &str {
        "channels"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeSnapshot]
    }

    async fn call(&self, _: &Moment, cx: &HookContext) -> Result<Advice, BoxError> {
        let Some(peer) = Peer::of(cx.session()) else { return Ok(Advice::default()) };
        let guide = if peer.is_group { format!("{GUIDE} {GROUP_GUIDE}") } else { GUIDE.to_owned() };
        Ok(Advice::default().part(PromptPart::new("channel", guide).for_roots()))
    }
}
