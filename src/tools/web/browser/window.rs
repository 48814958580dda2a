//! One session's browser context, and the actions on its pages.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::chromium::Chromium;
use super::devtools;
use super::devtools::{BROWSER, text};
use super::proxy::Proxy;
use super::tabs::{Tab, Tabs};
use crate::tools::web::excerpt::{DEFAULT_CHARS, excerpt, fenced};
use crate::tools::web::ssrf::AddressRule;
use crate::{BoxError, Image};

pub(super) const NO_PAGE: &str = "No page is open. Use the action open.";
const SCRIPT: &str = include_str!("page.js");
const MAX_PAGE_CHARS: usize = 1_000_000;
/// Longer text goes in at once, as if pasted.
const MAX_KEYSTROKES: usize = 200;
const ENTER: (&str, u8, &str) = ("Enter", 13, "\r");
const BACKSPACE: (&str, u8, &str) = ("Backspace", 8, "");

pub(super) struct Window {
    chromium: Arc<Chromium>,
    /// The browser context, which has cookies and storage of its own.
    context: String,
    pub(super) tabs: Arc<Tabs>,
    /// Element refs keep counting across pages, so that an old ref cannot name a new element.
    last_ref: u64,
    _proxy: Proxy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageContent {
    url: String,
    title: String,
    text: String,
    is_cut: bool,
    last_ref: u64,
}

impl Window {
    pub(super) async fn new(chromium: Arc<Chromium>, rule: AddressRule) -> Result<Self, BoxError> {
        let devtools = &chromium.devtools;
        let tabs = Arc::new(Tabs::new(Arc::clone(devtools)));
        let proxy = Proxy::start(rule, Arc::clone(&tabs)).await?;
        // Loopback and link-local hosts would otherwise bypass the proxy.
        let route =
            json!({"proxyServer": format!("socks5://{}", proxy.address), "proxyBypassList": "<-loopback>"});
        let context =
            text(&devtools.send(BROWSER, "Target.createBrowserContext", route).await?["browserContextId"]);
        let no_downloads = json!({"behavior": "deny", "browserContextId": context});
        devtools.send(BROWSER, "Browser.setDownloadBehavior", no_downloads).await?;
        tabs.follow(&context);
        Ok(Self { chromium, context, tabs, last_ref: 0, _proxy: proxy })
    }

    /// Chromium ends with its last window.
    pub(super) async fn close(self) {
        let context = json!({"browserContextId": self.context});
        drop(self.chromium.devtools.send(BROWSER, "Target.disposeBrowserContext", context));
        if let Some(chromium) = Arc::into_inner(self.chromium) {
            chromium.stop().await;
        }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.chromium.devtools.is_stopped()
    }

    /// A new tab replaces the old ones, so that no page can resist being left.
    pub(super) async fn open(&self, url: &Url) -> Result<(), BoxError> {
        self.tabs.close_all();
        self.tabs.take_notices();
        let blank = json!({"url": "about:blank", "browserContextId": self.context});
        self.chromium.devtools.send(BROWSER, "Target.createTarget", blank).await?;
        let tab = self.front()?;
        // A tab that navigates before it has taken its first commands may hang or crash.
        self.send(&tab, "Page.getFrameTree", json!({})).await?;
        self.send(&tab, "Page.navigate", json!({"url": url.as_str()})).await?;
        Ok(())
    }

    pub(super) async fn click(&self, element: u64) -> Result<(), BoxError> {
        let tab = self.front()?;
        let point = self.run(&tab, "locate", json!([element])).await?;
        for (kind, button, count) in
            [("mouseMoved", "none", 0), ("mousePressed", "left", 1), ("mouseReleased", "left", 1)]
        {
            let event = json!({"type": kind, "x": point["x"], "y": point["y"], "button": button, "clickCount": count});
            self.input(&tab, "Input.dispatchMouseEvent", event).await?;
        }
        Ok(())
    }

