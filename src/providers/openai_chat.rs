//! OpenAI's Chat Completions, as OpenAI and the many compatible servers speak it.

mod envelope;
mod request;
mod stream;

use super::call::Call;
use crate::{ModelError, Reply};

pub(super) async fn send(call: Call<'_>) -> Result<Reply, ModelError> {
    call.stream("chat/completions", "", request::Body::new(call), stream::Chunks::default()).await
}
