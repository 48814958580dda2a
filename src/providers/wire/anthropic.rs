//! Anthropic's Messages API.

mod request;
mod stream;

use super::call::ModelCall;
use crate::{ModelError, Reply};

pub(crate) async fn send(call: ModelCall<'_>) -> Result<Reply, ModelError> {
    call.stream("messages", "", request::body(call), stream::StreamParser::default()).await
}
