//! The HTTP+SSE transport of protocol 2024-11-05, which `rmcp` no longer has.
//!
//! One event stream carries all that the server sends. Its first event gives the URL to which the client posts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{StreamableHttpClient, StreamableHttpPostResponse};
use tokio::time::timeout;

use super::credentials::Headers;
use super::http::{Client, HttpError, access_error};
use crate::BoxError;

/// A server of the newer transport may accept the GET too, and then send nothing.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct SseTransport {
    client: Client,
    endpoint: Arc<str>,
    events: BoxedSseResponse,
}

impl SseTransport {
    /// Returns `None` if the server does not speak this transport.
    pub(super) async fn open(client: Client) -> Result<Option<Self>, BoxError> {
        let first_event = async {
            let mut events =
                client.get_stream(client.url.as_str().into(), None, None, None, Headers::new()).await?;
            while let Some(event) = events.next().await.transpose()? {
                if let Some(data) = event.data {
                    return Ok((event.event.as_deref() == Some("endpoint")).then_some((data, events)));
                }
            }
            Ok::<_, HttpError>(None)
        };
        let (endpoint, events) = match timeout(ENDPOINT_TIMEOUT, first_event).await {
            Ok(Ok(Some(opened))) => opened,
            Ok(Err(error)) if access_error(&error).is_some() => return Err(error.into()),
            _ => return Ok(None),
        };
        let endpoint =
            client.url.join(endpoint.trim()).ok().filter(|url| url.origin() == client.url.origin());
        let endpoint =
            endpoint.ok_or("it asks for messages at another origin, which must not get its headers")?;
        Ok(Some(Self { client, endpoint: endpoint.as_str().into(), events }))
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (client, endpoint) = (self.client.clone(), Arc::clone(&self.endpoint));
        async move {
            match client.post_message(endpoint, message, None, None, Headers::new()).await {
                Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(refusal), _)) => {
                    Err(HttpError::UnexpectedServerResponse(refusal.error.message))
                }
                // The answer comes in the stream, so the body of a successful POST does not matter.
                Ok(_) | Err(HttpError::UnexpectedContentType(_)) => Ok(()),
                Err(error) => Err(error),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = self.events.next().await?.ok()?;
            if matches!(event.event.as_deref(), None | Some("message"))
                && let Some(Ok(message)) = event.data.as_deref().map(serde_json::from_str)
            {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        Ok(())
    }
}
