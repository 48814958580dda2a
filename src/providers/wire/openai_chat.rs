//! OpenAI's Chat Completions API, which many other servers also implement.

mod request;
mod stream;

use super::call::ModelCall;
use crate::{ModelError, Reply};

pub(crate) async fn send(call: ModelCall<'_>) -> Result<Reply, ModelError> {
    call.stream("chat/completions", "", request::Body::new(call), stream::StreamParser::default()).await
}
