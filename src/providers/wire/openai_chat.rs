//! OpenAI's Chat Completions API, which many other servers also implement.

mod calls;
mod request;
mod stream;

use super::call::ModelCall;
use crate::{ErrorClass, ModelError, Reply};

pub(crate) async fn send(call: ModelCall<'_>) -> Result<Reply, ModelError> {
    match send_once(call).await {
        Err(error) if refuses_own_reasoning(call, &error) => {
            Box::pin(send_once(ModelCall { replays_native: false, ..call })).await
        }
        result => result,
    }
}

/// Some servers refuse, in a request's messages, the very field in which they sent their reasoning.
fn refuses_own_reasoning(call: ModelCall<'_>, error: &ModelError) -> bool {
    matches!(error.class, ErrorClass::BadRequest | ErrorClass::ThinkingUnsupported)
        && ["messages", "reasoning"].iter().all(|word| error.message.contains(word))
        && call.request.messages.iter().any(|message| call.native(message).is_some())
}

async fn send_once(call: ModelCall<'_>) -> Result<Reply, ModelError> {
    let reply = call
        .stream("chat/completions", "", request::Body::new(call), stream::StreamParser::default())
        .await?;
    super::ollama::warn_if_truncated(call, &reply);
    Ok(reply)
}
