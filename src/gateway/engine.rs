//! A supervisor with the config that made it. A reload starts another, and drains this one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::channels::{self, Line};
use super::refusal::Refusal;
use crate::app::{Instance, InstanceBuilder};
use crate::config::{Address, ChannelSettings, GatewayLimits};
use crate::store::StoreError;
use crate::{Error, Event, Handle, Keys, Spec, Supervisor, async_trait};

/// Reads the config, at the start and for each reload.
#[async_trait]
pub trait Planner: Send + Sync + 'static {
    /// The link gives agents the gateway's own tools.
    async fn plan(&self, link: &Link) -> Result<Plan, String>;
}

pub struct Plan {
    pub builder: InstanceBuilder,
    pub offer: Offer,
    pub channels: Vec<ChannelSettings>,
    pub chores: Chores,
}

/// What goes on beside a supervisor, until that stops.
type Chores = Box<dyn FnOnce(Instance) -> BoxFuture<'static, Result<(), Error>> + Send>;

/// What callers can have run.
pub struct Offer {
    pub file: Option<PathBuf>,
    /// Each with the model for its new sessions, unless it brings its own.
    pub agents: BTreeMap<String, Option<String>>,
    /// Why an agent cannot run.
    pub faults: BTreeMap<String, String>,
    /// By provider.
    pub keys: Vec<(String, Keys)>,
    pub limits: GatewayLimits,
    /// A task for the page to suggest.
    pub hint: Option<String>,
    pub listen: Option<Address>,
}

pub(super) struct Engine {
    pub(super) instance: Instance,
    pub(super) supervisor: Supervisor,
    pub(super) offer: Offer,
    pub(super) lines: BTreeMap<String, Line>,
    /// Ends its chores, which would take on trees that it no longer runs.
    replaced: CancellationToken,
}

/// How a supervisor's tools and listener reach the gateway that holds the supervisor.
#[derive(Clone, Default)]
pub struct Link(Arc<OnceLock<Weak<Gateway>>>);

impl Link {
    pub(super) fn connect(&self, gateway: &Arc<Gateway>) {
        let _ = self.0.set(Arc::downgrade(gateway));
    }

    pub(super) fn gateway(&self) -> Result<Arc<Gateway>, &'static str> {
        self.0.get().and_then(Weak::upgrade).ok_or("The gateway is not running.")
    }

    fn hear(&self, spec: &Spec, event: &Event) {
        if let Ok(gateway) = self.gateway() {
            gateway.board.hear(spec, event);
            gateway.metrics.hear(spec, event);
            channels::hear(&gateway, spec, event);
        }
    }
}

impl Engine {
    pub(super) async fn start(plan: Plan, link: &Link) -> Result<(Arc<Self>, Chores), String> {
        let Plan { builder, mut offer, channels, chores } = plan;
        let lines: BTreeMap<_, _> = channels.into_iter().map(Line::open).collect::<Result<_, _>>()?;
        let builder = if lines.is_empty() {
            builder
        } else {
            builder.configure(|builder| builder.hook(channels::Manners))
        };
        let link = link.clone();
        let builder =
            builder.configure(|builder| builder.on_event(move |spec, event| link.hear(spec, event)));
        let instance = builder.start().await.map_err(|error| error.to_string())?;
        offer.keys.extend(instance.keys());
        let supervisor = instance.supervisor().clone();
        Ok((
            Arc::new(Self { instance, supervisor, offer, lines, replaced: CancellationToken::new() }),
            chores,
        ))
    }

    pub(super) fn is_node(&self) -> bool {
        self.instance.database().is_some()
    }

    /// Runs the session's tree now, if mail has woken it and it is ours.
    pub(super) async fn drive(&self, session: &Handle) -> Result<(), Error> {
        self.instance.adopt_tree_of(session).await.map(drop)
    }

    /// Another config's tree must not run under this one's rules.
    pub(super) async fn check_ours(&self, session: &Handle) -> Result<(), Refusal> {
        match self.instance.owns(&session.row().await?.spec.settings) {
            true => Ok(()),
            false => {
                Err(Refusal::conflict("this session was started with another config; use the command line"))
            }
        }
    }
}

impl Gateway {
    pub(super) fn set_going(&self, engine: &Engine, chores: Chores) {
        let (supervisor, failures) = (engine.supervisor.clone(), self.failures.clone());
        let (replaced, instance) = (engine.replaced.clone(), engine.instance.clone());
        self.engine_tasks.spawn(async move {
            let result = match replaced.run_until_cancelled(chores(instance)).await {
                None | Some(Ok(()) | Err(Error::ShutDown)) => supervisor.stopped().await,
                Some(failed) => failed,
            };
            // One that was replaced and could not store its last steps has only crashed, and its trees are taken over.
            let is_harmless = |error: &Error| {
                replaced.is_cancelled() && matches!(error, Error::Store(StoreError::Offline(_)))
            };
            result
                .err()
                .filter(|error| !is_harmless(error))
                .into_iter()
                .for_each(|error| drop(failures.send(error)));
        });
    }

    /// New work goes to the new config at once. Trees under way follow when the old supervisor has drained.
    /// Gives a warning, if something in the config has not taken effect.
    pub(super) async fn reload(self: Arc<Self>) -> Result<Option<&'static str>, Refusal> {
        // A task, because a caller that gave up half way would leave two supervisors running.
        let reloading = tokio::spawn(async move {
            let planner = self.planner.lock().await;
            self.check_open()?;
            let refused = |cause| Refusal::invalid(format!("the old config still runs: {cause}"));
            let (old, plan) = (self.engine(), planner.plan(&self.link).await.map_err(refused)?);
            let broken = plan.offer.faults.iter().find(|(agent, _)| !old.offer.faults.contains_key(*agent));
            broken.map_or(Ok(()), |(_, fault)| Err(refused(fault.clone())))?;
            let (engine, chores) = Engine::start(plan, &self.link).await.map_err(refused)?;
            self.set_going(&engine, chores);
            let warning =
                (engine.offer.listen != self.listen).then_some("a change of `listen` needs a restart");
            warning.inspect(|warning| tracing::warn!("{warning}"));
            self.replace(engine);
            self.switchboard.review();
            Ok(warning)
        });
        reloading.await.map_err(|error| Error::Internal(error.to_string()))?
    }

    /// The old one's calls take as long as they need. Only the gateway's own drain cuts them short.
    fn replace(self: &Arc<Self>, engine: Arc<Engine>) {
        let (gateway, mut retired) = (Arc::clone(self), self.retired.write());
        let old = std::mem::replace(&mut *self.engine.write(), engine);
        retired.push(Arc::clone(&old));
        old.replaced.cancel();
        self.engine_tasks.spawn(async move {
            // A failure is reported by the task that had its chores.
            let _ = old.supervisor.drain(Duration::MAX).await;
            gateway.retired.write().retain(|other| !Arc::ptr_eq(other, &old));
        });
    }
}
