//! Helpers for the web tools' tests: a site on loopback, and a session whose calls the test makes one by one.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::serve::ListenerExt;
use broodline::store::Memory;
use broodline::testing::ScriptedModel;
use broodline::tools::AddressRule;
use broodline::{Agent, Handle, Image, Message, Reply, Supervisor, Tool, ToolStatus};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::{Mutex, mpsc, watch};

use crate::support::eventually;
use crate::support::rig::results;

/// Set for a test that [`in_own_process`] runs.
pub(super) const INNER: &str = "BROODLINE_TEST_INNER";

pub(super) struct Site {
    pub(super) address: SocketAddr,
    pub(super) connections: watch::Receiver<usize>,
}

impl Site {
    pub(super) async fn start(routes: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (count, connections)) = (listener.local_addr().unwrap(), watch::channel(0));
        let listener = listener.tap_io(move |_| count.send_modify(|count| *count += 1));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { address, connections }
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Allows this site and no other on loopback.
    pub(super) fn rule(&self) -> AddressRule {
        AddressRule::default().allow(&self.address.to_string()).unwrap()
    }
}

pub(super) struct Caller {
    name: String,
    model: ScriptedModel,
    session: Handle,
    replies: mpsc::UnboundedSender<Reply>,
    turns: watch::Receiver<usize>,
}

impl Caller {
    pub(super) async fn new(tool: impl Tool) -> Self {
        let ((replies, next), (asked, turns)) = (mpsc::unbounded_channel(), watch::channel(0));
        let (name, next) = (tool.definition().name, Arc::new(Mutex::new(next)));
        let model = ScriptedModel::new(move |turn| {
            asked.send_replace(turn.replies());
            let next = Arc::clone(&next);
            async move { Ok(next.lock().await.recv().await.unwrap_or(Reply::text("done"))) }
        });
        let supervisor =
            Supervisor::builder(Memory::new()).agent("main", Agent::new(model.clone()).tool(tool));
        let session = supervisor.start().await.unwrap().spawn("main", "task").await.unwrap();
        Self { name, model, session, replies, turns }
    }

    pub(super) async fn call(&self, arguments: Value) -> Result<String, String> {
        let (mut turns, before) = (self.turns.clone(), *self.turns.borrow());
        self.replies.send(Reply::call(&self.name, &arguments)).unwrap();
        eventually("the call's result", turns.wait_for(|turns| *turns > before)).await.unwrap();
        let (status, output) = results(&self.session).await.pop().unwrap();
        if status == ToolStatus::Ok { Ok(output) } else { Err(output) }
    }

    /// The images of the last tool result.
    pub(super) fn images(&self) -> Vec<Image> {
        match self.model.turns().pop().unwrap().messages.pop() {
            Some(Message::Tool { images, .. }) => images,
            other => panic!("{other:?} is no result"),
        }
    }

    pub(super) async fn finish(self) {
        drop(self.replies);
        assert!(eventually("the session to end", self.session.wait()).await.unwrap().is_complete());
    }
}

/// The text inside the fence, without its heading.
#[track_caller]
pub(super) fn content(result: &str) -> &str {
    let closing = result.lines().nth(1).unwrap().replace('<', "\n</");
    result.split_once(&closing).unwrap().0.split_once("\n\n").unwrap().1
}

/// Runs the current test again in a child process, which can have its own environment, or be killed.
pub(super) fn in_own_process(inner: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(INNER, inner).kill_on_drop(true);
    command
}
