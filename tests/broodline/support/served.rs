//! Runs `broodline serve` on a free loopback port, with an HTTP client for it.

use std::sync::Arc;

use reqwest::{Client, Method, RequestBuilder, Response};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;

use super::project::{Finished, Project, Running};
use super::{assert_contains, eventually};

pub(crate) const TOKEN: &str = "test-token-0123456789";

pub(crate) struct Served {
    pub(crate) url: String,
    pub(crate) running: Running,
    client: Client,
    stderr: Arc<watch::Sender<String>>,
}

#[derive(Debug)]
pub(crate) struct Answered {
    pub(crate) status: u16,
    pub(crate) headers: reqwest::header::HeaderMap,
    pub(crate) text: String,
}

/// A response that is read as server-sent events.
pub(crate) struct EventStream {
    response: Response,
    unread: Vec<u8>,
}

#[derive(Debug, Default)]
pub(crate) struct Sent {
    pub(crate) name: String,
    pub(crate) id: Option<u64>,
    pub(crate) data: Value,
}

impl Served {
    pub(crate) async fn start(project: &Project) -> Self {
        Self::by(project.command(&["serve", "--listen", "127.0.0.1:0"]).env("BROODLINE_TOKEN", TOKEN)).await
    }

    pub(crate) async fn by(command: &mut Command) -> Self {
        let (mut running, stderr) = (Running::from(command), Arc::new(watch::Sender::new(String::new())));
        let (mut lines, log) =
            (BufReader::new(running.child().stderr.take().unwrap()).lines(), Arc::clone(&stderr));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                log.send_modify(|log| *log += &format!("{line}\n"));
            }
            log.send_modify(|log| *log += "[closed]");
        });
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut served = Self { url: String::new(), running, client, stderr };
        served.url = served
            .said("Listening on ")
            .await
            .split("Listening on ")
            .nth(1)
            .unwrap()
            .split(',')
            .next()
            .unwrap()
            .into();
        served
    }

    /// Waits for this text on stderr, and returns all the output so far.
    pub(crate) async fn said(&self, part: &str) -> String {
        let mut log = self.stderr.subscribe();
        let log = eventually(part, log.wait_for(|log| log.contains(part) || log.ends_with("[closed]")))
            .await
            .unwrap()
            .clone();
        assert_contains(&log, &[part]);
        log
    }

    pub(crate) fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(TOKEN)
    }

    pub(crate) async fn get(&self, path: &str) -> Answered {
        send(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answered {
        send(self.request(Method::POST, path).body(body.to_string())).await
    }

    /// Returns the API path of the run's session.
    pub(crate) async fn run(&self, body: Value) -> String {
        path_of(&self.post("/api/runs", body).await.ok())
    }

    pub(crate) async fn task(&self, task: &str) -> String {
        self.run(json!({"task": task})).await
    }

    pub(crate) async fn feed(&self, path: &str) -> EventStream {
        EventStream::of(self.request(Method::GET, path)).await
    }

    /// Returns the session's row once it has settled.
    pub(crate) async fn settled(&self, session: &str) -> Value {
        self.feed(&format!("{session}/events")).await.rest().await;
        self.get(session).await.ok()
    }

    /// Returns the first event of this type, from the session or a descendant.
    pub(crate) async fn event(&self, session: &str, kind: &str) -> Value {
        self.feed(&format!("{session}/events")).await.until(|sent| sent.data["type"] == kind).await.data
    }

    pub(crate) async fn stop(self, signal: Signal) -> Finished {
        let (mut log, finished) = (self.stderr.subscribe(), self.running.signal(signal).await);
        let stderr = log.wait_for(|log| log.ends_with("[closed]")).await.unwrap().clone();
        assert!(!stderr.contains("panicked"), "{stderr}");
        Finished { stderr, ..finished }
    }
}

pub(crate) fn path_of(row: &Value) -> String {
    format!("/api/sessions/{}", row.get("id").unwrap_or(&row["session"]).as_str().unwrap())
}

pub(crate) async fn send(request: RequestBuilder) -> Answered {
    let response = eventually("a response", request.send()).await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answered { status, headers, text: eventually("a body", response.text()).await.unwrap() }
}

impl Answered {
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(crate) fn refused(&self, status: u16, parts: &[&str]) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_contains(
            serde_json::from_str::<Value>(&self.text).unwrap()["error"]["message"].as_str().unwrap(),
            parts,
        );
    }
}

impl EventStream {
    pub(crate) async fn of(request: RequestBuilder) -> Self {
        Self {
            response: eventually("a stream", request.send()).await.unwrap().error_for_status().unwrap(),
            unread: Vec::new(),
        }
    }

    /// Returns `None` once the stream has ended or broken.
    pub(crate) async fn next(&mut self) -> Option<Sent> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.response.chunk().await.ok()??);
                continue;
            };
            let (block, mut sent) =
                (String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap(), Sent::default());
            for line in block.lines() {
                match line.split_once(": ") {
                    Some(("event", name)) => sent.name = name.into(),
                    Some(("id", id)) => sent.id = Some(id.parse().unwrap()),
                    Some(("data", data)) => sent.data = serde_json::from_str(data).unwrap_or(data.into()),
                    _ => {}
                }
            }
            if !sent.data.is_null() {
                return Some(sent);
            }
        }
    }

    pub(crate) async fn until(&mut self, mut is_it: impl FnMut(&Sent) -> bool) -> Sent {
        let search = async {
            loop {
                match self.next().await.expect("the stream ended") {
                    sent if is_it(&sent) => return sent,
                    _ => {}
                }
            }
        };
        eventually("an event", search).await
    }

    pub(crate) async fn rest(&mut self) -> Vec<Sent> {
        let mut all = Vec::new();
        eventually("the stream to end", async {
            while let Some(sent) = self.next().await {
                all.push(sent);
            }
        })
        .await;
        all
    }
}