    /// Replaces what the field holds, or picks the option of a list.
    pub(super) async fn fill(&self, element: u64, text: &str, submit: bool) -> Result<(), BoxError> {
        let tab = self.front()?;
        if self.run(&tab, "focus", json!([element, text])).await?["takesKeys"] == true {
            if text.is_empty() {
                self.press(&tab, BACKSPACE).await?;
            } else if text.chars().count() > MAX_KEYSTROKES || text.contains(char::is_control) {
                self.input(&tab, "Input.insertText", json!({"text": text})).await?;
            } else {
                for key in text.split_inclusive(|_| true) {
                    let code = key.bytes().find(|byte| byte.is_ascii_alphanumeric() || *byte == b' ');
                    self.press(&tab, (key, code.unwrap_or(0).to_ascii_uppercase(), key)).await?;
                }
            }
        }
        if submit { self.press(&tab, ENTER).await } else { Ok(()) }
    }

    pub(super) async fn read(&mut self, offset: usize) -> Result<String, BoxError> {
        let arguments = json!([self.last_ref, MAX_PAGE_CHARS]);
        let mut reading = self.run(&self.front()?, "read", arguments.clone()).await;
        if reading.is_err() {
            // The page may have moved on, or closed, just as it was read.
            self.tabs.settle().await;
            reading = self.run(&self.front()?, "read", arguments).await;
        }
        let PageContent { url, title, text, is_cut, last_ref } = serde_json::from_value(reading?)?;
        self.last_ref = last_ref;
        if !url.starts_with("http") && !url.starts_with("blob:") && (url != "about:blank" || text.is_empty())
        {
            return Err(self.failure("No page was loaded."));
        }
        let notices: String =
            self.tabs.take_notices().iter().map(|notice| format!("\nNote: {notice}")).collect();
        let mut shown =
            excerpt(&format!("URL: {url}\nTitle: {title}{notices}"), &text, offset, DEFAULT_CHARS)?;
        if is_cut {
            shown += &format!("\n[The page is cut at {MAX_PAGE_CHARS} characters.]");
        }
        Ok(shown)
    }

    /// Captures the viewport, after scrolling to the element if one is given.
    pub(super) async fn screenshot(&self, element: Option<u64>) -> Result<Image, BoxError> {
        let tab = self.front()?;
        if let Some(element) = element {
            self.run(&tab, "reveal", json!([element])).await?;
        }
        let shot = self.send(&tab, "Page.captureScreenshot", json!({"format": "png"})).await?;
        Ok(Image::new(&BASE64_STANDARD.decode(text(&shot["data"]))?)?)
    }

    fn front(&self) -> Result<Tab, BoxError> {
        if self.is_lost() {
            return Err(devtools::Error::Stopped.into());
        }
        self.tabs.front().ok_or_else(|| self.failure(NO_PAGE))
    }

    fn failure(&self, what: &str) -> BoxError {
        match self.tabs.take_notices().join("\n") {
            notices if notices.is_empty() => what.into(),
            notices => format!("{what}\n{}", fenced(&notices)).into(),
        }
    }

    async fn press(&self, tab: &Tab, (key, code, text): (&str, u8, &str)) -> Result<(), BoxError> {
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.input(tab, "Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    /// Sends an input event. One that closes its tab counts as a success.
    async fn input(&self, tab: &Tab, method: &str, event: Value) -> Result<(), BoxError> {
        match self.send(tab, method, event).await {
            Ok(_) | Err(devtools::Error::Closed) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Calls a function of `page.js` in an isolated world, which the page's scripts cannot reach.
    async fn run(&self, tab: &Tab, function: &str, arguments: Value) -> Result<Value, BoxError> {
        let world = json!({"frameId": tab.id, "worldName": "broodline"});
        let world = self.send(tab, "Page.createIsolatedWorld", world).await?;
        let call = json!({
            "functionDeclaration": SCRIPT,
            "executionContextId": world["executionContextId"],
            "arguments": [{"value": function}, {"value": arguments}],
            "returnByValue": true,
        });
        let mut answer = self.send(tab, "Runtime.callFunctionOn", call).await?;
        match (answer["exceptionDetails"].is_null(), answer["result"]["value"].take()) {
            (true, Value::String(refusal)) => Err(refusal.into()),
            (true, value) => Ok(value),
            (false, _) => Err("The page could not be examined.".into()),
        }
    }

    async fn send(&self, tab: &Tab, method: &str, params: Value) -> Result<Value, devtools::Error> {
        self.chromium.devtools.send(&tab.session, method, params).await
    }
}
