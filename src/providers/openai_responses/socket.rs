//! Responses over a WebSocket. The server remembers a socket's last response, so the next call of a
//! tool loop sends only the results. Whenever that is in doubt, all of the history is sent.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode, Upgraded};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error as SocketError, Message as Frame};

use super::request;
use super::stream::Items;
use crate::providers::assembly::Assembly;
use crate::providers::call::Call;
use crate::providers::transport::{CONNECT_TIMEOUT, MAX_EVENT_BYTES};
use crate::{Message, ModelError, Reply, SecretString, SessionId};

const MAX_KEPT: usize = 64;
const LONGEST_KEPT: Duration = Duration::from_secs(300);
/// After a socket fails, calls go by SSE for this long.
const TIME_OFF: Duration = Duration::from_secs(60);
/// The errors that say only that the socket or its memory is used up.
const STALE: [&str; 2] = ["previous_response_not_found", "websocket_connection_limit_reached"];

#[derive(Default)]
pub(in crate::providers) struct Sockets {
    /// A socket is out of here while it is in use, so a cancelled call closes it.
    kept: Mutex<HashMap<SessionId, Chain>>,
    failed_at: Mutex<Option<Instant>>,
}

/// A socket, and the response on it that made calls.
struct Chain {
    socket: WebSocketStream<Upgraded>,
    since: Instant,
    /// How many messages that response answered, and their hash.
    answered: (usize, u64),
    response_id: String,
    call_ids: Vec<Value>,
}

enum Exchange {
    Over(Result<Reply, ModelError>),
    /// The socket was of no use, and nothing of a reply had come.
    Void,
}

impl Sockets {
    /// `None` means that the call is to go by SSE.
    pub(super) async fn send(&self, call: Call<'_>) -> Option<Result<Reply, ModelError>> {
        let chain = self.kept.lock().remove(&call.request.session);
        if let Some(chain) = chain
            && let Some(input) = chain.new_items(call)
            && let Exchange::Over(result) =
                self.exchange(call, chain.socket, input, Some(chain.response_id)).await
        {
            return Some(result);
        }
        if self.failed_at.lock().is_some_and(|at| at.elapsed() < TIME_OFF) {
            return None;
        }
        let socket = self.connect(call).await?;
        match self.exchange(call, socket, request::items(call, call.request.messages), None).await {
            Exchange::Over(result) => Some(result),
            Exchange::Void => self.take_time_off(),
        }
    }

    fn take_time_off<T>(&self) -> Option<T> {
        *self.failed_at.lock() = Some(Instant::now());
        None
    }

    async fn connect(&self, call: Call<'_>) -> Option<WebSocketStream<Upgraded>> {
        let request = call.model.provider.transport.request(Method::GET, "responses", "", true).ok()?;
        let request = request
            .headers(call.headers().ok()?)
            .header("connection", "upgrade")
            .header("upgrade", "websocket");
        let request =
            request.header("sec-websocket-version", "13").header("sec-websocket-key", generate_key());
        let upgraded = match timeout(CONNECT_TIMEOUT, request.send()).await {
            Ok(Ok(response)) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                response.upgrade().await.ok()
            }
            // That is about the key, not about sockets, and SSE will hear it too.
            Ok(Ok(response)) if matches!(response.status().as_u16(), 401 | 429) => return None,
            _ => None,
        };
        let config =
            WebSocketConfig::default().read_buffer_size(8 << 10).max_message_size(Some(MAX_EVENT_BYTES));
        Some(
            WebSocketStream::from_raw_socket(
                upgraded.or_else(|| self.take_time_off())?,
                Role::Client,
                Some(config),
            )
            .await,
        )
    }

    async fn exchange(
        &self,
        call: Call<'_>,
        mut socket: WebSocketStream<Upgraded>,
        input: Vec<Value>,
        previous: Option<String>,
    ) -> Exchange {
        let transport = &call.model.provider.transport;
        let mut body = request::body(call, input);
        body.insert("type".into(), "response.create".into());
        body.extend(previous.map(|id| ("previous_response_id".into(), id.into())));
        if !matches!(
            timeout(transport.idle_timeout, socket.send(Frame::text(Value::from(body).to_string()))).await,
            Ok(Ok(()))
        ) {
            return Exchange::Void;
        }
        let events = futures_util::stream::unfold(&mut socket, |socket| async move {
            let data = match timeout(transport.idle_timeout, socket.next())
                .await
                .map(|frame| frame.unwrap_or(Err(SocketError::ConnectionClosed)))
            {
                Ok(Ok(Frame::Text(text))) if is_stale(&text) => {
                    Err(transport.broken(&SocketError::AlreadyClosed))
                }
                Ok(Ok(Frame::Text(text))) => Ok(text.to_string()),
                Ok(Ok(_)) => Ok(String::new()),
                Ok(Err(error)) => Err(transport.broken(&error)),
                Err(_) => Err(transport.silence()),
            };
            Some((data, socket))
        });
        let mut assembly = Assembly::new(call, Items::default());
        match transport.gather(events.boxed(), &mut assembly, Duration::ZERO).await {
            Err(error) => return Exchange::Over(Err(error)),
            Ok(_) if assembly.is_whole() => {}
            Ok(Some(error)) if assembly.has_begun() || error.class == crate::ErrorClass::Timeout => {
                self.take_time_off::<()>();
                return Exchange::Over(Err(error));
            }
            Ok(_) => return Exchange::Void,
        }
        let (response_id, call_ids) =
            (assembly.reader().response_id.clone(), assembly.reader().call_ids.clone());
        let result = assembly.finish();
        // Only a reply with calls is sure to be followed by another request, and soon.
        if result.as_ref().is_ok_and(|reply| !reply.calls.is_empty() && !reply.cut_off) {
            let answered = (call.request.messages.len(), fingerprint(call, call.request.messages));
            let mut kept = self.kept.lock();
            kept.retain(|_, chain| chain.since.elapsed() < LONGEST_KEPT);
            if kept.len() < MAX_KEPT {
                kept.insert(
                    call.request.session,
                    Chain { socket, since: Instant::now(), answered, response_id, call_ids },
                );
            }
        }
        Exchange::Over(result)
    }
}

impl Chain {
    /// What the server has not seen, if the history is still the one that it knows.
    fn new_items(&self, call: Call<'_>) -> Option<Vec<Value>> {
        let (seen, rest) = call.request.messages.split_at_checked(self.answered.0)?;
        let (reply, new) = rest.split_first()?;
        let is_ours =
            matches!(reply, Message::Assistant { model, .. } if model == crate::Model::name(call.model));
        if !is_ours
            || reply.calls().len() != self.call_ids.len()
            || fingerprint(call, seen) != self.answered.1
        {
            return None;
        }
        let mut items = request::items(call, new);
        items.iter_mut().zip(&self.call_ids).for_each(|(result, id)| result["call_id"] = id.clone());
        Some(items)
    }
}

/// A compaction, another key or another model each start a new chain.
fn fingerprint(call: Call<'_>, messages: &[Message]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (call.request.key.map(SecretString::expose_secret), &call.model.id).hash(&mut hasher);
    messages.iter().for_each(|message| {
        (message.text(), message.images().len(), message.calls().first().map(|call| call.id))
            .hash(&mut hasher)
    });
    hasher.finish()
}

fn is_stale(frame: &str) -> bool {
    STALE.iter().any(|code| {
        frame.contains(code)
            && serde_json::from_str::<Value>(frame).is_ok_and(|event| event["error"]["code"] == *code)
    })
}

impl fmt::Debug for Sockets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sockets").finish_non_exhaustive()
    }
}
