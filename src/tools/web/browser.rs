//! The `browser` tool, which drives a headless Chromium.

mod chromium;
mod devtools;
mod proxy;
mod tabs;
mod window;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::timeout;

use self::chromium::Chromium;
use self::window::{NO_PAGE, Window};
use super::ssrf::{AddressRule, parse_url};
use crate::tools::workspace::Workspace;
use crate::{Arguments, BoxError, SessionId, Term, Tool, ToolContext, ToolDefinition, async_trait};

const TIMEOUT: Duration = Duration::from_secs(45);

type Slot = Arc<AsyncMutex<Option<Window>>>;

/// `browser {action, url, ref, text, submit, confirm, offset}`: pages in a headless Chromium.
///
/// Chromium starts on first use and never outlives this process. Each session has pages and cookies
/// of its own until its task is over, and Chromium ends with the last of them. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("Browser({:?}, {:?})", self.rule, self.program)]
pub struct Browser {
    rule: AddressRule,
    program: Option<PathBuf>,
    /// The shared process, which its windows keep alive.
    chromium: Arc<AsyncMutex<Weak<Chromium>>>,
    windows: Arc<Mutex<HashMap<SessionId, Slot>>>,
}

#[derive(Deserialize, JsonSchema)]
struct Parameters {
    action: Action,
    url: Option<String>,
    /// An element, such as e7
    #[serde(rename = "ref")]
    element: Option<String>,
    /// Replaces a field's text, or picks an option
    text: Option<String>,
    /// Press Enter after typing
    submit: Option<bool>,
    /// Accept a dialog
    confirm: Option<bool>,
    offset: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Open,
    Read,
    Click,
    Type,
    Screenshot,
}

impl Browser {
    /// Its pages can reach only the addresses that this rule lets through.
    pub fn new(rule: AddressRule) -> Self {
        Self { rule, program: None, chromium: Arc::default(), windows: Arc::default() }
    }

    /// Runs this program, and not the Chromium or Chrome that is on `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self { program: Some(path.into()), chromium: Arc::default(), windows: Arc::default(), ..self }
    }

    /// Returns the session's slot for a window. The window is closed when the session's task ends.
    fn slot(&self, cx: &ToolContext) -> Slot {
        let session = cx.session().id;
        let mut windows = self.windows.lock();
        Arc::clone(windows.entry(session).or_insert_with(|| {
            let lease = cx.lease(Term::Task);
            let windows = Arc::clone(&self.windows);
            tokio::spawn(async move {
                lease.revoked().await;
                let Some(slot) = windows.lock().remove(&session) else { return };
                if let Some(window) = slot.lock().await.take() {
                    window.close().await;
                }
            });
            Slot::default()
        }))
    }

    async fn running(&self, cx: &ToolContext) -> Result<Arc<Chromium>, BoxError> {
        let mut shared = self.chromium.lock().await;
        if let Some(chromium) = shared.upgrade().filter(|chromium| !chromium.devtools.is_stopped()) {
            return Ok(chromium);
        }
        let workspace = cx.session().settings.get(Workspace::SETTING).map_or(".", String::as_str);
        let chromium = Arc::new(Chromium::start(self.program.clone(), workspace.into()).await?);
        *shared = Arc::downgrade(&chromium);
        Ok(chromium)
    }

    async fn open(&self, slot: &mut Option<Window>, url: &str, cx: &ToolContext) -> Result<(), BoxError> {
        let url = parse_url(url, None)?;
        // The proxy enforces the rule. This only refuses sooner, and checks the scheme.
        self.rule.resolve_url(&url).await?;
        if let Some(lost) = slot.take_if(|window| window.is_lost()) {
            lost.close().await;
        }
        let window = match slot {
            Some(window) => window,
            None => slot.insert(Window::new(self.running(cx).await?, self.rule.clone()).await?),
        };
        window.open(&url).await
    }

    async fn act(
        &self,
        slot: &mut Option<Window>,
        parameters: Parameters,
        cx: &ToolContext,
    ) -> Result<String, BoxError> {
        let Parameters { action, url, element, text, submit, confirm, offset } = parameters;
        let element = element.filter(|name| !name.is_empty()).map(|name| number(&name));
        if let Some(window) = slot {
            window.tabs.begin_action(confirm == Some(true));
        }
        if let Action::Open = action {
            self.open(slot, &url.ok_or("open needs a url.")?, cx).await?;
        }
        let window = slot.as_mut().ok_or(NO_PAGE)?;
        match action {
            Action::Open => {}
            Action::Read => return window.read(offset.unwrap_or(0)).await,
            Action::Click => window.click(element.ok_or("click needs a ref.")??).await?,
            Action::Type => {
                let (element, text) = element.zip(text).ok_or("type needs a ref and a text.")?;
                window.fill(element?, &text, submit == Some(true)).await?;
            }
            Action::Screenshot => {
                cx.attach(window.screenshot(element.transpose()?).await?);
                return Ok("[A screenshot of what is in view. With a ref, it scrolls there first.]".into());
            }
        }
        window.tabs.settle().await;
        window.read(0).await
    }
}

fn number(element: &str) -> Result<u64, &'static str> {
    let digits = element.trim_matches([' ', '[', ']', 'e', 'E']);
    digits.parse().map_err(|_| "ref must be like e7, as the page shows it.")
}

#[async_trait]
impl Tool for Browser {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>(
            "browser",
            "Use a web browser. open, click and type also read the page.",
        )
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let parameters = arguments.parse()?;
        let mut slot = self.slot(cx).lock_owned().await;
        let done = timeout(TIMEOUT, self.act(&mut slot, parameters, cx)).await;
        if let Ok(result) = done {
            return result;
        }
        // A script that never yields would otherwise keep a core busy.
        if let Some(window) = slot.as_ref() {
            window.tabs.close_all();
        }
        Err(format!("The browser did not respond within {TIMEOUT:?}, so the page was closed.").into())
    }
}
