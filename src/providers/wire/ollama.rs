//! Ollama's own chat API. Its compatible API cannot ask for a context window, and silently cuts a prompt down to the
//! server's, which is often 4,096 tokens.

mod request;
mod stream;

use super::call::ModelCall;
use crate::{ModelError, Reply};

pub(crate) async fn send(call: ModelCall<'_>) -> Result<Reply, ModelError> {
    // The base URL ends in `/v1`, where the models and the embeddings are.
    call.stream("../api/chat", "", request::body(call), stream::StreamParser::default()).await
}
