//! Anthropic's Messages.

mod request;
mod stream;

use super::call::Call;
use crate::{ModelError, Reply};

pub(super) async fn send(call: Call<'_>) -> Result<Reply, ModelError> {
    call.stream("messages", "", request::body(call), stream::Blocks::default()).await
}
