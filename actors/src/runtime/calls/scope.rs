//! What one call can reach of the session that started it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::catalog::SessionSetup;
use crate::machine::Input;
use crate::runtime::budget::ledger::Reservation;
use crate::runtime::components::Runtime;
use crate::runtime::mailbox::{Message, Report};
use crate::runtime::ownership::trees::Tree;
use crate::traits::tool::ToolExtras;
use crate::{CallId, Permission, Spec};

pub(crate) struct CallScope {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) tree: Arc<Tree>,
    pub(crate) session: ActorRef<Message>,
    pub(crate) spec: Arc<Spec>,
    pub(crate) setup: Arc<SessionSetup>,
    /// The model's tool call, if this scope is for one.
    pub(crate) call: Option<CallId>,
    /// The values that the session's earlier calls [remembered](crate::ToolContext::remember).
    pub(crate) memos: Arc<HashMap<String, String>>,
    pub(crate) granted: Vec<Permission>,
    /// What the call wants stored with its result.
    pub(crate) extras: Mutex<ToolExtras>,
    /// The store keeps one hold on a shared budget for each session, so under one its model calls take turns.
    pub(crate) shared_hold: Arc<tokio::sync::Mutex<()>>,
    pub(crate) cancel: CancellationToken,
}

impl CallScope {
    /// Has the session commit this input while the call goes on. The reservation is held until then.
    pub(super) async fn commit(&self, input: Input, reservation: Option<Reservation>) {
        let (done, committed) = oneshot::channel();
        Report::Interim(Box::new((input, reservation)), done).send_to(&self.session);
        let _ = committed.await;
    }
}
