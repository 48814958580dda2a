//! A harness that runs supervisors on paused time, with a scripted model and tools that log their effects.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use broodline::store::{Memory, Sqlite, Store};
use broodline::testing::{ScriptedModel, Turn};
use broodline::{
    Agent, Arguments, BoxError, Builder, Context, EventKind, FailureKind, Handle, Limits, ModelError,
    Outcome, Reply, Status, Supervisor, Tool, ToolContext, ToolDefinition, ToolStatus, WaitReason,
    async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::faulty_store::{Faults, Faulty};
use super::threads::Simulation;
pub(crate) use super::threads::on_both_runtimes;

/// Opens the same data again and again, as one process after another would.
pub(crate) type Opener = Box<dyn Fn() -> Box<dyn Store> + Send + Sync>;

pub(crate) fn in_memory() -> Opener {
    let store = Memory::new();
    Box::new(move || Box::new(store.reopen()))
}

pub(crate) fn on_disk() -> Opener {
    let folder = tempfile::tempdir().unwrap();
    Box::new(move || Box::new(Sqlite::open(folder.path().join("store.db")).unwrap()))
}

/// The state that survives a simulated crash: the store's data, the model's requests and the log of tool effects.
pub(crate) struct Rig {
    pub(crate) open: Opener,
    pub(crate) model: ScriptedModel,
    pub(crate) limits: Limits,
    ledger: Arc<Mutex<Vec<String>>>,
    tune: Box<dyn Fn(Builder) -> Builder + Send + Sync>,
    shape: Box<dyn Fn(Agent) -> Agent + Send + Sync>,
}

/// One supervisor, from its start until it stops or crashes.
pub(crate) struct Process {
    supervisor: Supervisor,
    pub(crate) faults: Arc<Mutex<Faults>>,
}

impl Rig {
    pub(crate) fn new<F>(script: impl Fn(Turn) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Reply, ModelError>> + Send + 'static,
    {
        let (model, limits) = (ScriptedModel::new(script), Limits::default().max_spawn_depth(2));
        Self {
            open: in_memory(),
            model,
            limits,
            ledger: Arc::default(),
            tune: Box::new(|builder| builder),
            shape: Box::new(|agent| agent),
        }
    }

    /// A model that takes this many seconds for each reply.
    pub(crate) fn timed(script: impl Fn(&Turn) -> (u64, Reply) + Send + Sync + 'static) -> Self {
        Self::new(move |turn| {
            let (seconds, reply) = script(&turn);
            async move {
                pass(seconds).await;
                Ok(reply)
            }
        })
    }

    pub(crate) fn limits(self, change: impl FnOnce(Limits) -> Limits) -> Self {
        Self { limits: change(self.limits.clone()), ..self }
    }

    pub(crate) fn tuned(self, tune: impl Fn(Builder) -> Builder + Send + Sync + 'static) -> Self {
        Self { tune: Box::new(tune), ..self }
    }

    /// A rig for the worker `w`, whose function also gets a probe to write in the ledger.
    pub(crate) fn of_worker<O: serde::Serialize + 'static, F>(
        function: impl Fn(Context, Probe) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        let rig = Self::timed(|_| (0, Reply::text("done")));
        let probe = rig.probe("w", false);
        rig.tuned(move |builder| {
            let (function, probe) = (function.clone(), probe.clone());
            builder.lane("main", 1).worker("w", move |cx, (): ()| function(cx, probe.clone()))
        })
    }

    /// Starts a supervisor, and the root `w` unless it exists.
    pub(crate) async fn begin_worker(&self) -> (Process, Handle) {
        outrun_real_time().await;
        let process = self.start().await;
        let root = process.spawn_worker("w", ()).key("job").await.unwrap();
        (process, root)
    }

    /// Changes the agent `main`.
    pub(crate) fn shaped(self, shape: impl Fn(Agent) -> Agent + Send + Sync + 'static) -> Self {
        Self { shape: Box::new(shape), ..self }
    }

    /// The agent has the tools `look`, which is replay-safe, and `change`, which is not.
    pub(crate) fn agent(&self) -> Agent {
        (self.shape)(
            Agent::new(self.model.clone()).tool(self.probe("look", true)).tool(self.probe("change", false)),
        )
    }

    pub(crate) fn probe(&self, name: &'static str, replay_safe: bool) -> Probe {
        Probe { name, replay_safe, ledger: Arc::clone(&self.ledger) }
    }

    pub(crate) async fn start(&self) -> Process {
        self.try_start(Faults::default()).await.unwrap()
    }

    pub(crate) async fn try_start(&self, faults: Faults) -> Result<Process, broodline::Error> {
        let faults = Arc::new(Mutex::new(faults));
        let builder = Supervisor::builder(Faulty { inner: (self.open)(), faults: Arc::clone(&faults) });
        let supervisor =
            (self.tune)(builder.agent("main", self.agent()).limits(self.limits.clone())).start().await?;
        Ok(Process { supervisor, faults })
    }

    /// A supervisor on the same store that restores no sessions, like a second process that only reads and sends mail.
    pub(crate) async fn passive_supervisor(&self) -> Supervisor {
        Supervisor::builder(Faulty { inner: (self.open)(), faults: Arc::default() })
            .restore(false)
            .start()
            .await
            .unwrap()
    }

    /// Starts a supervisor, and a root whose task is `root`.
    pub(crate) async fn begin(&self) -> (Process, Handle) {
        let process = self.start().await;
        let root = process.spawn("main", "root").label("root").await.unwrap();
        (process, root)
    }

    pub(crate) fn ledger(&self) -> Vec<String> {
        self.ledger.lock().clone()
    }

    /// The requests of the session with this task.
    pub(crate) fn turns(&self, task: &str) -> Vec<Turn> {
        self.model.turns().into_iter().filter(|turn| name(turn) == task).collect()
    }

    pub(crate) fn last_turn(&self, task: &str) -> Turn {
        self.turns(task).pop().unwrap()
    }
}

impl Process {
    /// Nothing more is stored, so the next supervisor finds what `kill -9` would leave.
    pub(crate) async fn crash(&self) {
        self.faults.lock().is_dead = true;
        let _ = self.supervisor.shutdown().await;
    }

    pub(crate) async fn session(&self, label: &str) -> Handle {
        self.supervisor.find(label).await.unwrap()
    }

    pub(crate) async fn status(&self, label: &str) -> Status {
        self.session(label).await.row().await.unwrap().status
    }

    pub(crate) async fn outcome(&self, label: &str) -> Outcome {
        ended(&self.session(label).await).await
    }
}

impl Deref for Process {
    type Target = Supervisor;

    fn deref(&self) -> &Supervisor {
        &self.supervisor
    }
}

/// Takes `{id, seconds}`, and writes its start and its end in the ledger.
#[derive(Clone)]
pub(crate) struct Probe {
    name: &'static str,
    replay_safe: bool,
    ledger: Arc<Mutex<Vec<String>>>,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct ProbeArguments {
    id: String,
    seconds: Option<u64>,
}

impl Probe {
    pub(crate) fn note(&self, entry: String) -> String {
        self.ledger.lock().push(entry.clone());
        entry
    }
}

#[async_trait]
impl Tool for Probe {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<ProbeArguments>(self.name, "A probe.")
    }

    fn replay_safe(&self) -> bool {
        self.replay_safe
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let ProbeArguments { id, seconds } = arguments.parse()?;
        assert_ne!(id, "panic", "the probe panics on request");
        self.ledger.lock().push(format!("start {id}"));
        cx.update("half way");
        pass(seconds.unwrap_or(0)).await;
        self.ledger.lock().push(format!("end {id}"));
        Ok(format!("did {id}"))
    }
}

/// Longer than any test lets time run.
pub(crate) const FOR_EVER: u64 = 1_000_000;

/// Advances time, and returns once everything that can happen within this many seconds has happened.
pub(crate) async fn pass(seconds: u64) {
    match Simulation::current() {
        _ if seconds == 0 => {}
        Some(_) if seconds >= FOR_EVER => std::future::pending().await,
        Some(simulation) => simulation.pass(seconds).await,
        None => tokio::time::sleep(Duration::from_secs(seconds)).await,
    }
}

/// Moves a paused clock far ahead. Stored times follow whichever clock is later, so until then a slow machine would
/// lengthen a stored sleep.
pub(crate) async fn outrun_real_time() {
    const LEAD: Duration = Duration::from_secs(3_600);
    if Simulation::current().is_none()
        && tokio::time::Instant::now().into_std() < std::time::Instant::now() + LEAD
    {
        tokio::time::advance(2 * LEAD).await;
    }
}

pub(crate) async fn ended(session: &Handle) -> Outcome {
    tokio::time::timeout(Duration::from_secs(20_000), session.wait())
        .await
        .expect("the session stalled")
        .unwrap()
}

pub(crate) async fn answer(session: &Handle) -> String {
    let outcome = ended(session).await;
    assert!(outcome.is_complete(), "{outcome}");
    outcome.result.unwrap()
}

pub(crate) async fn wait_reason(session: &Handle) -> Option<WaitReason> {
    session.row().await.unwrap().progress.waiting.map(|wait| wait.reason)
}

pub(crate) fn kind(outcome: &Outcome) -> Option<FailureKind> {
    outcome.error.as_ref().map(|error| error.kind)
}

pub(crate) fn probe(id: &str, seconds: u64) -> Value {
    json!({"id": id, "seconds": seconds})
}

/// Spawns a child for each name, which is its task and its label.
pub(crate) fn spawn<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Reply {
    let add = |reply: Reply, name: S| {
        reply.and_call("sessions_spawn", json!({"task": name.as_ref(), "label": name.as_ref()}))
    };
    names.into_iter().fold(Reply::default(), add)
}

pub(crate) fn spawn_and_join<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Reply {
    spawn(names).and_call("sessions_yield", json!({"until": "all"}))
}

/// The first line of the task, without what the runtime adds to it.
pub(crate) fn name(turn: &Turn) -> &str {
    turn.task().lines().next().unwrap_or_default()
}

/// Spawns a child of this name with these further arguments.
pub(crate) fn spawn_with(name: &str, arguments: Value) -> Reply {
    Reply::default().and_spawn(name, arguments)
}

pub(crate) trait Orchestrating {
    fn and_spawn(self, name: &str, arguments: Value) -> Self;
    fn and_join(self) -> Self;
    fn and_order(self, action: &str, target: &str, message: &str) -> Self;
}

impl Orchestrating for Reply {
    fn and_spawn(self, name: &str, mut arguments: Value) -> Self {
        (arguments["task"], arguments["label"]) = (json!(name), json!(name));
        self.and_call("sessions_spawn", arguments)
    }

    fn and_join(self) -> Self {
        self.and_call("sessions_yield", "{}")
    }

    fn and_order(self, action: &str, target: &str, message: &str) -> Self {
        self.and_call("subagents", json!({"action": action, "target": target, "message": message}))
    }
}

pub(crate) async fn outputs(session: &Handle) -> Vec<String> {
    results(session).await.into_iter().map(|(_, output)| output).collect()
}

pub(crate) async fn kinds(session: &Handle) -> Vec<EventKind> {
    session.log().await.unwrap().into_iter().map(|event| event.kind).collect()
}

/// The results of the session's tool calls, in the order in which they ended.
pub(crate) async fn results(session: &Handle) -> Vec<(ToolStatus, String)> {
    let result = |kind| {
        if let EventKind::ToolEnd { status, output, .. } = kind { Some((status, output)) } else { None }
    };
    kinds(session).await.into_iter().filter_map(result).collect()
}

pub(crate) async fn statuses(session: &Handle) -> Vec<ToolStatus> {
    results(session).await.into_iter().map(|(status, _)| status).collect()
}

pub(crate) async fn announcements(session: &Handle) -> Vec<Outcome> {
    let outcome = |kind| if let EventKind::Announced { outcome, .. } = kind { Some(outcome) } else { None };
    kinds(session).await.into_iter().filter_map(outcome).collect()
}
