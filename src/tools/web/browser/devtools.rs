//! A client of the Chrome DevTools Protocol over pipes, where each message is JSON and ends in a NUL.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};

/// The name of the session that addresses Chromium itself, and no tab.
pub(super) const BROWSER: &str = "";
const MAX_MESSAGE_BYTES: u64 = 16 << 20;

type Answer = Result<Value, Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("Chromium has stopped, and its pages are lost. Open a page to start it again.")]
    Stopped,
    #[error("The page has closed.")]
    Closed,
    #[error("Chromium answered: {0}.")]
    Failed(String),
}

/// Receives each event before any later response is delivered.
pub(super) trait Listener: Send + Sync {
    fn on_event(&self, session: &str, event: &str, details: &Value);
}

pub(super) struct DevTools {
    /// One task writes, so that a cancelled call cannot leave half a message in the pipe.
    outbox: mpsc::UnboundedSender<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: HashMap<u64, (String, oneshot::Sender<Answer>)>,
    listeners: Vec<Weak<dyn Listener>>,
    is_stopped: bool,
}

/// The payloads stay raw, since a page can put a lone surrogate in one, and it must still be routed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    id: Option<u64>,
    method: Option<&'a str>,
    session_id: Option<&'a str>,
    #[serde(borrow, alias = "params")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl DevTools {
    /// Connects over these pipes. The reader and writer tasks end when the pipes close.
    pub(super) fn connect(mut input: ChildStdin, output: ChildStdout) -> Arc<Self> {
        let (outbox, mut messages) = mpsc::unbounded_channel::<String>();
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await
                && input.write_all(message.as_bytes()).await.is_ok()
            {}
        });
        let devtools = Arc::new(Self { outbox, state: Mutex::default() });
        tokio::spawn(Arc::clone(&devtools).read(BufReader::new(output)));
        devtools
    }

    /// Sends the command at once. Drop the future if the answer does not matter.
    pub(super) fn send(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Answer> + use<> {
        let (answer, answered) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.is_stopped {
            state.last_id += 1;
            let id = state.last_id;
            state.waiting.insert(id, (session.into(), answer));
            let message = json!({"id": id, "sessionId": session, "method": method, "params": params});
            let _ = self.outbox.send(format!("{message}\0"));
        }
        async { answered.await.unwrap_or(Err(Error::Stopped)) }
    }

    pub(super) fn listen(&self, listener: Weak<dyn Listener>) {
        let listeners = &mut self.state.lock().listeners;
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    async fn read(self: Arc<Self>, mut output: BufReader<ChildStdout>) {
        loop {
            let mut bytes = Vec::new();
            let Ok(1..) = (&mut output).take(MAX_MESSAGE_BYTES).read_until(0, &mut bytes).await else {
                break;
            };
            // The pieces of an overlong message do not parse, and so it is skipped.
            if let Some(Ok(message)) = bytes.strip_suffix(b"\0").map(serde_json::from_slice) {
                self.deliver(message);
            }
        }
        *self.state.lock() = State { is_stopped: true, ..State::default() };
    }

    fn deliver(&self, message: Message<'_>) {
        let payload = message.error.or(message.result).and_then(|raw| serde_json::from_str(raw.get()).ok());
        let payload: Value = payload.unwrap_or_default();
        if let Some(event) = message.method {
            let listeners: Vec<_> = self.state.lock().listeners.iter().filter_map(Weak::upgrade).collect();
            for listener in listeners {
                listener.on_event(message.session_id.unwrap_or(BROWSER), event, &payload);
            }
            if event == "Target.detachedFromTarget" {
                // Chromium never answers what was asked of a tab that has closed.
                let waiting = &mut self.state.lock().waiting;
                for (_, (_, answer)) in waiting.extract_if(|_, (session, _)| payload["sessionId"] == *session)
                {
                    let _ = answer.send(Err(Error::Closed));
                }
            }
        } else if let Some((_, answer)) = message.id.and_then(|id| self.state.lock().waiting.remove(&id)) {
            let _ = answer.send(match message.error {
                Some(_) => Err(Error::Failed(text(&payload["message"]))),
                None => Ok(payload),
            });
        }
    }
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
