//! Tracks one session's tabs through Chromium's events.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::devtools::{BROWSER, DevTools, Listener, text};

const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest wait for requests, since a page may hold one open forever.
const REQUESTS_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a page must have started nothing to count as settled.
const IDLE_PERIOD: Duration = Duration::from_millis(200);
const MAX_TABS: usize = 8;
const MAX_NOTICES: usize = 8;
const MAX_NOTICE_CHARS: usize = 400;

pub(super) struct Tabs {
    devtools: Arc<DevTools>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
pub(super) struct Tab {
    pub(super) session: String,
    /// The id of its target, and of its main frame.
    pub(super) id: String,
    is_loading: bool,
}

#[derive(Default)]
struct State {
    /// The browser context whose tabs these are.
    context: String,
    /// The last tab is in front.
    tabs: Vec<Tab>,
    /// The pending requests that this action caused.
    requests: HashSet<String>,
    /// What the model has yet to be told.
    notices: Vec<String>,
    confirms: bool,
}

impl Tabs {
    pub(super) fn new(devtools: Arc<DevTools>) -> Self {
        Self { devtools, state: watch::Sender::default() }
    }

    pub(super) fn follow(self: &Arc<Self>, context: &str) {
        self.state.send_modify(|state| state.context = context.into());
        self.devtools.listen(Arc::<Self>::downgrade(self));
    }

    pub(super) fn front(&self) -> Option<Tab> {
        self.state.borrow().tabs.last().cloned()
    }

    /// Starts an action. `confirms` is the answer to any dialog that the page opens during it.
    pub(super) fn begin_action(&self, confirms: bool) {
        self.state.send_modify(|state| {
            state.requests.clear();
            state.confirms = confirms;
        });
    }

    /// Waits, within limits, for the navigation and the requests that an action has caused.
    pub(super) async fn settle(&self) {
        let mut state = self.state.subscribe();
        let start = Instant::now();
        loop {
            let loaded = state.wait_for(|state| !state.is_loading());
            if timeout_at(start + LOAD_TIMEOUT, loaded).await.is_err() {
                return self.notice("The page is still loading.");
            }
            let is_changing = timeout(IDLE_PERIOD, state.changed()).await.is_ok();
            let state = state.borrow();
            let is_busy = is_changing || !state.requests.is_empty();
            if !state.is_loading() && (!is_busy || start.elapsed() > REQUESTS_TIMEOUT) {
                return;
            }
        }
    }

    pub(super) fn close_all(&self) {
        self.state.send_modify(|state| state.tabs.drain(..).for_each(|tab| self.close(&tab)));
    }

    pub(super) fn notice(&self, notice: &str) {
        self.state.send_if_modified(|state| state.notice(notice));
    }

    pub(super) fn take_notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        self.state.send_modify(|state| notices = take(&mut state.notices));
        notices
    }

    fn close(&self, tab: &Tab) {
        self.send_and_forget(BROWSER, "Target.closeTarget", json!({"targetId": tab.id}));
    }

    fn send_and_forget(&self, session: &str, method: &str, params: Value) {
        drop(self.devtools.send(session, method, params));
    }

    fn adopt(&self, state: &mut State, details: &Value) {
        let session = text(&details["sessionId"]);
        let id = text(&details["targetInfo"]["targetId"]);
        let screen = json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        let no_bodies = json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1});
        self.send_and_forget(&session, "Page.enable", json!({}));
        self.send_and_forget(&session, "Page.setInterceptFileChooserDialog", json!({"enabled": true}));
        self.send_and_forget(&session, "Network.enable", no_bodies);
        self.send_and_forget(&session, "Emulation.setDeviceMetricsOverride", screen);
        self.send_and_forget(&session, "Runtime.runIfWaitingForDebugger", json!({}));
        if !state.tabs.is_empty() {
            state.notice("The page opened a new tab, which is now in front.");
        }
        state.tabs.push(Tab { session, id, is_loading: false });
        if state.tabs.len() > MAX_TABS {
            self.close(&state.tabs.remove(0));
        }
    }

    fn answer_dialog(&self, state: &mut State, session: &str, details: &Value) {
        let is_question = details["type"] == "confirm" || details["type"] == "prompt";
        let accept = !is_question || state.confirms;
        let answer = json!({"accept": accept, "promptText": text(&details["defaultPrompt"])});
        self.send_and_forget(session, "Page.handleJavaScriptDialog", answer);
        let status = if accept { "accepted" } else { "dismissed (confirm=true would accept it)" };
        state.notice(&format!("A dialog was {status}: {}", text(&details["message"])));
    }

    /// Applies an event, and returns whether it shows that the page has not settled.
    fn apply(&self, state: &mut State, session: &str, event: &str, details: &Value) -> bool {
        if event == "Target.attachedToTarget" && details["targetInfo"]["browserContextId"] == state.context {
            self.adopt(state, details);
            return true;
        }
        let session =
            if session == BROWSER { details["sessionId"].as_str().unwrap_or_default() } else { session };
        let Some(index) = state.tabs.iter().position(|tab| tab.session == session) else { return false };
        let is_main_frame = details["frameId"] == state.tabs[index].id;
        match event {
            "Target.detachedFromTarget" => drop(state.tabs.remove(index)),
            "Inspector.targetCrashed" => {
                self.close(&state.tabs.remove(index));
                state.notice("The page crashed.");
            }
            "Page.frameStartedLoading" if is_main_frame => state.tabs[index].is_loading = true,
            "Page.frameStoppedLoading" if is_main_frame => state.tabs[index].is_loading = false,
            "Page.javascriptDialogOpening" => self.answer_dialog(state, session, details),
            "Page.downloadWillBegin" => return state.notice("A download was refused."),
            "Page.fileChooserOpened" => return state.notice("The page asked for a file, and got none."),
            "Network.requestWillBeSent" => {
                return matches!(details["type"].as_str(), Some("Document" | "Fetch" | "XHR" | "Script"))
                    && state.requests.insert(text(&details["requestId"]));
            }
            "Network.responseReceived" if is_main_frame && details["type"] == "Document" => {
                let status = details["response"]["status"].as_u64().filter(|status| *status >= 400);
                return status.is_some_and(|status| state.notice(&format!("HTTP {status}.")));
            }
            "Network.loadingFinished" | "Network.loadingFailed" => {
                if details["type"] == "Document" && details["canceled"] != true {
                    state.notice(&format!("A page or frame failed with {}.", text(&details["errorText"])));
                }
                return state.requests.remove(&text(&details["requestId"]));
            }
            _ => return false,
        }
        true
    }
}

impl Listener for Tabs {
    fn on_event(&self, session: &str, event: &str, details: &Value) {
        self.state.send_if_modified(|state| self.apply(state, session, event, details));
    }
}

impl State {
    fn is_loading(&self) -> bool {
        self.tabs.last().is_some_and(|tab| tab.is_loading)
    }

    /// Adds a notice, and returns whether it is new.
    fn notice(&mut self, notice: &str) -> bool {
        let notice = notice.chars().take(MAX_NOTICE_CHARS).collect();
        let is_new = self.notices.len() < MAX_NOTICES && !self.notices.contains(&notice);
        self.notices.extend(is_new.then_some(notice));
        is_new
    }
}
