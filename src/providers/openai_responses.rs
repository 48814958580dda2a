//! OpenAI's Responses, over SSE or a WebSocket. Nothing is stored at the provider.

mod request;
mod socket;
mod stream;

pub(super) use self::socket::Sockets;
use super::call::Call;
use crate::{ModelError, Reply};

pub(super) async fn send(call: Call<'_>) -> Result<Reply, ModelError> {
    if let Some(sockets) = &call.model.provider.sockets
        && let Some(result) = sockets.send(call).await
    {
        return result;
    }
    let mut body = request::body(call, request::items(call, call.request.messages));
    body.insert("stream".into(), true.into());
    call.stream("responses", "", body, stream::Items::default()).await
}
